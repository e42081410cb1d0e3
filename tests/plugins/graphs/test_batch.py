import pickle

import pytest
import torch

from arena import InputError
from arena_plugins.graphs.batch import GraphBatch
from arena_plugins.graphs.generators import generate_erdos_renyi, insert_subgraph
from arena_plugins.modalities.graphs import Graphs

MODALITY = Graphs(classes=2, node_features=3)


def to_dense_adjacency(graphs):
    matrix = torch.zeros(len(graphs.x), len(graphs.x))
    return matrix.index_put_(tuple(graphs.edge_index), torch.tensor(1.0), accumulate=True)


def unbatch_graphs(graphs):
    """Return each graph's features and adjacency matrix."""
    spans = [slice(start, end) for start, end in zip(graphs.ptr, graphs.ptr[1:], strict=False)]
    return [
        (graphs.x[span].tolist(), to_dense_adjacency(graphs)[span, span].tolist()) for span in spans
    ]


def test_from_edges_symmetrizes_and_drops_self_loops_and_duplicates():
    edges = torch.tensor([[0, 0, 1, 1, 2], [1, 1, 0, 1, 1]])
    graphs = GraphBatch.from_edges(torch.zeros(4, 1), torch.tensor([3, 1]), edges)
    assert to_dense_adjacency(graphs).tolist() == [
        [0, 1, 0, 0],
        [1, 0, 1, 0],
        [0, 1, 0, 0],
        [0, 0, 0, 0],
    ]


@pytest.mark.parametrize(
    "index",
    [slice(1, 4), slice(-2, 99), slice(0, 0), slice(0, 6, 2), [5, 0, 0, -3], [True, False] * 3],
)
def test_getitem_matches_tensor_indexing(ragged_graphs, index):
    index = index if isinstance(index, slice) else torch.tensor(index)
    assert unbatch_graphs(ragged_graphs[index]) == [
        unbatch_graphs(ragged_graphs)[i] for i in torch.arange(6)[index]
    ]


def test_cat_and_pickle_preserve_every_graph(ragged_graphs):
    restored = pickle.loads(pickle.dumps(MODALITY.cat([ragged_graphs[4:], ragged_graphs[:4]])))
    assert (
        unbatch_graphs(restored)
        == unbatch_graphs(ragged_graphs)[4:] + unbatch_graphs(ragged_graphs)[:4]
    )


def test_rows_are_equal_only_for_equal_graphs(ragged_graphs):
    rows = MODALITY.rows(ragged_graphs)
    assert len(set(rows)) == 6
    assert MODALITY.rows(ragged_graphs[torch.tensor([3, 1])]) == [rows[3], rows[1]]
    paths = torch.tensor([[0, 3], [1, 5]])
    rewired = GraphBatch.from_edges(torch.zeros(6, 3), torch.tensor([3, 3]), paths)
    assert len(set(MODALITY.rows(rewired))) == 2


def test_features_are_permutation_invariant(ragged_graphs, rng):
    graph = ragged_graphs[ragged_graphs.sizes == 12]
    order = torch.randperm(12, generator=rng)
    permuted = GraphBatch.from_edges(graph.x[order], graph.sizes, order.argsort()[graph.edge_index])
    torch.testing.assert_close(MODALITY.features(permuted), MODALITY.features(graph))
    assert len(MODALITY.features(ragged_graphs).unique(dim=0)) == 6


def test_generate_erdos_renyi_matches_density(rng):
    sizes, density = torch.tensor([60, 5, 60]), torch.tensor([0.3, 1.0, 0.0])
    graphs = generate_erdos_renyi(torch.zeros(125, 1), sizes, density, rng)
    edge_counts = [graphs[i : i + 1].edge_index.shape[1] for i in range(3)]
    assert edge_counts[0] / (60 * 59) == pytest.approx(0.3, abs=0.04)
    assert edge_counts[1:] == [20, 0]


def test_abstract_preserves_sizes_and_resamples_edges(ragged_graphs, rng):
    abstract_graphs = MODALITY.abstract(ragged_graphs, rng)
    assert torch.equal(abstract_graphs.sizes, ragged_graphs.sizes)
    assert torch.equal(*abstract_graphs.graph[abstract_graphs.edge_index])
    assert not torch.equal(to_dense_adjacency(abstract_graphs), to_dense_adjacency(ragged_graphs))


def test_insert_subgraph_replaces_only_one_induced_subgraph(ragged_graphs, rng):
    path = torch.tensor([[0, 1], [1, 2]])
    pattern = GraphBatch.from_edges(100 + torch.arange(9.0).view(3, 3), torch.tensor([3]), path)
    graphs = ragged_graphs[ragged_graphs.sizes >= 3]
    modified = insert_subgraph(pattern, graphs, rng)
    for i in range(len(graphs)):
        before, after = graphs[i : i + 1], modified[i : i + 1]
        pattern_nodes = after.x[:, 0].argsort()[-3:]
        x, matrix = before.x.clone(), to_dense_adjacency(before)
        x[pattern_nodes], matrix[pattern_nodes[:, None], pattern_nodes] = (
            pattern.x,
            to_dense_adjacency(pattern),
        )
        assert torch.equal(after.x, x)
        assert torch.equal(to_dense_adjacency(after), matrix)


def test_adopt_rejects_different_node_feature_count(ragged_graphs):
    assert MODALITY.adopt(ragged_graphs, Graphs(6, 3)) is ragged_graphs
    with pytest.raises(InputError, match="have 7 features"):
        Graphs(2, 7).adopt(ragged_graphs, MODALITY)
