"""Deceptive perturbations: a non-invertible map of the probabilities."""

import torch
from pydantic import Field
from torch import Tensor

from arena import Access, Answer, Defense, Deployment, Inputs, Owner
from arena_plugins.common.citations.defenses import LEE_2019

MAX_BETA = 0.8
MAX_FLIPPED_FRACTION = 0.01


def compute_reverse_sigmoid(probs: Tensor, gamma: float) -> Tensor:
    """Return s(γ s⁻¹(y)) − ½ in float64, where s is the sigmoid and y is `probs`."""
    # Normalising again in float64 recovers the 1 − y that float32 rounds away near 1.
    y = probs.double() / probs.double().sum(1, keepdim=True)
    return (gamma * y.logit(1e-9)).sigmoid() - 0.5


def compute_label_flip_beta(probs: Tensor, gamma: float) -> Tensor:
    """Return, for each row of `probs`, the β above which the perturbation changes its argmax."""
    perturbation = compute_reverse_sigmoid(probs, gamma)
    prob_gap = probs.amax(1, keepdim=True) - probs
    perturbation_gap = perturbation.amax(1, keepdim=True) - perturbation
    return torch.where(perturbation_gap > 0, prob_gap / perturbation_gap, torch.inf).amin(1)


class ReverseSigmoid(Defense):
    """Distort each probability by a function that cannot be inverted, keeping most labels.

    With s the sigmoid, y becomes y − β(s(γ s⁻¹(y)) − ½), and the vector is normalised.

    Departures: the paper tunes the size of the distortion for each dataset. Unless `beta` gives it,
    it is the largest up to 0.8 that keeps 99% of the victim's labels on the owner's data.
    Probabilities are first kept 10⁻⁹ away from 0 and 1, and negative results are set to 0.
    """

    name = "reverse-sigmoid"
    citation = LEE_2019
    access = {Access.PROBS}
    serves = {Access.LABEL, Access.PROBS}
    beta: float | None = Field(None, gt=0, le=10, description="Magnitude of the perturbation.")
    gamma: float = Field(0.4, gt=0, le=10, description="Slope of the sigmoid, per logit.")

    def deploy(self, owner: Owner) -> Deployment:
        beta = self.beta
        if beta is None:
            probs = owner.victim.answer(owner.data.inputs[:5000]).probs
            flip_betas = compute_label_flip_beta(probs, self.gamma)
            beta = float(flip_betas.clamp_max(MAX_BETA).quantile(MAX_FLIPPED_FRACTION))
        return Deployment(self, owner.victim, key=beta)

    def respond(self, deployment: Deployment, inputs: Inputs, rng: torch.Generator) -> Answer:
        y = deployment.model.answer(inputs).probs
        perturbed = (y - deployment.key * compute_reverse_sigmoid(y, self.gamma)).clamp_min(0)
        return Answer(probs=(perturbed / perturbed.sum(1, keepdim=True)).float())
