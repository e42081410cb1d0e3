"""Evasion by fine-tuning on true labels."""

import torch
from pydantic import Field

from arena import Evasion, Model, Split, Thief, Transcript
from arena_plugins.common.citations.ownership import ADI_2018
from arena_plugins.evasions._retraining import LearningRateFactor, make_fine_tuning_trainer


class FineTune(Evasion):
    """Train all layers of the copy further, on a few true labels and its own labels for the pool.

    On a task without classes, it trains with the owner's loss on those inputs.

    Departures: the authors fine-tune on the whole training set. A thief lacks its labels, so the
    copy labels the pool. Their learning rate, a tenth of the original, does not remove a watermark,
    so the default is twice the original.
    """

    name = "fine-tune"
    citation = ADI_2018

    labels: int = Field(default=500, ge=2, description="Number of true labels to train on.")
    use_pool: bool = Field(default=True, description="Train on the pool too.")
    epochs: float | None = Field(
        default=None, gt=0, le=1000, description="Fine-tuning epochs. If unset, the recipe's."
    )
    rate: LearningRateFactor = 2

    def true_labels(self) -> int:
        return self.labels

    def evade(self, model: Model, transcript: Transcript, thief: Thief) -> Model:
        data, trainer = thief.labelled, thief.trainer.with_scaled_lr(self.rate)
        if self.epochs is not None:
            trainer = make_fine_tuning_trainer(thief.trainer, self.epochs, self.rate)
        if self.use_pool:
            pool_labels = data.labels.new_zeros(len(thief.pool), *data.labels.shape[1:])
            if thief.modality.classes:
                pool_labels = model.answer(thief.pool).label
            inputs = thief.modality.cat([data.inputs, thief.pool])
            data = Split(inputs, torch.cat([data.labels, pool_labels]))
        return trainer.train(data, model=model)
