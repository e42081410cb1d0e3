import dataclasses
import pickle

import pytest
import torch
from pydantic import ValidationError

from arena_plugins.backbones.gnn import Gat, Gcn, GraphSage, Ssgc

BACKBONES = [Gcn(hidden=8), Gat(hidden=8), GraphSage(hidden=8), Ssgc(hidden=8)]


def build_reference_layer(name):
    from torch_geometric import nn

    return {
        "gcn": lambda: nn.GCNConv(3, 8, bias=False),
        "gat": lambda: nn.GATConv(3, 4, heads=2, bias=False),
        "graphsage": lambda: nn.SAGEConv(3, 8, bias=False),
        "ssgc": lambda: nn.SSGConv(3, 8, alpha=0.1, K=2, bias=False),
    }[name]()


@pytest.mark.parametrize("backbone", BACKBONES, ids=lambda backbone: backbone.name)
def test_build_conv_matches_torch_geometric_outputs_and_gradients(backbone, ragged_graphs, rng):
    layer = backbone.build_conv(3)
    reference = build_reference_layer(backbone.name)
    reference.load_state_dict(layer.state_dict())
    x = ragged_graphs.x.clone().requires_grad_()
    output_gradient = torch.randn(len(x), 8, generator=rng)

    def compute_output_and_gradients(layer, structure):
        output = layer(x, structure)
        return output, torch.autograd.grad(output, [x, *layer.parameters()], output_gradient)

    torch.testing.assert_close(
        compute_output_and_gradients(layer, ragged_graphs),
        compute_output_and_gradients(reference, ragged_graphs.edge_index),
    )


def test_pool_returns_mean_of_each_graph(ragged_graphs):
    x = ragged_graphs.x.double().requires_grad_()
    means = torch.stack([graph_x.mean(0) for graph_x in x.split(ragged_graphs.sizes.tolist())])
    torch.testing.assert_close(ragged_graphs.pool(x), means)
    assert torch.autograd.gradcheck(ragged_graphs.pool, x, fast_mode=True)


@pytest.mark.parametrize("backbone", BACKBONES, ids=lambda backbone: backbone.name)
def test_gnn_learns_and_output_is_independent_of_batch(backbone, toy_dataset, toy_trainer):
    model = dataclasses.replace(toy_trainer, backbone=backbone).train(toy_dataset.owner)
    answer = model.answer(toy_dataset.test.inputs)
    assert toy_dataset.accuracy(answer) >= 0.8
    single_answer = pickle.loads(pickle.dumps(model)).answer(toy_dataset.test.inputs[5:6])
    torch.testing.assert_close(single_answer.embedding, answer.embedding[5:6])


def test_gat_rejects_heads_that_do_not_divide_hidden():
    with pytest.raises(ValidationError, match="must divide"):
        Gat(hidden=10, heads=4)
