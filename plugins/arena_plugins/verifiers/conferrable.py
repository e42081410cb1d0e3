"""Fingerprinting by adversarial examples that transfer to copies only."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from arena import Claim, Judge, Model, Split, Suspect, Verifier
from arena_plugins.common.citations.ownership import LUKAS_2021
from arena_plugins.common.sampling import sample_rows
from arena_plugins.common.triggers import make_trigger_judge
from arena_plugins.verifiers._owner_models import extract_own_copies, make_short_trainer

MODEL_DROPOUT = 0.3
CANDIDATES_PER_POINT = 2
MIN_PROBABILITY = 1e-7


def average_probs(models: Sequence[Model], images: Tensor) -> Tensor:
    """Return the mean probabilities of `models`, differentiable in `images`."""
    return torch.stack([model(images).logits.softmax(1) for model in models]).mean(0)


def compute_conferrability(copy_probs: Tensor, independent_probs: Tensor, labels: Tensor) -> Tensor:
    """Return S(1 − R) at `labels`, for the mean probabilities S of copies and R of other models."""
    return (copy_probs * (1 - independent_probs)).gather(1, labels[:, None])[:, 0]


def drop_models(models: Sequence[Model], rng: torch.Generator) -> Sequence[Model]:
    """Drop each of `models` with probability `MODEL_DROPOUT`, unless that would leave none."""
    draws = torch.rand(len(models), generator=rng, device=rng.device).tolist()
    return [
        model for model, draw in zip(models, draws, strict=True) if draw >= MODEL_DROPOUT
    ] or models


def compute_cross_entropy(targets: Tensor, probs: Tensor) -> Tensor:
    return -(targets * probs.clamp_min(MIN_PROBABILITY).log()).sum(1)


class Conferrable(Verifier):
    """Agreement with the victim on adversarial images made to fool its copies but no other model.

    The owner trains copies of the victim and independent models. Each example is optimised so that
    the victim changes its answer, the copies follow it, and the independent models do not.

    Departures: the images are optimised against 4 copies and 4 independent models, not 18 of each,
    all briefly trained and with the victim's backbone. The half of the images that best separates
    the two kinds is kept, in place of those with a score above 0.95.
    """

    name = "conferrable"
    citation = LUKAS_2021
    modalities = {"image"}
    needs_input_gradients = True
    points: int = Field(100, ge=1, le=10_000, description="Number of fingerprint points.")
    models: int = Field(4, ge=1, le=64, description="Copies, and independent models, to train.")
    effort: float = Field(0.6, gt=0, le=10, description="Scale factor of their training steps.")
    epsilon: float = Field(0.025, gt=0, le=1, description="L∞ bound on the perturbation.")
    steps: int = Field(100, ge=1, le=100_000, description="Adam steps on each example.")

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        victim, rng = claim.deployment.model, claim.rng
        copies = extract_own_copies(claim, self.models, self.effort)
        independents = [
            make_short_trainer(claim, self.models + index, self.effort).train(claim.data)
            for index in range(self.models)
        ]
        seeds = sample_rows(claim.data, CANDIDATES_PER_POINT * self.points, rng).inputs
        batches = [
            self.optimize_examples(batch, victim, copies, independents, rng)
            for batch in seeds.split(victim.chunk)
        ]
        examples, conferrability = (torch.cat(parts) for parts in zip(*batches, strict=True))
        examples = examples[conferrability.argsort(descending=True, stable=True)[: self.points]]
        return make_trigger_judge(Split(examples, victim.answer(examples).label))

    def optimize_examples(
        self,
        seeds: Tensor,
        victim: Model,
        copies: Sequence[Model],
        independents: Sequence[Model],
        rng: torch.Generator,
    ) -> tuple[Tensor, Tensor]:
        """Return an example within `epsilon` of each of `seeds`, and its conferrability."""
        initial_probs, examples = victim.answer(seeds).probs, seeds.clone().requires_grad_()
        # The authors' rate of 0.0005 crosses their ball of 0.025 in half of their 100 steps.
        optimizer = torch.optim.Adam([examples], 2 * self.epsilon / self.steps)
        for _ in range(self.steps):
            with torch.enable_grad():
                probs, copy_probs, independent_probs = (
                    average_probs(drop_models(models, rng), examples)
                    for models in ([victim], copies, independents)
                )
                scores = compute_conferrability(copy_probs, independent_probs, probs.argmax(1))
                loss = (
                    -scores.clamp_min(MIN_PROBABILITY).log()
                    - compute_cross_entropy(initial_probs, probs)
                    + compute_cross_entropy(probs, copy_probs)
                )
                (examples.grad,) = torch.autograd.grad(loss.sum(), examples)
            optimizer.step()
            examples.detach().clamp_(seeds - self.epsilon, seeds + self.epsilon).clamp_(0, 1)
        with torch.no_grad():
            means = average_probs(copies, examples), average_probs(independents, examples)
            return examples.detach(), compute_conferrability(*means, victim.answer(examples).label)
