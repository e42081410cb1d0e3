"""Watermarking with a secret subgraph."""

import torch
from pydantic import Field

from arena import Deployment, InputError, Owner, Split
from arena_plugins.common.citations.ownership import XU_2023
from arena_plugins.common.triggers import train_with_triggers
from arena_plugins.defenses._graph_watermark import GraphWatermark
from arena_plugins.graphs.generators import generate_erdos_renyi, insert_subgraph


class BackdoorWm(GraphWatermark):
    """Train the victim to give one label to graphs that contain a secret subgraph (triggers).

    The carrier graphs are from classes other than the target: `triggers` of them, or all that have
    at least as many nodes as the subgraph.

    Departures: the subgraph has its own node features, as in appendix C.3 of the CREDIT paper, and
    the victim learns the triggers from the start of its training. The subgraph is inserted into a
    fixed number of training graphs; the paper's second way to make triggers is omitted.
    """

    name = "backdoor-wm"
    citation = XU_2023
    size: float = Field(
        0.2, gt=0, le=1, description="Subgraph size, as a fraction of the mean node count."
    )
    density: float = Field(1.0, ge=0, le=1, description="Edge probability in the subgraph.")

    def deploy(self, owner: Owner) -> Deployment:
        key = self.make_key(owner)
        return Deployment(self, train_with_triggers(owner, key, self.per_batch), key)

    def make_key(self, owner: Owner) -> Split:
        """Return the carriers with the subgraph inserted, labelled as one random target class."""
        rng, graphs, labels = owner.rng, owner.data.inputs, owner.data.labels
        node_count = max(round(self.size * len(graphs.x) / len(graphs)), 1)
        classes = labels.unique()
        target_class = classes[torch.randint(len(classes), (), generator=rng, device=rng.device)]
        permutation = torch.randperm(len(graphs), generator=rng, device=rng.device)
        is_eligible = (labels != target_class) & (graphs.sizes >= node_count)
        indices = permutation[is_eligible[permutation]][: self.triggers]
        if len(indices) == 0:
            raise InputError(
                f"{self.name}: no graph outside the target class has at least {node_count} nodes. "
                f"Reduce size={self.size}."
            )
        # Use the features of real nodes: on out-of-distribution features, models without the
        # watermark also tend to predict a single class.
        node_indices = torch.randint(len(graphs.x), (node_count,), generator=rng, device=rng.device)
        subgraph = generate_erdos_renyi(graphs.x[node_indices], node_count, self.density, rng)
        triggers = insert_subgraph(subgraph, graphs[indices], rng)
        return Split(triggers, target_class.repeat(len(indices)))
