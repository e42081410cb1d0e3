"""Graphs: a batch is a `GraphBatch`, and each graph has one class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from arena import InputError, Modality, exportable
from arena_plugins.graphs.batch import GraphBatch
from arena_plugins.graphs.generators import generate_erdos_renyi

MAX_ABSTRACT_NODES = 256
"""The maximum node count of a graph from `abstract`, which samples once per pair of nodes."""


@exportable("graphs")
@dataclass(frozen=True)
class Graphs(Modality):
    """The modality of graph classification tasks, with `node_features` features per node."""

    name = "graph"
    node_features: int

    def cat(self, batches: Sequence[GraphBatch]) -> GraphBatch:
        return GraphBatch.cat(batches)

    def parse_inputs(self, values: Any) -> GraphBatch:
        """Accept a `GraphBatch`, or a list of PyG `Data` objects with `x` and `edge_index`."""
        graphs = values
        if not isinstance(values, GraphBatch):
            graphs = GraphBatch.cat([self._parse_graph(graph) for graph in values])
        if graphs.x.shape[1] != self.node_features:
            raise InputError(
                f"Nodes must have {self.node_features} features, got {graphs.x.shape[1]}."
            )
        return graphs

    def _parse_graph(self, graph: Any) -> GraphBatch:
        x, edges = getattr(graph, "x", None), getattr(graph, "edge_index", None)
        if not (isinstance(x, Tensor) and isinstance(edges, Tensor)):
            raise InputError(f"A graph needs the tensors x and edge_index, got {graph!r:.60}.")
        is_shaped = x.shape[1:] == (self.node_features,) and edges.shape[:-1] == (2,) and len(x)
        if not is_shaped or ((edges < 0) | (edges >= len(x))).any():
            raise InputError(
                f"A graph needs x [nodes, {self.node_features}] and edge_index [2, edges] of its "
                f"node indices, got the shapes {list(x.shape)} and {list(edges.shape)}."
            )
        sizes = torch.tensor([len(x)], device=x.device)
        return GraphBatch.from_edges(super().parse_inputs(x), sizes, edges.long())

    def features(self, inputs: GraphBatch) -> Tensor:
        """Return permutation-invariant statistics of each graph.

        They are the log node count, and the means over nodes of the log degree, its square, the
        features, and the features' product with their mean over neighbours.
        """
        x, log_degree = inputs.x, inputs.degree[:, None].float().log()
        node_statistics = torch.cat(
            [log_degree, log_degree.square(), x, x * inputs.neighbour_mean(x)], 1
        )
        return torch.cat([inputs.sizes[:, None].float().log(), inputs.pool(node_statistics)], 1)

    def rows(self, inputs: GraphBatch) -> Sequence[bytes]:
        graphs = inputs.to("cpu")
        x, degree = graphs.x.detach().numpy(), graphs.degree.numpy()
        relative_columns = graphs.relative_columns.numpy()
        node_offsets, entry_offsets = graphs.ptr.numpy(), graphs.row_offsets[graphs.ptr].numpy()
        return [
            b"".join(
                array.tobytes()
                for array in (
                    end - start,
                    x[start:end],
                    degree[start:end],
                    relative_columns[entry_start:entry_end],
                )
            )
            for start, end, entry_start, entry_end in zip(
                node_offsets, node_offsets[1:], entry_offsets, entry_offsets[1:], strict=False
            )
        ]

    def abstract(self, like: GraphBatch, rng: torch.Generator) -> GraphBatch:
        """Return random graphs with mean degrees up to 8, on nodes sampled from all of `like`."""
        sizes = like.sizes.clamp(max=MAX_ABSTRACT_NODES)
        node_count = int(sizes.sum())
        node_indices = torch.randint(len(like.x), (node_count,), generator=rng, device=rng.device)
        mean_degree = 8 * torch.rand(len(like), generator=rng, device=rng.device)
        return generate_erdos_renyi(like.x[node_indices], sizes, mean_degree / sizes, rng)

    def perturb_inputs(self, inputs: GraphBatch, rng: torch.Generator) -> GraphBatch:
        """Drop each edge with probability 0.1."""
        edges = inputs.edge_index[:, inputs.edge_index[0] < inputs.edge_index[1]]
        is_kept = torch.rand(edges.shape[1], generator=rng, device=rng.device) >= 0.1
        return GraphBatch.from_edges(inputs.x, inputs.sizes, edges[:, is_kept])

    def adopt(self, inputs: GraphBatch, source: Modality) -> GraphBatch:
        """Return `inputs` unchanged; `source` must have the same `node_features`."""
        if not isinstance(source, Graphs):
            return super().adopt(inputs, source)
        if source.node_features != self.node_features:
            raise InputError(
                f"This task's nodes have {self.node_features} features, so it cannot use graphs "
                f"whose nodes have {source.node_features}."
            )
        return inputs
