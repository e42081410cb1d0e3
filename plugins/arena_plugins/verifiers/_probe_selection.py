"""Probes that fingerprints select or synthesise: the victim's errors, and CutMix images."""

import torch
from torch import Tensor

from arena import Claim
from arena_plugins.common.answers import to_probabilities
from arena_plugins.modalities.images import Images

PATCH_FRACTION = 0.2
"""The side of a CutMix patch, relative to the image's."""


def find_victim_errors(claim: Claim, max_count: int) -> Tensor:
    """Return the first `max_count` indices in `verify` that the victim misclassifies.

    If there are none, return those of its two least confident predictions.
    """
    answer = claim.victim.query(claim.probe())
    indices = (answer.label != claim.verify.labels).nonzero()[:max_count, 0]
    if len(indices):
        return indices
    return to_probabilities(answer, claim.modality.classes).amax(1).argsort(stable=True)[:2]


def sample_cutmix_images(
    images: Tensor, count: int, modality: Images, rng: torch.Generator
) -> Tensor:
    """Return `count` random `images`, each with a random patch of another pasted in."""
    bases, sources = torch.randint(len(images), (2, count), generator=rng, device=rng.device)
    masks = []
    for length in (modality.height, modality.width):
        side = max(round(PATCH_FRACTION * length), 1)
        starts = torch.randint(length - side + 1, (count, 1), generator=rng, device=rng.device)
        offsets = torch.arange(length, device=rng.device) - starts
        masks.append((offsets >= 0) & (offsets < side))
    is_patch = masks[0][:, None, :, None] & masks[1][:, None, None, :]
    return torch.where(is_patch, images[sources], images[bases])
