"""Random graph generation and subgraph insertion."""

import torch
from torch import Tensor

from arena_plugins.graphs.batch import GraphBatch, compute_offsets, concatenate_ranges


def generate_erdos_renyi(
    x: Tensor, sizes: Tensor | int, density: Tensor | float, rng: torch.Generator
) -> GraphBatch:
    """Return Erdős–Rényi graphs with the node features `x`.

    `sizes` (node count) and `density` (edge probability) are scalars or have one value per graph.
    """
    if isinstance(sizes, int):
        sizes = torch.full((len(x) // sizes,), sizes, device=x.device)
    density = torch.as_tensor(density, device=x.device).expand(len(sizes))
    graph_indices = torch.repeat_interleave(sizes)
    graph_starts = compute_offsets(sizes)[graph_indices]
    local_indices = torch.arange(len(x), device=x.device) - graph_starts
    # Pair each node with every preceding node of its graph.
    pairs = torch.stack(
        [torch.repeat_interleave(local_indices), concatenate_ranges(graph_starts, local_indices)]
    )
    uniform = torch.rand(pairs.shape[1], generator=rng, device=rng.device)
    return GraphBatch.from_edges(x, sizes, pairs[:, uniform < density[graph_indices[pairs[0]]]])


def insert_subgraph(pattern: GraphBatch, graphs: GraphBatch, rng: torch.Generator) -> GraphBatch:
    """Replace a random induced subgraph of each of `graphs` with the single graph `pattern`.

    The selected nodes get the features and edges of `pattern`, and keep their edges to other
    nodes. Each graph must have at least as many nodes as `pattern`.
    """
    node_order = torch.randperm(len(graphs.x), generator=rng, device=rng.device)
    node_order = node_order[graphs.graph[node_order].argsort(stable=True)]
    pattern_indices = torch.arange(len(pattern.x), device=rng.device)
    selected_nodes = node_order[graphs.ptr[:-1, None] + pattern_indices]  # [graphs, pattern nodes]
    x = graphs.x.clone()
    x[selected_nodes] = pattern.x
    kept_edges = graphs.edge_index[:, ~torch.isin(graphs.edge_index, selected_nodes).all(0)]
    added_edges = selected_nodes[:, pattern.edge_index].transpose(0, 1).flatten(1)
    return GraphBatch.from_edges(x, graphs.sizes, torch.cat([kept_edges, added_edges], 1))
