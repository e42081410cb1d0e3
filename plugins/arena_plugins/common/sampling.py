"""Sampling of indices, rows and seeds from a job's random generator."""

from collections.abc import Sized

import torch
from torch import Tensor

from arena import Split


def sample_indices(data: Sized, count: int, rng: torch.Generator) -> Tensor:
    """Return `min(count, len(data))` distinct random indices into `data`."""
    return torch.randperm(len(data), generator=rng, device=rng.device)[:count]


def sample_rows(data: Split, count: int, rng: torch.Generator) -> Split:
    """Return `min(count, len(data))` distinct random rows of `data`."""
    return data[sample_indices(data, count, rng)]


def sample_seed(rng: torch.Generator) -> int:
    """Return a seed in [0, 2³¹), which a judge or a model stores to be deterministic."""
    return int(torch.randint(2**31, (), generator=rng, device=rng.device))
