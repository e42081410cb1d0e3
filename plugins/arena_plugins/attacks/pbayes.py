"""Recovery of perturbed answers by a lookup table."""

import torch
from pydantic import Field
from torch import Tensor

from arena_plugins.attacks._recovery import RecoveryAttack
from arena_plugins.common.citations.defenses import TANG_2024

BLOCK_SIZE = 256


class Pbayes(RecoveryAttack):
    """Undo the defense's changes with a table of simulated answers, and train a copy on the result.

    Each answer is replaced by the mean of the clean vectors that the defense maps to within
    `radius` of it. If there is none, the nearest is used.

    Departures: the authors' code samples its table around the victim's undefended outputs, which no
    thief has. This table comes from models that the thief trains on its own queries, so it is
    smaller. Each probability vector is sorted before the lookup, so all classes are treated alike.
    """

    name = "pbayes"
    citation = TANG_2024
    radius: float = Field(0.01, ge=0, le=2, description="Maximum L1 distance of a match.")

    def recover_probs(
        self, served: Tensor, shadow_served: Tensor, shadow_clean: Tensor, rng: torch.Generator
    ) -> Tensor:
        means = []
        for block in served.split(BLOCK_SIZE):
            distances = torch.cdist(block, shadow_served, p=1)
            is_match = (distances <= distances.amin(1, keepdim=True).clamp_min(self.radius)).float()
            means.append(is_match @ shadow_clean / is_match.sum(1, keepdim=True))
        return torch.cat(means)
