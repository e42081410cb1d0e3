"""CREDIT's defense: Gaussian noise on the embedding."""

from typing import Annotated, Literal

import torch
from pydantic import Field

from arena import Access, Answer, Defense, Deployment, Inputs, Owner
from arena_plugins.common.citations.ownership import SHEN_2026
from arena_plugins.common.sampling import sample_indices
from arena_plugins.credit.noise import NOISE_KEY, NoiseKey, search_sigma

_SEARCH_ROW_COUNT = 1000


class Credit(Defense):
    """Add new Gaussian noise to the embedding at every query, and compute the prediction from it.

    `sigma=auto` runs the paper's search for σ on 1,000 of the owner's inputs.

    Departures: the search for the noise level (`sigma=auto`) caps the claimed error rates at ½,
    gives the eigenvalues of the embedding's covariance a lower bound, and assumes that a thief's
    copy is perfect. The authors' code also adds a constant offset to the embedding, which the paper
    and this defense do not.
    """

    name = "credit"
    citation = SHEN_2026
    access = {Access.EMBEDDING}
    makes_key = NOISE_KEY
    has_random_key = False

    sigma: Annotated[float, Field(ge=1e-6, le=1e6)] | Literal["auto"] = Field(
        default=0.27, description="Standard deviation of the noise, or `auto` to search for it."
    )

    def deploy(self, owner: Owner) -> Deployment:
        if self.sigma != "auto":
            return Deployment(self, owner.victim, NoiseKey(self.sigma))
        indices = sample_indices(owner.data, _SEARCH_ROW_COUNT, owner.rng)
        answer = owner.victim.answer(owner.data.inputs[indices])
        search_result = search_sigma(answer.embedding, rng=owner.rng)
        return Deployment(
            self, owner.victim, NoiseKey(search_result.best.sigma, search_result.at_edge)
        )

    def respond(self, deployment: Deployment, inputs: Inputs, rng: torch.Generator) -> Answer:
        output = deployment.model.predict(
            inputs, lambda embedding: deployment.key.add_noise(embedding, rng)
        )
        return output.answer()
