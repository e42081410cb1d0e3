"""ModelGuard-S: ordered, incremental quantisation of the probabilities."""

import torch
from pydantic import Field
from torch import Tensor

from arena import Access, Answer, Defense, Deployment, Inputs
from arena_plugins.common.citations.defenses import TANG_2024


def quantize_in_order(probs: Tensor, centroids: list[Tensor], epsilon: float) -> Tensor:
    """Replace each row by the first of `centroids` within L1 distance `epsilon`.

    A row that has none is appended to `centroids`, and so is available to the rows after it.
    """
    quantized, pending = torch.empty_like(probs), torch.arange(len(probs), device=probs.device)
    index = 0
    while len(pending):
        if index == len(centroids):
            centroids.append(probs[pending[0]].clone())
        is_far = (probs[pending] - centroids[index]).abs().sum(1) > epsilon
        quantized[pending[~is_far]] = centroids[index]
        pending, index = pending[is_far], index + 1
    return quantized


class ModelGuardS(Defense):
    """Repeat an earlier answer whenever it has the same label and is close to the true answer.

    The earliest answer within `epsilon` is served. Many inputs then get the same answer, so no
    attack can recover their probabilities.

    Departures: each client has its own list of earlier answers, which starts empty. The authors'
    service has one list for all queries, and their code can initialise it from a dataset.
    """

    name = "modelguard-s"
    citation = TANG_2024
    access = {Access.PROBS}
    serves = {Access.LABEL, Access.PROBS}
    epsilon: float = Field(1.0, ge=0.05, le=2, description="Maximum L1 norm of the perturbation.")

    def make_client_state(
        self, deployment: Deployment, rng: torch.Generator
    ) -> dict[int, list[Tensor]]:
        """Return the centroids of each label, in order of creation."""
        return {}

    def respond(self, deployment: Deployment, inputs: Inputs, rng: torch.Generator) -> Answer:
        answer = deployment.model.answer(inputs)
        probs = torch.empty_like(answer.probs)
        for label in answer.label.unique().tolist():
            mask, centroids = answer.label == label, deployment.state.setdefault(label, [])
            probs[mask] = quantize_in_order(answer.probs[mask], centroids, self.epsilon)
        return Answer(probs=probs)
