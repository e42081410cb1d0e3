"""Watermarking with random graphs."""

import torch
from pydantic import Field

from arena import Deployment, Owner, Split
from arena_plugins.common.citations.ownership import ZHAO_2021
from arena_plugins.common.triggers import train_with_triggers
from arena_plugins.defenses._graph_watermark import GraphWatermark
from arena_plugins.graphs.generators import generate_erdos_renyi


class RandomWm(GraphWatermark):
    """Train the victim to give random labels to secret random graphs (triggers).

    Departures: the paper labels the nodes of one Erdős–Rényi graph. For graph classification, each
    label has its own graph. Node features are Gaussian, on the scale of the owner's.
    """

    name = "random-wm"
    citation = ZHAO_2021
    nodes: int = Field(10, ge=1, le=100, description="Nodes per trigger graph.")
    density: float = Field(0.2, ge=0, le=1, description="Edge probability.")

    def deploy(self, owner: Owner) -> Deployment:
        rng, shape = owner.rng, (self.triggers,)
        std, mean = torch.std_mean(owner.data.inputs.x, 0)
        noise = torch.randn(self.triggers * self.nodes, len(mean), generator=rng, device=rng.device)
        graphs = generate_erdos_renyi(mean + std * noise, self.nodes, self.density, rng)
        labels = torch.randint(owner.modality.classes, shape, generator=rng, device=rng.device)
        key = Split(graphs, labels)
        return Deployment(self, train_with_triggers(owner, key, self.per_batch), key)
