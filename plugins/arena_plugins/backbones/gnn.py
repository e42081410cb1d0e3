"""The four graph neural networks of the CREDIT paper."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from arena import Backbone, Modality, Model
from arena_plugins.backbones._layers import build_classifier
from arena_plugins.common.citations.learning import (
    HAMILTON_2017,
    KIPF_2017,
    VELICKOVIC_2018,
    ZHU_2021,
)
from arena_plugins.graphs.batch import GraphBatch


class GraphTrunk(nn.Module):
    """Convolutions with batch norm and ReLU, then mean pooling and each graph's log node count."""

    def __init__(self, convs: Sequence[nn.Module], hidden_features: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(convs)
        self.norms = nn.ModuleList(nn.BatchNorm1d(hidden_features) for _ in convs)

    def forward(self, graphs: GraphBatch) -> Tensor:
        x = graphs.x
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(conv(x, graphs)).relu_()
        return torch.cat([graphs.pool(x), graphs.sizes[:, None].to(x.dtype).log()], 1)


class Gnn(Backbone):
    """Base class of backbones that stack one type of graph convolution."""

    modalities = {"graph"}
    is_differentiable = True
    hidden: int = Field(32, ge=1, le=4096, description="Features per node in each layer.")
    depth: int = Field(3, ge=1, le=32, description="Number of convolutions.")
    width: int = Field(128, ge=1, le=16384, description="Size of the embedding.")

    def build(self, modality: Modality, inputs: GraphBatch) -> Model:
        input_sizes = [inputs.x.shape[1]] + [self.hidden] * (self.depth - 1)
        trunk = GraphTrunk([self.build_conv(size) for size in input_sizes], self.hidden)
        return build_classifier(trunk, self.hidden + 1, self.width, modality.classes)

    @abstractmethod
    def build_conv(self, in_features: int) -> nn.Module:
        """Return a layer from `in_features` to `hidden` features, called as `layer(x, graphs)`."""


class Gcn(Gnn):
    """Graph convolutions with symmetric normalisation."""

    name = "gcn"
    citation = KIPF_2017

    def build_conv(self, in_features: int) -> nn.Module:
        from arena_plugins.graphs import convs

        return convs.GcnLayer(in_features, self.hidden)


class Gat(Gnn):
    """Graph attention layers."""

    name = "gat"
    citation = VELICKOVIC_2018
    heads: int = Field(2, ge=1, le=64, description="Attention heads; must divide `hidden`.")

    @model_validator(mode="after")
    def _validate_heads(self) -> Self:
        if self.hidden % self.heads:
            raise ValueError(f"heads={self.heads} must divide hidden={self.hidden}")
        return self

    def build_conv(self, in_features: int) -> nn.Module:
        from arena_plugins.graphs import convs

        return convs.GatLayer(in_features, self.hidden, self.heads)


class GraphSage(Gnn):
    """GraphSAGE layers that average over all neighbours."""

    name = "graphsage"
    citation = HAMILTON_2017

    def build_conv(self, in_features: int) -> nn.Module:
        from arena_plugins.graphs import convs

        return convs.SageLayer(in_features, self.hidden)


class Ssgc(Gnn):
    """Simple spectral graph convolutions, each the mean of several steps of diffusion."""

    name = "ssgc"
    citation = ZHU_2021
    depth: int = Field(2, ge=1, le=32, description="Number of convolutions.")
    steps: int = Field(2, ge=1, le=64, description="Diffusion steps per layer, K.")
    alpha: float = Field(0.1, ge=0, le=1, description="Weight of a node's own features.")

    def build_conv(self, in_features: int) -> nn.Module:
        from arena_plugins.graphs import convs

        return convs.SsgcLayer(in_features, self.hidden, self.alpha, self.steps, bias=False)
