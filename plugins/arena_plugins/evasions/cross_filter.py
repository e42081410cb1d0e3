"""Evasion by discarding the queries whose labels are peculiar to the victim."""

import torch
from pydantic import Field
from torch import Tensor

from arena import Access, Evasion, Model, Split, Thief, Transcript
from arena_plugins.common.sampling import sample_indices


class CrossFilter(Evasion):
    """Discard the served labels that the other queries predict worst, and train a new copy.

    It is written against `residual` and the verifiers that read the log. Their evidence is in the
    probabilities, and in the labels that another model would not give. A model that is trained
    without a query scores that query's label, and the lowest `drop` of each class are discarded.

    Departures: none; the method is this project's own.
    """

    name = "cross-filter"
    citation = "Extraction Arena"
    access = {Access.LABEL}

    drop: float = Field(default=0.15, ge=0, lt=1, description="Fraction of queries discarded.")
    folds: int = Field(default=3, ge=2, le=100, description="Folds of the cross-validation.")

    def evade(self, model: Model, transcript: Transcript, thief: Thief) -> Model:
        data = Split(transcript.inputs, transcript.answer.label)
        trainer = thief.trainer.but(seed=thief.trainer.seed + 1)
        return trainer.train(data[self.select_rows(data, thief)])

    def select_rows(self, data: Split, thief: Thief) -> Tensor:
        """Return the indices of the rows of `data` to keep."""
        order = sample_indices(data, len(data), thief.rng)
        if len(data) < self.folds:
            return order
        folds, scores = order % self.folds, torch.empty(len(data), device=order.device)
        for fold in range(self.folds):
            held_out, others = (folds == fold).nonzero()[:, 0], (folds != fold).nonzero()[:, 0]
            probs = thief.trainer.train(data[others]).answer(data.inputs[held_out]).probs
            scores[held_out] = probs.gather(1, data.labels[held_out, None])[:, 0]
        ranked = scores.argsort(stable=True)
        by_class = [ranked[data.labels[ranked] == label] for label in data.labels.unique()]
        return torch.cat([rows[int(self.drop * len(rows)) :] for rows in by_class])
