"""Strong augmentation of a batch of images, with independent parameters for each image."""

import torch
from torch import Tensor
from torch.nn import functional as F

MAX_LINEAR_CHANGE = 0.25
"""The bound on each entry of the affine map minus the identity: about 14° of rotation."""
MAX_COLOUR_CHANGE = 0.6
MAX_CUTOUT_FRACTION = 0.5


def augment_strongly(images: Tensor, rng: torch.Generator) -> Tensor:
    """Return `images` after an affine map, a change of colour, and one grey square (Cutout)."""
    count, _, height, width = images.shape

    def sample_uniform(*shape: int) -> Tensor:
        """Return values in [-1, 1), of shape [count, *shape]."""
        return torch.rand(count, *shape, generator=rng, device=rng.device) * 2 - 1

    with torch.autocast(images.device.type, enabled=False):
        matrices = torch.eye(2, 3, device=images.device) + MAX_LINEAR_CHANGE * sample_uniform(2, 3)
        grid = F.affine_grid(matrices, list(images.shape), align_corners=False)
        images = F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    saturation, contrast, brightness = (
        1 + MAX_COLOUR_CHANGE * sample_uniform(1, 1, 1) for _ in range(3)
    )
    images = images.mean(1, keepdim=True).lerp(images, saturation)
    images = images.mean((1, 2, 3), keepdim=True).lerp(images, contrast)
    half_side = MAX_CUTOUT_FRACTION * sample_uniform(1).abs()
    is_in_rows, is_in_columns = (
        (torch.linspace(-1, 1, size, device=images.device) - sample_uniform(1)).abs() < half_side
        for size in (height, width)
    )
    is_cut = is_in_rows[:, None, :, None] & is_in_columns[:, None, None, :]
    return (images * brightness).clamp(0, 1).masked_fill(is_cut, 0.5)
