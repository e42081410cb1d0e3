"""Margin-based watermarking."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import Access, Defense, Deployment, Model, Owner, Split
from arena_plugins.common.adversarial import apply_sign_step
from arena_plugins.common.citations.ownership import KIM_2023
from arena_plugins.common.sampling import sample_indices, sample_rows
from arena_plugins.common.triggers import TRIGGERS, append_triggers


class Margin(Defense):
    """Train the victim to mislabel a few secret images (triggers), even after small changes.

    Each step moves some triggers towards the decision boundary by signed gradient steps, and trains
    on the results. A copy that approximates the boundary should then label the triggers alike.

    Departures: the victim uses the task's training recipe, not 200 epochs. The weight of the
    triggers' loss is therefore 1, because at the paper's 0.1 the victim does not learn them. The
    small changes are computed with the model in eval mode. At most half of the owner's images are
    triggers.
    """

    name = "margin"
    citation = KIM_2023
    modalities = {"image"}
    needs_input_gradients = True
    access = {Access.LABEL}
    makes_key = TRIGGERS
    trains = True
    triggers: int = Field(100, ge=1, le=10_000, description="Size of the trigger set.")
    per_batch: int = Field(25, ge=1, le=1024, description="Triggers appended to each batch.")
    steps: int = Field(5, ge=0, le=1000, description="Signed gradient steps on each trigger.")
    step_size: float = Field(1 / 255, gt=0, le=1, description="Size of a step, in pixel range.")
    weight: float = Field(1.0, gt=0, le=100, description="Weight of the loss on the triggers.")

    def deploy(self, owner: Owner) -> Deployment:
        data, rng, class_count = owner.data, owner.rng, owner.modality.classes
        rows = sample_indices(data, min(self.triggers, (len(data) + 1) // 2), rng)
        offsets = torch.randint(1, class_count, rows.shape, generator=rng, device=rng.device)
        key = Split(data.inputs[rows], (data.labels[rows] + offsets) % class_count)
        is_clean = torch.ones_like(data.labels).index_fill(0, rows, 0)

        def watermark_loss(model: Model, batch: Tensor, indices: Tensor) -> Tensor:
            triggers = self.reduce_margins(model.eval(), sample_rows(key, self.per_batch, rng))
            combined = append_triggers(owner, batch, indices, triggers)
            logits = model.train()(combined.inputs).logits
            losses = F.cross_entropy(logits, combined.labels, reduction="none")
            task_loss = (losses[: len(batch)] * is_clean[indices]).mean()
            return task_loss + self.weight * losses[len(batch) :].mean()

        return Deployment(self, owner.train(watermark_loss), key)

    def reduce_margins(self, model: Model, triggers: Split) -> Split:
        """Return `triggers` after `steps` signed steps that raise the loss of `model`."""
        images = triggers.inputs
        for _ in range(self.steps):
            images = apply_sign_step(
                lambda x: F.cross_entropy(model(x).logits, triggers.labels), images, self.step_size
            )
        return Split(images, triggers.labels)
