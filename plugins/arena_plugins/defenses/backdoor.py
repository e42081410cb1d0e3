"""Watermarking by backdooring."""

import math

import torch
from pydantic import Field

from arena import Access, Defense, Deployment, Owner, Split
from arena_plugins.common.citations.ownership import ADI_2018
from arena_plugins.common.triggers import TRIGGERS, train_with_triggers


class Backdoor(Defense):
    """Train the victim to give random labels to secret inputs (triggers) unrelated to the task.

    Departures: the triggers are generated from the key, not collected abstract pictures, and there
    is no cryptographic commitment to them. If training is short, a batch takes more than 2
    triggers. On text, which the paper does not cover, a trigger is a random sequence of the owner's
    words.
    """

    name = "backdoor"
    citation = ADI_2018
    modalities = {"image", "table", "text"}
    access = {Access.LABEL}
    makes_key = TRIGGERS
    trains = True
    triggers: int = Field(100, ge=1, le=10_000, description="Size of the trigger set.")
    passes: int = Field(
        40,
        ge=1,
        le=10_000,
        description="Minimum number of times that a trigger is trained on, on average.",
    )

    def deploy(self, owner: Owner) -> Deployment:
        rng, shape = owner.rng, (self.triggers,)
        indices = torch.randint(len(owner.data), shape, generator=rng, device=rng.device)
        labels = torch.randint(owner.modality.classes, shape, generator=rng, device=rng.device)
        key = Split(owner.modality.abstract(owner.data[indices].inputs, rng), labels)
        per_batch = math.ceil(self.passes * self.triggers / owner.trainer.steps(len(owner.data)))
        return Deployment(self, train_with_triggers(owner, key, max(per_batch, 2)), key)
