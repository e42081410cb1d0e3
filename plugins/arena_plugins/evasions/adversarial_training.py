"""Evasion by adversarial fine-tuning."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import Access, Evasion, Model, Thief, Transcript
from arena_plugins.common.adversarial import compute_pgd_examples
from arena_plugins.common.citations.learning import MADRY_2018
from arena_plugins.evasions._retraining import LearningRateFactor, make_fine_tuning_trainer


class AdversarialTraining(Evasion):
    """Fine-tune the copy on adversarial examples, to move the boundary that fingerprints test.

    Departures: the copy is fine-tuned, not trained from scratch, on its own labels for the thief's
    pool. Each batch includes the unchanged images too. An example changes each pixel by at most
    2/255 in 3 steps, not 8/255 in 7, which costs less accuracy and time.
    """

    name = "adversarial-training"
    citation = MADRY_2018
    modalities = {"image"}
    needs_input_gradients = True
    access = {Access.LABEL}

    epsilon: float = Field(default=0.008, gt=0, le=1, description="L∞ bound on the perturbation.")
    steps: int = Field(default=3, ge=1, le=1000, description="Projected gradient steps.")
    epochs: float = Field(default=2, gt=0, le=1000, description="Fine-tuning epochs.")
    rate: LearningRateFactor = 0.3

    def evade(self, model: Model, transcript: Transcript, thief: Thief) -> Model:
        labels = model.answer(thief.pool).label

        def adversarial_loss(model: Model, batch: Tensor, indices: Tensor) -> Tensor:
            examples = compute_pgd_examples(
                model.eval(), batch, labels[indices], self.epsilon, self.steps, thief.rng
            )
            logits = model.train()(torch.cat([batch, examples])).logits
            return F.cross_entropy(logits, labels[indices].repeat(2))

        trainer = make_fine_tuning_trainer(thief.trainer, self.epochs, self.rate)
        return trainer.fit(thief.pool, adversarial_loss, model=model)
