"""Layers shared by the built-in backbones."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from arena import Network


def build_classifier(
    trunk: nn.Module, in_features: int, embedding_width: int, class_count: int
) -> Network:
    """Append CREDIT's embedding layer (Linear, BatchNorm, ReLU) and a linear head to `trunk`."""
    neck = (
        nn.Linear(in_features, embedding_width, bias=False),
        nn.BatchNorm1d(embedding_width),
        nn.ReLU(),
    )
    return Network(nn.Sequential(trunk, *neck), nn.Linear(embedding_width, class_count))


class MaxPool2x2(nn.Module):
    """2×2 max pooling that skips torch's argmax indices when no gradient is required."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad or x.shape[2] % 2 or x.shape[3] % 2:
            return F.max_pool2d(x, 2, ceil_mode=True)
        row_maxima = torch.maximum(x[:, :, ::2], x[:, :, 1::2])
        return torch.maximum(row_maxima[..., ::2], row_maxima[..., 1::2])


def build_conv_block(in_channels: int, out_channels: int, *, pool: bool = False) -> nn.Sequential:
    """Return a 3×3 convolution, 2×2 max pooling if `pool` is set, batch norm and ReLU.

    Pooling precedes batch norm and ReLU so that they process fewer values.
    """
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False),
        MaxPool2x2() if pool else nn.Identity(),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


class PatchWhitening(nn.Module):
    """A frozen first layer that whitens each patch, then applies ReLU to both signs of the result.

    The filters are computed from the training `images`, which saves the epochs of learning them.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, images: Tensor, patch_size: int, stride: int) -> None:
        super().__init__()
        sample = images[: max(2**18 // images[0, 0].numel(), 1)].cpu()
        patches = F.unfold(sample, patch_size, stride=stride).transpose(1, 2).flatten(0, 1).double()
        centred = patches - patches.mean(0)
        eigenvalues, eigenvectors = torch.linalg.eigh(centred.T @ centred / len(centred))
        # The epsilon bounds the gain of low-variance directions, which contain only noise.
        weight = (eigenvectors / (eigenvalues + 5e-4).sqrt()).T
        weight = torch.cat([weight, -weight])
        self.stride = stride
        self.register_buffer("bias", -(weight @ patches.mean(0)).float())
        self.register_buffer(
            "weight", weight.float().reshape(len(weight), -1, patch_size, patch_size)
        )

    def forward(self, images: Tensor) -> Tensor:
        weight = self.weight.contiguous(memory_format=torch.channels_last)
        patches = F.conv2d(images, weight, self.bias, self.stride)
        return patches.contiguous(memory_format=torch.channels_last).relu_()
