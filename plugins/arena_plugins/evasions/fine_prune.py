"""Evasion by pruning dormant units, then fine-tuning."""

import torch
from pydantic import Field
from torch import Tensor

from arena import Access, Edit, Inputs, Model, Output, Thief, Transcript
from arena_plugins.common.citations.attacks import LIU_2018
from arena_plugins.evasions._embedding_transform import EmbeddingEvasion
from arena_plugins.evasions._retraining import LearningRateFactor, make_fine_tuning_trainer

CANDIDATE_FRACTIONS = [index / 20 for index in range(1, 20)]
MAX_SAMPLE_SIZE = 1000


class MaskedModel(Model):
    """Wraps `model`, with the units of its embedding multiplied by `mask`."""

    mask: Tensor

    def __init__(self, model: Model, mask: Tensor) -> None:
        super().__init__()
        self.model, self.chunk = model, model.chunk
        self.register_buffer("mask", mask)

    def forward(self, inputs: Inputs, edit: Edit | None = None) -> Output:
        def apply_mask(embedding: Tensor) -> Tensor:
            return embedding * self.mask if edit is None else edit(embedding * self.mask)

        return self.model(inputs, apply_mask)


class FinePrune(EmbeddingEvasion):
    """Remove the copy's least active units, then fine-tune it on benign inputs.

    Units are removed in steps of 5% until `max_drop` of the copy's labels would change.

    Departures: the units are the embedding's, not the last convolution's channels. The copy's own
    labels for the thief's pool replace true labels.
    """

    name = "fine-prune"
    citation = LIU_2018
    access = {Access.LABEL}

    max_drop: float = Field(default=0.04, ge=0, le=1, description="Fraction of changed labels.")
    epochs: float = Field(default=2, gt=0, le=1000, description="Fine-tuning epochs.")
    rate: LearningRateFactor = 0.3

    def evade(self, model: Model, transcript: Transcript, thief: Thief) -> Model:
        inputs = thief.draw(len(thief.pool))
        labels = model.answer(inputs).only(self.access)
        sample = inputs[:MAX_SAMPLE_SIZE]
        ranks = model.predict(sample).embedding.abs().mean(0).argsort().argsort()
        pruned_model = MaskedModel(model, torch.ones(len(ranks), device=ranks.device))
        for fraction in CANDIDATE_FRACTIONS:
            candidate = MaskedModel(model, (ranks >= int(fraction * len(ranks))).float())
            is_changed = candidate.answer(sample).label != labels.label[:MAX_SAMPLE_SIZE]
            if is_changed.float().mean() > self.max_drop:
                break
            pruned_model = candidate
        trainer = make_fine_tuning_trainer(thief.trainer, self.epochs, self.rate)
        return trainer.imitate(inputs, labels, model=pruned_model)
