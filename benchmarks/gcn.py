"""Time a GCN training epoch with `Trainer` against a PyG `DataLoader` loop, on one thread.

Usage: python benchmarks/gcn.py DATA_DIR

Both sides start from the same weights, take the same batches and use the same fused optimizer.
Times are CPU seconds, the median of alternating rounds.
"""

import copy
import statistics
import sys
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv, global_mean_pool

from arena import Model, Recipe, Split, Trainer
from arena_plugins.backbones.gnn import Gcn
from arena_plugins.graphs import tu_format
from arena_plugins.modalities.graphs import Graphs
from arena_plugins.tasks.tu import find_tu_directory

EPOCHS, ROUNDS = 2, 5
RECIPE = Recipe(epochs=EPOCHS, min_steps=0, batch_size=64, lr=1e-3, schedule="constant")


class PygGcn(nn.Module):
    """A copy of `model` and its weights that uses PyG's `GCNConv` layers and edge lists."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        trunk, *neck = copy.deepcopy(model.body)
        self.convs = nn.ModuleList(
            GCNConv(conv.in_channels, conv.out_channels, bias=False) for conv in trunk.convs
        )
        self.convs.load_state_dict(trunk.convs.state_dict())
        self.norms, self.classifier = trunk.norms, nn.Sequential(*neck, copy.deepcopy(model.head))

    def forward(self, batch: Batch) -> Tensor:
        x = batch.x
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(conv(x, batch.edge_index)).relu_()
        log_node_counts = batch.ptr.diff()[:, None].float().log()
        return self.classifier(torch.cat([global_mean_pool(x, batch.batch), log_node_counts], 1))


def train_with_pyg(model: nn.Module, loader: DataLoader) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), RECIPE.lr, fused=True)
    model.train()
    for batch in loader:
        F.cross_entropy(model(batch), batch.y).backward()
        optimizer.step()
        optimizer.zero_grad()


def measure_epoch_seconds(train: Callable[[], object]) -> float:
    start = time.process_time()
    train()
    return (time.process_time() - start) / EPOCHS


def compare_training(name: str, data: Split, hidden: int) -> None:
    modality = Graphs(int(data.labels.max()) + 1, data.inputs.x.shape[1])
    trainer = Trainer(modality, Gcn(hidden=hidden), RECIPE, 0, torch.device("cpu"))
    single_graph_splits = (data[index : index + 1] for index in range(len(data)))
    graphs = [
        Data(split.inputs.x, split.inputs.edge_index, y=split.labels)
        for split in single_graph_splits
    ]
    batch_indices = trainer._generate_batch_indices(
        len(data), torch.Generator().manual_seed(trainer.seed)
    )
    batches = [indices.tolist() for indices in islice(batch_indices, trainer.steps(len(data)))]
    loader = DataLoader(graphs, batch_sampler=batches)
    arena_model = trainer.build(data.inputs)
    pyg_model = PygGcn(arena_model)
    timings = [
        (
            measure_epoch_seconds(lambda: train_with_pyg(pyg_model, loader)),
            measure_epoch_seconds(lambda: trainer.train(data, model=arena_model)),
        )
        for _ in range(ROUNDS)
    ]
    pyg_seconds, arena_seconds = map(statistics.median, zip(*timings, strict=True))
    with torch.no_grad():
        expected = PygGcn(arena_model).eval()(Batch.from_data_list(graphs))
    logits = arena_model.predict(data.inputs).logits
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=1e-4)
    max_difference = (logits - expected).abs().max()
    timing_cells = (
        f"{pyg_seconds * 1e3:.0f} | {arena_seconds * 1e3:.0f} | {pyg_seconds / arena_seconds:.1f}x"
    )
    print(f"| {name} | {hidden} | {timing_cells} | {max_difference:.0e} |")


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| Dataset | Width | PyG, ms | Here, ms | Ratio | Largest gap in logits |")
    print("|---|---|---|---|---|---|")
    for name in ("ENZYMES", "PROTEINS"):
        data, _ = tu_format.read_tu_graphs(
            tu_format.find_tu_files(find_tu_directory(Path(sys.argv[1]), name)), attributes=False
        )
        for hidden in (64, 256):
            compare_training(name, data, hidden)
