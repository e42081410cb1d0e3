"""Evasion by magnitude pruning."""

from contextlib import ExitStack

import torch
from pydantic import Field

from arena import Evasion, Model, Thief, Transcript
from arena_plugins.common.citations.learning import HAN_2015
from arena_plugins.evasions._retraining import (
    LearningRateFactor,
    make_fine_tuning_trainer,
    select_target_fields,
)


class Prune(Evasion):
    """Set the smallest weights in each layer of the copy to zero, then retrain the others.

    Departures: there is one round of pruning, with the same fraction in every layer. Retraining
    imitates the unpruned copy on the thief's queries, so it needs no true labels.
    """

    name = "prune"
    citation = HAN_2015

    amount: float = Field(default=0.5, gt=0, lt=1, description="Fraction of weights set to 0.")
    epochs: float = Field(default=2, ge=0, le=1000, description="Retraining epochs.")
    rate: LearningRateFactor = 0.3

    def evade(self, model: Model, transcript: Transcript, thief: Thief) -> Model:
        targets = select_target_fields(model.answer(transcript.inputs))
        with ExitStack() as hooks:
            for weight in (parameter for parameter in model.parameters() if parameter.ndim > 1):
                ranks = weight.detach().abs().flatten().argsort().argsort().view(weight.shape)
                keep_mask = ranks >= int(self.amount * weight.numel())
                with torch.no_grad():
                    weight.mul_(keep_mask)
                if weight.requires_grad:
                    hooks.enter_context(weight.register_hook(keep_mask.mul))
            if self.epochs:
                trainer = make_fine_tuning_trainer(thief.trainer, self.epochs, self.rate)
                trainer.imitate(transcript.inputs, targets, model=model)
        return model
