"""Evasion by moving features and outputs as far as the labels allow."""

import math

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import Access, Answer, Inputs, Model, Thief, Transcript, imitation_loss
from arena_plugins.common.adversarial import compute_input_gradient
from arena_plugins.common.citations.attacks import YAO_2023
from arena_plugins.evasions._embedding_transform import EmbeddingEvasion
from arena_plugins.evasions._retraining import LearningRateFactor

STEP_SIZE = 0.01
DISTANCE_WEIGHT = 0.1
SHUFFLED_FRACTION = 0.02
TEMPERATURE = 20.0
KL_WEIGHT, FEATURE_WEIGHT, LABEL_WEIGHT = 0.2, 2.0, 0.6
BLEND_WEIGHTS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3)


def blend_with_farthest(probs: Tensor, labels: Tensor) -> Tensor:
    """Blend each row with the farthest row, at the least own weight that keeps its label."""
    farthest, targets = probs[torch.cdist(probs, probs).argmax(1)], probs
    for weight in BLEND_WEIGHTS:
        blend = farthest.lerp(probs, weight)
        targets = torch.where((blend.argmax(1) == labels)[:, None], blend, targets)
    return targets


def shuffle_units(features: Tensor, rng: torch.Generator) -> Tensor:
    """Return `features` with `SHUFFLED_FRACTION` of each row's units permuted among themselves."""
    count = math.ceil(SHUFFLED_FRACTION * features.shape[1])
    units = torch.rand(features.shape, generator=rng, device=rng.device).topk(count).indices
    return features.scatter(1, units.sort(1).values, features.gather(1, units))


def find_distant_features(
    model: Model, batch: Inputs, features: Tensor, labels: Tensor, steps: int, rng: torch.Generator
) -> Tensor:
    """Return embeddings that are far from `features`, and that the head still maps to `labels`."""

    def compute_loss(candidates: Tensor) -> Tensor:
        logits = model(batch, lambda _: candidates).logits
        return F.cross_entropy(logits, labels) - DISTANCE_WEIGHT * candidates.dist(features).log()

    targets = features + torch.rand(features.shape, generator=rng, device=rng.device).tan()
    for _ in range(steps):
        targets = shuffle_units(targets, rng)
        targets = targets - STEP_SIZE * compute_input_gradient(compute_loss, targets).sign()
    return targets


class RemovalNet(EmbeddingEvasion):
    """Fine-tune the copy to change its features and probabilities, but not its labels.

    Departures: the features that change are the embedding, not an early layer, and each target for
    them is found in 5 gradient steps, not 20. Fine-tuning uses the task's optimizer for 300 steps,
    not 1,000.
    """

    name = "removalnet"
    citation = YAO_2023
    access = {Access.LABEL}

    steps: int = Field(default=300, ge=1, le=10**6, description="Fine-tuning steps.")
    feature_steps: int = Field(default=5, ge=0, le=1000, description="Steps to each target.")
    rate: LearningRateFactor = 0.3

    def evade(self, model: Model, transcript: Transcript, thief: Thief) -> Model:
        pool_labels = model.answer(thief.pool).label

        def removal_loss(model: Model, batch: Inputs, indices: Tensor) -> Tensor:
            labels, current = pool_labels[indices], model.eval().answer(batch)
            feature_targets = find_distant_features(
                model, batch, current.embedding, labels, self.feature_steps, thief.rng
            )
            # The authors' code passes the blended probabilities through a softmax as logits.
            blend = blend_with_farthest(current.probs, labels).softmax(1)
            targets, output = Answer(probs=blend, embedding=feature_targets), model.train()(batch)
            return LABEL_WEIGHT * F.cross_entropy(output.logits, labels) + imitation_loss(
                output, targets, temperature=TEMPERATURE, kl=KL_WEIGHT, mse=FEATURE_WEIGHT
            )

        trainer = thief.trainer.with_scaled_lr(self.rate).with_step_count(self.steps)
        return trainer.fit(thief.pool, removal_loss, model=model)
