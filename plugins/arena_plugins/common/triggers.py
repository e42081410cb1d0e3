"""Trigger sets: their key kind, training a model on them, and scoring a suspect on them."""

import torch
from torch.nn import functional as F

from arena import Inputs, Judge, Model, Owner, Split, Suspect
from arena_plugins.common.sampling import sample_rows

TRIGGERS = "triggers"
"""The key kind whose value is a `Split` of trigger inputs and their target labels."""


def append_triggers(owner: Owner, batch: Inputs, indices: torch.Tensor, *extras: Split) -> Split:
    """Return `batch` with its labels, followed by the rows of `extras` without augmentation.

    `batch` holds the augmented inputs of `owner.data[indices]`.
    """
    return Split(
        owner.modality.cat([batch, *(extra.inputs for extra in extras)]),
        torch.cat([owner.data.labels[indices], *(extra.labels for extra in extras)]),
    )


def train_with_triggers(owner: Owner, triggers: Split, per_batch: int) -> Model:
    """Train a victim with `per_batch` rows of `triggers` appended, unaugmented, to every batch."""

    def watermark_loss(model: Model, batch: Inputs, indices: torch.Tensor) -> torch.Tensor:
        trigger_batch = sample_rows(triggers, per_batch, owner.rng)
        combined = append_triggers(owner, batch, indices, trigger_batch)
        # Not `modality.loss`, whose regularisation may prevent memorising the triggers.
        return F.cross_entropy(model(combined.inputs).logits, combined.labels)

    return owner.train(watermark_loss)


def make_trigger_judge(triggers: Split) -> Judge[Suspect]:
    """Return a judge whose score is the suspect's accuracy on `triggers`."""
    return lambda suspect: float(
        (suspect.query(triggers.inputs).label == triggers.labels).double().mean()
    )
