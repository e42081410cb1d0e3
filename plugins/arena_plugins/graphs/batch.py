"""A batch of graphs, collated once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from arena import exportable
from arena_plugins.graphs.sparse import CsrMatrix, multiply_sparse


def compute_offsets(lengths: Tensor) -> Tensor:
    """Return the start of each consecutive segment with these `lengths`, then the total length."""
    return F.pad(lengths.cumsum(0), (1, 0))


def concatenate_ranges(starts: Tensor, lengths: Tensor) -> Tensor:
    """Concatenate `range(start, start + length)` for each pair of `starts` and `lengths`."""
    shift = (starts + lengths - lengths.cumsum(0)).repeat_interleave(lengths)
    return shift + torch.arange(len(shift), device=shift.device)


@exportable("graph-batch")
@dataclass(frozen=True, eq=False)
class GraphBatch:
    """Undirected graphs as one block-diagonal adjacency matrix, with a self-loop at every node.

    Column indices are stored relative to the row index, so graphs are selected and concatenated
    without renumbering nodes. Construct with `from_edges`; `x` and `edge_index` are as in PyG.
    """

    x: Tensor
    """Node features, float32 [nodes, features], ordered by graph."""
    sizes: Tensor
    """The node count of each graph, [graphs]."""
    degree: Tensor
    """The entry count of each matrix row: the node's neighbours and its self-loop, [nodes]."""
    relative_columns: Tensor
    """Column index minus row index of each entry, in row-major order, [entries]."""

    @classmethod
    def from_edges(cls, x: Tensor, sizes: Tensor, edges: Tensor) -> "GraphBatch":
        """Build a batch from `edges`, pairs of row indices of `x` with shape [2, edges].

        Edge direction, duplicate edges and self-loops in `edges` are ignored.
        """
        node_count, (sources, targets) = len(x), edges
        self_loops = torch.arange(node_count, device=x.device) * (node_count + 1)
        flat_indices = torch.cat(
            [sources * node_count + targets, targets * node_count + sources, self_loops]
        ).unique()
        row_indices = flat_indices // node_count
        degree = row_indices.bincount(minlength=node_count)
        return cls(x, sizes, degree, flat_indices % node_count - row_indices)

    @classmethod
    def cat(cls, batches: Sequence["GraphBatch"]) -> "GraphBatch":
        """Concatenate the graphs of `batches`, in order."""
        return cls(*map(torch.cat, zip(*(batch._tensors for batch in batches), strict=True)))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: Tensor | slice) -> "GraphBatch":
        sizes, starts, ends = self.sizes[index], self.ptr[:-1][index], self.ptr[1:][index]
        node_indices = concatenate_ranges(starts, sizes)
        entry_starts = self.row_offsets[starts]
        entry_indices = concatenate_ranges(entry_starts, self.row_offsets[ends] - entry_starts)
        return GraphBatch(
            self.x.index_select(0, node_indices),
            sizes,
            self.degree.index_select(0, node_indices),
            self.relative_columns.index_select(0, entry_indices),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Excludes the cached properties from the pickle.
        return GraphBatch, self._tensors

    @property
    def _tensors(self) -> tuple[Tensor, ...]:
        return self.x, self.sizes, self.degree, self.relative_columns

    @property
    def device(self) -> torch.device:
        return self.x.device

    def to(self, device: torch.device | str) -> "GraphBatch":
        return GraphBatch(*(tensor.to(device) for tensor in self._tensors))

    def with_features(self, x: Tensor) -> "GraphBatch":
        """Return the same graphs with the node features `x`."""
        return replace(self, x=x)

    @cached_property
    def ptr(self) -> Tensor:
        """The index of each graph's first node, then the node count: PyG's `ptr`."""
        return compute_offsets(self.sizes)

    @cached_property
    def graph(self) -> Tensor:
        """The graph index of each node: PyG's `batch`."""
        return torch.repeat_interleave(self.sizes)

    @cached_property
    def row_offsets(self) -> Tensor:
        """The index of each row's first entry, then the entry count."""
        return compute_offsets(self.degree)

    @cached_property
    def row_indices(self) -> Tensor:
        return torch.repeat_interleave(self.degree)

    @cached_property
    def column_indices(self) -> Tensor:
        return self.row_indices + self.relative_columns

    @cached_property
    def edge_index(self) -> Tensor:
        """Every edge in both directions, without self-loops, [2, edges]."""
        return torch.stack([self.column_indices, self.row_indices])[:, self.relative_columns != 0]

    @cached_property
    def _normalized_adjacency(self) -> CsrMatrix:
        scale = self.degree.to(self.x.dtype).rsqrt()
        values = scale.index_select(0, self.row_indices) * scale.index_select(
            0, self.column_indices
        )
        return CsrMatrix(self.row_offsets, self.column_indices, values)

    @cached_property
    def _neighbour_mean_matrices(self) -> tuple[CsrMatrix, CsrMatrix]:
        weights = (self.degree - 1).clamp(min=1).to(self.x.dtype).reciprocal()
        is_edge = self.relative_columns != 0
        matrix, transpose = (
            CsrMatrix(
                self.row_offsets, self.column_indices, weights.index_select(0, indices) * is_edge
            )
            for indices in (self.row_indices, self.column_indices)
        )
        return matrix, transpose

    def smooth(self, x: Tensor) -> Tensor:
        """Return D^-½ (A + I) D^-½ x: one GCN propagation step."""
        return multiply_sparse(x, self._normalized_adjacency, self._normalized_adjacency)

    def neighbour_mean(self, x: Tensor) -> Tensor:
        """Return the mean of `x` over each node's neighbours; zero for an isolated node."""
        return multiply_sparse(x, *self._neighbour_mean_matrices)

    def pool(self, x: Tensor) -> Tensor:
        """Return the mean of `x` over each graph's nodes."""
        indices = torch.arange(len(x) + 1, device=x.device)
        sums = multiply_sparse(x, CsrMatrix(self.ptr, indices[:-1]), CsrMatrix(indices, self.graph))
        return sums / self.sizes[:, None]
