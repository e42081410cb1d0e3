"""Random noise on the probabilities."""

import torch
from pydantic import Field

from arena import Access, Answer, Defense
from arena_plugins.common.citations.defenses import NICOLAE_2018


class GaussianNoise(Defense):
    """Add new Gaussian noise to each probability, set negative values to 0, and normalise.

    Departures: none. If no value is positive, the answer is uniform.
    """

    name = "gaussian-noise"
    citation = NICOLAE_2018
    access = {Access.PROBS}
    serves = {Access.LABEL, Access.PROBS}
    sigma: float = Field(0.1, gt=0, le=10, description="Standard deviation of the noise.")

    def serve(self, answer: Answer, rng: torch.Generator) -> Answer:
        noise = torch.randn(answer.probs.shape, generator=rng, device=rng.device)
        noisy = (answer.probs + self.sigma * noise).clamp_min(0)
        noisy += noisy.sum(1, keepdim=True) == 0
        return Answer(probs=noisy / noisy.sum(1, keepdim=True))
