"""Convolutional networks small enough that a CPU can train hundreds of them."""

import math

from pydantic import Field
from torch import Tensor, nn

from arena import Backbone, Modality, Model, Recipe
from arena_plugins.backbones._layers import PatchWhitening, build_classifier, build_conv_block


class SmallCnn(Backbone):
    """Three convolutions after a fixed layer that whitens image patches. Sized for a CPU."""

    name = "small-cnn"
    modalities = {"image"}
    is_differentiable = True
    channels: int = Field(
        32, ge=1, le=1024, description="First stage's channels; each stage doubles."
    )
    width: int = Field(256, ge=1, le=16384, description="Size of the embedding.")

    def build(self, modality: Modality, inputs: Tensor) -> Model:
        min_side = min(inputs.shape[2:])
        # The stem's stride reduces any image to a feature map of about 16×16.
        stride = min(max(round(min_side / 16), 1), 8)
        stem = PatchWhitening(inputs, patch_size=min(max(stride, 2), min_side), stride=stride)
        map_shape = [(size - stem.weight.shape[2]) // stride + 1 for size in inputs.shape[2:]]
        channel_counts = [len(stem.bias), self.channels, 2 * self.channels, 4 * self.channels]
        stages = [self.build_stage(i, channel_counts[i], channel_counts[i + 1]) for i in range(3)]
        feature_count = channel_counts[-1] * math.prod(math.ceil(size / 8) for size in map_shape)
        trunk = nn.Sequential(stem, *stages, nn.Flatten())
        return build_classifier(trunk, feature_count, self.width, modality.classes)

    def build_stage(self, index: int, in_channels: int, out_channels: int) -> nn.Module:
        """Return stage `index` (0 to 2), which halves the resolution."""
        return build_conv_block(in_channels, out_channels, pool=True)

    def adapt(self, recipe: Recipe) -> Recipe:
        return recipe.but(bf16="native")


class ResidualBlock(nn.Sequential):
    """A sequence of layers with an identity skip connection."""

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class SmallResnet(SmallCnn):
    """`small-cnn` with a residual block of two convolutions after its last two stages."""

    name = "small-resnet"

    def build_stage(self, index: int, in_channels: int, out_channels: int) -> nn.Module:
        downsampling = super().build_stage(index, in_channels, out_channels)
        if index == 0:
            return downsampling
        blocks = [build_conv_block(out_channels, out_channels) for _ in range(2)]
        return nn.Sequential(downsampling, ResidualBlock(*blocks))
