"""Images: float32 tensors [n, channels, height, width] with values from 0 to 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from arena import InputError, LazyTensor, Modality, collect_batches, exportable, map_rows

RANGE_TOLERANCE = 1e-3
_NOISE_GRID_SIDES = (3, 8)


@exportable("images")
@dataclass(frozen=True)
class Images(Modality):
    """The input shape and augmentation settings of an image task."""

    name = "image"
    channels: int
    height: int
    width: int
    flip: bool = False
    """Whether a horizontal flip preserves the class."""
    shift: int = 0
    """The maximum translation by augmentation, in pixels along each axis."""

    def augment(self, inputs: Tensor, rng: torch.Generator) -> Tensor:
        """Translate and flip each image independently, in one gather, with reflection padding."""
        if not (self.flip or self.shift):
            return inputs
        image_count, channels, height, width = inputs.shape
        device = inputs.device
        dy, dx = torch.randint(
            -self.shift, self.shift + 1, (2, image_count, 1), generator=rng, device=device
        )
        y_indices = _reflect_indices(torch.arange(height, device=device) + dy, height)
        x_indices = _reflect_indices(torch.arange(width, device=device) + dx, width)
        if self.flip:
            flip_mask = torch.rand(image_count, 1, generator=rng, device=device) < 0.5
            x_indices = torch.where(flip_mask, x_indices.flip(1), x_indices)
        pixel_indices = (y_indices[:, :, None] * width + x_indices[:, None, :]).view(
            image_count, 1, -1
        )
        return (
            inputs.flatten(2).gather(2, pixel_indices.expand(-1, channels, -1)).view(inputs.shape)
        )

    def abstract(self, like: Tensor, rng: torch.Generator) -> Tensor:
        """Return smooth random images: the sum of upsampled 3×3 and 8×8 Gaussian noise."""
        grids = [
            torch.randn(len(like), self.channels, side**2, generator=rng, device=rng.device)
            for side in _NOISE_GRID_SIDES
        ]
        return map_rows(self._upsample_noise, torch.cat(grids, 2))

    def _upsample_noise(self, noise: Tensor) -> Tensor:
        grids = noise.split([side**2 for side in _NOISE_GRID_SIDES], 2)
        coarse, fine = (
            F.interpolate(
                grid.contiguous().view(len(noise), self.channels, side, side),
                (self.height, self.width),
                mode="bicubic",
            )
            for grid, side in zip(grids, _NOISE_GRID_SIDES, strict=True)
        )
        return (coarse + fine).mul(1.5).sigmoid()

    def perturb_inputs(self, inputs: Tensor, rng: torch.Generator) -> Tensor:
        """Add sensor noise: Gaussian, with a standard deviation of 0.1."""

        def add_noise(batch: Tensor) -> Tensor:
            noise = torch.randn(batch.shape, generator=rng, device=rng.device)
            return noise.mul_(0.1).add_(batch).clamp_(0, 1)

        if not isinstance(inputs, LazyTensor):
            return add_noise(inputs)
        # The CPU generator draws 16 values at a time, so these batches get the same noise.
        return collect_batches(map(add_noise, inputs.split(16)), len(inputs))

    def adopt(self, inputs: Tensor, source: Modality) -> Tensor:
        """Resize the images of `source`, and convert between greyscale and colour."""
        if not isinstance(source, Images):
            return super().adopt(inputs, source)
        return map_rows(self._convert_shape, inputs)

    def _convert_shape(self, inputs: Tensor) -> Tensor:
        if inputs.shape[1] != self.channels:
            inputs = inputs.mean(1, keepdim=True).expand(-1, self.channels, -1, -1)
        if inputs.shape[2:] != (size := (self.height, self.width)):
            inputs = F.interpolate(inputs, size, mode="bilinear", antialias=True).clamp(0, 1)
        return inputs.contiguous()

    def parse_inputs(self, values: Any) -> Tensor:
        """Accept floats from 0 to 1 or uint8 pixels, [n, channels, height, width]."""
        if getattr(values, "dtype", None) in (torch.uint8, np.uint8):
            values = from_pixels(
                values if isinstance(values, Tensor) else torch.from_numpy(values.copy())
            )
        return super().parse_inputs(values)

    def validate_range(self, low: float, high: float) -> None:
        if low < -RANGE_TOLERANCE or high > 1 + RANGE_TOLERANCE:
            raise InputError(
                f"Images must be floats from 0 to 1 or uint8, got values from {low:g} to {high:g}."
            )

    def pack(self, inputs: Tensor) -> Tensor:
        """Convert `inputs` to uint8 if that is lossless. A lazy tensor is already packed."""
        if isinstance(inputs, LazyTensor):
            return inputs
        packed = to_pixels(inputs)
        return packed if torch.equal(from_pixels(packed), inputs) else inputs

    def unpack(self, packed: Tensor) -> Tensor:
        return map_rows(from_pixels, packed) if packed.dtype == torch.uint8 else packed


def to_pixels(images: Tensor) -> Tensor:
    """Quantise `images` from floats in [0, 1] to uint8."""
    return images.mul(255).round_().to(torch.uint8)


def from_pixels(pixels: Tensor) -> Tensor:
    """Convert uint8 `pixels` to floats in [0, 1], with identical results on every device."""
    # A GPU divides by a Python scalar by multiplying by its reciprocal, which rounds differently.
    return pixels.float().div_(pixels.new_full((), 255, dtype=torch.float32))


def _reflect_indices(indices: Tensor, size: int) -> Tensor:
    return (size - 1 - (size - 1 - indices.abs()).abs()).clamp_(min=0)
