"""Fingerprinting by the victim's errors."""

import torch
from pydantic import Field

from arena import Claim, Judge, Suspect, Verifier
from arena_plugins.common.citations.ownership import GODINOT_2025
from arena_plugins.modalities.images import Images
from arena_plugins.verifiers._probe_selection import find_victim_errors, sample_cutmix_images


class Akh(Verifier):
    """The fraction of the victim's errors on which the suspect gives the same wrong label.

    Departures: up to `n` errors are used, not about 100. If an image classifier has fewer than
    `min_points` errors, the others are made by pasting a patch of one into another (CutMix); the
    authors also flip them.
    """

    name = "akh"
    citation = GODINOT_2025
    n: int = Field(1000, ge=1, description="Maximum number of errors.")
    min_points: int = Field(100, ge=0, le=10_000, description="Images: minimum number of probes.")

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        probe, indices, synthetic = claim.probe(), find_victim_errors(claim, self.n), None
        if isinstance(claim.modality, Images) and len(indices) < self.min_points:
            errors, count = claim.verify.inputs[indices], self.min_points - len(indices)
            synthetic = sample_cutmix_images(errors, count, claim.modality, claim.rng)

        def query_labels(suspect: Suspect) -> torch.Tensor:
            labels = suspect.query(probe).label[indices]
            if synthetic is None:
                return labels
            return torch.cat([labels, suspect.query(synthetic).label])

        victim_labels = query_labels(claim.victim)
        return lambda suspect: float((query_labels(suspect) == victim_labels).double().mean())
