"""torch_geometric's layers, called as `layer(x, graphs)` on a `GraphBatch`.

Each subclass inherits the parameters and `forward`, and passes messages by one sparse product
instead of a tensor with a row per edge. Importing this module takes seconds, so import it lazily.
"""

# mypy: allow-subclassing-any

import warnings

import torch
from torch import Tensor

from arena_plugins.graphs.batch import GraphBatch
from arena_plugins.graphs.sparse import CsrMatrix

# torch_geometric calls the deprecated `torch.jit.script` on import; users cannot fix that warning.
with warnings.catch_warnings(action="ignore", category=FutureWarning):
    from torch_geometric.nn import GATConv, GCNConv, SAGEConv, SSGConv


class GcnLayer(GCNConv):
    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features, normalize=False, bias=False)

    def propagate(self, graphs: GraphBatch, x: Tensor, **_: None) -> Tensor:
        return graphs.smooth(x)


class SageLayer(SAGEConv):
    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features, bias=False)

    def propagate(self, graphs: GraphBatch, x: tuple[Tensor, Tensor], **_: None) -> Tensor:
        return graphs.neighbour_mean(x[0])


class SsgcLayer(SSGConv):
    def propagate(self, graphs: GraphBatch, x: Tensor, **_: None) -> Tensor:
        return graphs.smooth(x)


class GatLayer(GATConv):
    def __init__(self, in_features: int, out_features: int, heads: int) -> None:
        super().__init__(
            in_features, out_features // heads, heads, add_self_loops=False, bias=False
        )

    def edge_updater(
        self, graphs: GraphBatch, alpha: tuple[Tensor, Tensor], **_: None
    ) -> list[Tensor]:
        # Loop over heads: gather and scatter are several times faster on 1-D tensors.
        rows, columns, node_count = graphs.row_indices, graphs.column_indices, len(graphs.x)
        return [
            self.edge_update(
                source_alpha.gather(0, columns),
                target_alpha.gather(0, rows),
                None,
                rows,
                None,
                node_count,
            )
            for source_alpha, target_alpha in zip(alpha[0].T, alpha[1].T, strict=True)
        ]

    def propagate(
        self, graphs: GraphBatch, x: tuple[Tensor, Tensor], alpha: list[Tensor], **_: None
    ) -> Tensor:
        head_outputs = [
            CsrMatrix(graphs.row_offsets, graphs.column_indices, attention).multiply(features)
            for attention, features in zip(alpha, x[0].unbind(1), strict=True)
        ]
        return torch.stack(head_outputs, 1)
