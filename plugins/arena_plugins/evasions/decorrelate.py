"""The adaptive attack of the CREDIT paper's Appendix D.4."""

import copy
import math
from functools import partial

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import Access, Answer, Inputs, Model, Output, Thief, Transcript, imitation_loss
from arena_plugins.common.answers import to_probabilities
from arena_plugins.common.citations.ownership import SHEN_2026
from arena_plugins.common.cka import compute_linear_cka
from arena_plugins.evasions._embedding_transform import EmbeddingEvasion
from arena_plugins.evasions._retraining import (
    LearningRateFactor,
    make_fine_tuning_trainer,
    select_target_fields,
)


class Decorrelate(EmbeddingEvasion):
    """Fine-tune the copy so that its embedding depends less on the served answers.

    Each round preserves the predictions and penalises the dependence (CKA of z-scored columns)
    between the embedding and the most informative recorded field. The penalty weight increases
    after a round whose drop on the validation inputs is at most `max_drop`, and decreases after any
    other. The result is the least dependent model within `max_drop`, or else the original model.

    Departures: the paper does not give its method; this one penalises centred kernel alignment,
    within a limit on the accuracy lost. The thief has no true labels, so it estimates that loss
    from the original copy's probabilities. Without classes, the loss is 1 minus the correlation
    between the cosine similarities before and after.
    """

    name = "decorrelate"
    citation = SHEN_2026
    optional = set(Access)

    max_drop: float = Field(default=0.05, ge=0, le=1, description="δ, the maximum accuracy drop.")
    rounds: int = Field(default=8, ge=1, le=30, description="Number of rounds.")
    weight: float = Field(default=2, gt=0, le=1e3, description="Initial penalty weight.")
    growth: float = Field(default=2, ge=1, le=10, description="Weight factor per round.")
    epochs: float = Field(default=1, gt=0, le=1000, description="Epochs per round.")
    rate: LearningRateFactor = 1
    validation: int = Field(
        default=1000, ge=3, le=10_000, description="Number of public validation inputs."
    )

    def evade(self, model: Model, transcript: Transcript, thief: Thief) -> Model:
        if len(transcript) < 2:  # dependence is undefined for a single row
            return model
        validation_inputs = thief.draw(min(self.validation, len(thief.pool)))
        original_answer = model.answer(validation_inputs)
        recorded_features = _extract_features(transcript.answer, thief.modality.classes)
        has_labels = Access.LABEL in transcript.answer.fields
        targets = select_target_fields(
            transcript.answer if has_labels else model.answer(transcript.inputs)
        )

        def dependence_loss(embedding: Tensor, indices: Tensor | slice) -> Tensor:
            return compute_linear_cka(
                _standardize_columns(embedding), _standardize_columns(recorded_features[indices])
            )

        def total_loss(weight: float, model: Model, batch: Inputs, indices: Tensor) -> Tensor:
            output = model(batch)
            utility_loss = _utility_loss(output, targets[indices])
            return utility_loss + weight * dependence_loss(output.embedding, indices)

        trainer = make_fine_tuning_trainer(thief.trainer, self.epochs, self.rate)
        best_model, min_dependence, weight = copy.deepcopy(model), math.inf, self.weight
        for round_index in range(self.rounds):
            trainer.but(seed=trainer.seed + round_index).fit(
                transcript.inputs, partial(total_loss, weight), model=model
            )
            drop = estimate_accuracy_drop(original_answer, model.answer(validation_inputs))
            if drop <= self.max_drop:
                indices = slice(self.validation)
                embedding = model.predict(transcript.inputs[indices]).embedding
                dependence = float(dependence_loss(embedding, indices))
                if dependence < min_dependence:
                    best_model, min_dependence = copy.deepcopy(model), dependence
                weight *= self.growth
            else:
                weight /= self.growth
        return best_model


def estimate_accuracy_drop(before: Answer, after: Answer) -> float:
    """Estimate, without true labels, the accuracy that `after` loses relative to `before`."""
    if Access.PROBS in before.fields:
        new_label_probs = before.probs.gather(1, after.label[:, None])
        return float(before.probs.amax(1).mean() - new_label_probs.mean())
    squared_distances = [
        torch.pdist(F.normalize(answer.embedding)).square() for answer in (before, after)
    ]
    return 1 - float(torch.stack(squared_distances).corrcoef()[0, 1])


def _utility_loss(output: Output, targets: Answer) -> Tensor:
    """Return the imitation loss if `targets` has labels, else 1 − CKA of the unit embeddings."""
    if Access.LABEL in targets.fields:
        return imitation_loss(output, targets)
    embedding, target = F.normalize(output.embedding.float()), F.normalize(targets.embedding)
    return 1 - compute_linear_cka(embedding, target)


def _extract_features(answer: Answer, class_count: int) -> Tensor:
    """Return the embedding of `answer`, else its probabilities, else its one-hot labels."""
    if Access.EMBEDDING in answer.fields:
        return answer.embedding
    return to_probabilities(answer, class_count)


def _standardize_columns(matrix: Tensor) -> Tensor:
    return F.batch_norm(matrix.float(), None, None, training=True)
