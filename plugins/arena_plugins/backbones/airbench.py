"""The network and recipe of the CIFAR-10 speed records."""

from pydantic import Field
from torch import Tensor, nn

from arena import Backbone, Modality, Model, Network, Recipe
from arena_plugins.backbones._layers import PatchWhitening
from arena_plugins.common.citations.learning import JORDAN_2024


class Airbench(Backbone):
    """A fast network of six convolutions, trained with the Muon optimizer. Sized for a GPU.

    Follows the author's `airbench94_muon.py`. The embedding is the pooled last feature map.

    Departures: batches have 500 images, not 2,000, and training has at least 200 steps, of which 5%
    are a warmup. AdamW replaces SGD on the biases and the last layer, which is torch's default,
    with a bias. The loss and the augmentation are the task's, so there is no label smoothing,
    alternating flip or test-time augmentation. The first layer is that of `small-cnn`, with a fixed
    bias and ReLU. Muon preserves each filter's initial norm. Batch normalisation has torch's
    epsilon. bfloat16 replaces float16, and nothing is compiled.
    """

    name = "airbench"
    citation = JORDAN_2024
    modalities = {"image"}
    is_differentiable = True
    channels: int = Field(
        64, ge=1, le=512, description="First stage's channels; the other two have 4 times as many."
    )

    def build(self, modality: Modality, inputs: Tensor) -> Model:
        min_side = min(inputs.shape[2:])
        # The stem's stride reduces a large image to a feature map of about 32×32.
        stride = min(max(round(min_side / 32), 1), 8)
        patch_size = min(max(stride, 2), min_side)
        stem = PatchWhitening(inputs, patch_size, stride)
        layers: list[nn.Module] = [stem]
        in_channels, map_side = len(stem.bias), (min_side - patch_size) // stride + 1
        for out_channels in (self.channels, 4 * self.channels, 4 * self.channels):
            pooling = nn.MaxPool2d(2) if map_side >= 2 else nn.Identity()
            layers.append(_build_block(in_channels, out_channels, pooling))
            layers.append(_build_block(out_channels, out_channels, nn.Identity()))
            in_channels, map_side = out_channels, map_side // 2
        body = nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten())
        return Network(body, nn.Linear(in_channels, modality.classes))

    def adapt(self, recipe: Recipe) -> Recipe:
        return recipe.but(
            optimizer="muon",
            muon_lr=0.24,
            schedule="linear",
            epochs=8,
            min_steps=200,
            batch_size=500,
            bf16="native",
        )


def _build_block(in_channels: int, out_channels: int, pooling: nn.Module) -> nn.Sequential:
    """Return a 3×3 convolution, `pooling`, batch norm with a fixed scale, and GELU.

    The first `in_channels` filters are initialised to the identity.
    """
    convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
    nn.init.dirac_(convolution.weight[:in_channels])
    norm = nn.BatchNorm2d(out_channels, momentum=0.4)
    norm.weight.requires_grad_(False)
    return nn.Sequential(convolution, pooling, norm, nn.GELU())
