"""Integrity fingerprints used as an ownership verifier."""

import copy
from collections.abc import Sequence
from enum import Enum, auto
from functools import partial
from itertools import cycle, islice

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import Claim, Judge, Model, Split, Suspect, Verifier
from arena_plugins.common.adversarial import apply_sign_step, compute_input_gradient
from arena_plugins.common.citations.ownership import HE_2024
from arena_plugins.common.sampling import sample_rows
from arena_plugins.common.triggers import make_trigger_judge


class TamperMode(Enum):
    """How a copy is fine-tuned: in all layers, in the last only, or on one mislabelled image."""

    ALL_LAYERS = auto()
    LAST_LAYER = auto()
    WRONG_LABEL = auto()


def make_tampered_copy(claim: Claim, mode: TamperMode, lr: float) -> Model:
    """Return a copy of the victim after three Adam steps of `mode` at learning rate `lr`."""
    model = copy.deepcopy(claim.deployment.model).requires_grad_(True)
    batch = sample_rows(claim.data, 32, claim.rng)
    if mode is TamperMode.LAST_LAYER:
        # An auxiliary head is unused in eval mode, so it receives no gradient.
        with torch.enable_grad():
            model(batch.inputs).logits.sum().backward()
        layers = [
            module
            for module in model.modules()
            if any(weight.grad is not None for weight in module.parameters(recurse=False))
        ]
        model.zero_grad()
        model.requires_grad_(False)
        layers[-1].requires_grad_(True)
    if mode is TamperMode.WRONG_LABEL:
        batch = Split(batch.inputs[:1], (batch.labels[:1] + 1) % claim.modality.classes)
    # The model stays in eval mode: updated batch statistics would outweigh the weight updates.
    optimizer = torch.optim.Adam(model.parameters(), lr)
    with torch.enable_grad():
        for _ in range(3):
            F.cross_entropy(model(batch.inputs).logits, batch.labels).backward()
            optimizer.step()
            optimizer.zero_grad()
    return model


def compute_divergence(
    victim: Model, zoo: Sequence[Model], temperature: float, images: Tensor
) -> Tensor:
    """Return, per image, the squared distance between the softmax outputs of `victim` and `zoo`.

    As `temperature` tends to 0, it becomes proportional to the number of copies that disagree.
    """
    # Use float64, because the logits agree in most of float32's significant digits.
    logits = torch.stack([model(images).logits for model in (victim, *zoo)]).double()
    probs = (logits / temperature).softmax(2)
    return (probs[1:] - probs[0]).square().sum((0, 2))


def estimate_boundary_distance(model: Model, images: Tensor) -> Tensor:
    """Return the median L∞ distance from `images` to the boundary of the linearised `model`."""

    def compute_margin(images: Tensor) -> Tensor:
        top_logit, second_logit = model(images).logits.topk(2).values.T
        return top_logit - second_logit

    gradient_norms = compute_input_gradient(compute_margin, images).abs().flatten(1).sum(1)
    distances = compute_margin(images).detach() / gradient_norms.clamp_min(1e-12)
    return distances.median().clamp(1e-4, 0.25)


class MiSentry(Verifier):
    """Agreement with the victim on images whose labels change if its weights change slightly.

    Each round increases the divergence from two of `zoo` tampered copies (meta-train), then from
    a held-out copy (meta-test). The score is the fraction of inputs on which the suspect's label
    matches the victim's.

    Departures: the paper asks whether a model is unchanged, and any mismatch answers no. Here the
    rate of agreement is the evidence of theft, as in appendix D.3 of the CREDIT paper. The modified
    copies of the victim, the objective and the optimisation follow the paper's outline, with our
    own details.
    """

    name = "misentry"
    citation = HE_2024
    modalities = {"image"}
    needs_input_gradients = True
    points: int = Field(100, ge=1, le=10_000, description="Number of fingerprint points.")
    zoo: int = Field(6, ge=3, le=64, description="Number of tampered copies.")
    tamper_lr: float = Field(1e-5, gt=0, le=1, description="Adam's learning rate for tampering.")
    rounds: int = Field(30, ge=1, le=10_000, description="Rounds of meta-learning.")
    step: float = Field(
        1.0, gt=0, le=100, description="Initial step size, relative to the boundary distance."
    )

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        return make_trigger_judge(self.generate_fingerprint(claim))

    def generate_fingerprint(self, claim: Claim) -> Split:
        """Return the fingerprint points, with the victim's labels."""
        victim = claim.deployment.model
        modes = islice(cycle(TamperMode), self.zoo)
        zoo = [make_tampered_copy(claim, mode, self.tamper_lr) for mode in modes]
        chunks = sample_rows(claim.data, self.points, claim.rng).inputs.split(victim.chunk)
        points = torch.cat(
            [self.optimize_points(victim, zoo, chunk, claim.rng) for chunk in chunks]
        )
        return Split(points, victim.answer(points).label)

    def optimize_points(
        self, victim: Model, zoo: Sequence[Model], images: Tensor, rng: torch.Generator
    ) -> Tensor:
        """Return `images`, meta-learned to maximise the divergence between `victim` and `zoo`."""
        step_size = self.step * estimate_boundary_distance(victim, images)
        for round_index in range(self.rounds):
            # The victim's boundary is close to a copy's, so step size and temperature must decay.
            decay = 1000 ** (-round_index / self.rounds)
            order = torch.randperm(len(zoo), generator=rng, device=rng.device)
            test_model, *train_models = (zoo[index] for index in order[:3].tolist())
            for models in (train_models, [test_model]):
                objective = partial(compute_divergence, victim, models, 4 * decay)
                images = apply_sign_step(objective, images, step_size * decay)
        return images
