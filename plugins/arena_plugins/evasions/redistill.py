"""Evasion by distilling the copy into a new model."""

from pydantic import Field

from arena import Access, Evasion, Model, Thief, Transcript
from arena_plugins.common.citations.learning import HINTON_2015
from arena_plugins.evasions._retraining import select_target_fields


class Redistill(Evasion):
    """Train a new model on the copy's predictions for the thief's pool, which costs no query.

    A model without classes is distilled by its embeddings.

    Departures: no true labels are mixed in.
    """

    name = "redistill"
    citation = HINTON_2015

    labels_only: bool = Field(default=False, description="Discard the copy's probabilities.")
    temperature: float = Field(default=1, gt=0, le=100, description="Distillation temperature.")

    def evade(self, model: Model, transcript: Transcript, thief: Thief) -> Model:
        targets = select_target_fields(model.answer(thief.pool))
        if self.labels_only and thief.modality.classes:
            targets = targets.only({Access.LABEL})
        trainer = thief.trainer.but(seed=thief.trainer.seed + 1)
        return trainer.imitate(thief.pool, targets, temperature=self.temperature)
