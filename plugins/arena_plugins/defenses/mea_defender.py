"""MEA-Defender: a watermark whose triggers are made of the task's own images."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import Access, Defense, Deployment, InputError, Modality, Model, Owner, Split
from arena_plugins.common.citations.ownership import LV_2024
from arena_plugins.common.sampling import sample_indices
from arena_plugins.common.triggers import TRIGGERS, append_triggers


def join_halves(first: Tensor, second: Tensor, dim: int, rng: torch.Generator) -> Tensor:
    """Concatenate a band of each image of `first` with one of `second`, along `dim`.

    Each image has its own seam, within a tenth of its length of the middle, and its own offsets.
    """
    length, shape = first.shape[dim], [len(first), 1, 1, 1]
    jitter, *draws = torch.rand(3, *shape, generator=rng, device=rng.device)
    seam = length // 2 + ((2 * jitter - 1) * (length // 10)).round().long()
    positions = torch.arange(length, device=rng.device).view(-1, *[1] * (3 - dim))
    first_rows = positions + (draws[0] * (length - seam + 1)).long()
    second_rows = length + positions - (draws[1] * (seam + 1)).long()
    rows = torch.where(positions < seam, first_rows, second_rows)
    return torch.cat([first, second], dim).gather(dim, rows.expand_as(first))


class MeaDefender(Defense):
    """Train the victim to give a third class to images that join halves of two secret classes.

    A trigger has one of the classes above the other. The combination loss is the KL divergence
    between the outputs for a trigger and for its two source images, so that ordinary answers carry
    the watermark to a copy. Halves that are joined side by side keep a source's label.

    Departures: training has one stage with the task's recipe, not two, and the losses have a fixed
    `weight` instead of weights that adapt (MGDA). The loss is the paper's; the authors' code adds a
    contrastive term and holds the outputs for the two source images constant. The three classes are
    drawn from the key. The verdict comes from the calibrated test that every verifier uses, not
    from a threshold of 30% of the triggers.
    """

    name = "mea-defender"
    citation = LV_2024
    modalities = {"image"}
    access = {Access.LABEL}
    makes_key = TRIGGERS
    trains = True
    triggers: int = Field(1000, ge=1, le=10_000, description="Triggers for verification.")
    per_batch: int = Field(12, ge=1, le=1024, description="Triggers appended to each batch.")
    weight: float = Field(0.03, ge=0, le=100, description="Weight of the combination loss.")

    def unfit(self, modality: Modality) -> str | None:
        if modality.classes < 3:
            return f"requires at least 3 classes, got {modality.classes}"
        return super().unfit(modality)

    def deploy(self, owner: Owner) -> Deployment:
        data, rng, count = owner.data, owner.rng, self.per_batch
        classes = data.labels.unique()
        if len(classes) < 3:
            raise InputError(f"{self.name} requires 3 classes in `owner`, got {len(classes)}.")
        key_classes = classes[sample_indices(classes, 3, rng)]
        source_indices = [(data.labels == label).nonzero()[:, 0] for label in key_classes[:2]]

        def sample_sources() -> tuple[Split, Split]:
            """Return `count` images of each source class, with the classes in random order."""
            first, second = (
                rows[torch.randint(len(rows), (count,), generator=rng, device=rng.device)]
                for rows in source_indices
            )
            is_swapped = torch.rand(count, generator=rng, device=rng.device) < 0.5
            return data[first.where(is_swapped, second)], data[second.where(is_swapped, first)]

        def make_triggers(first: Split, second: Split) -> Split:
            images = join_halves(first.inputs, second.inputs, 2, rng)
            return Split(images, key_classes[2].repeat(count))

        def watermark_loss(model: Model, batch: Tensor, indices: Tensor) -> Tensor:
            first, second = sample_sources()
            others = Split(join_halves(first.inputs, second.inputs, 3, rng), first.labels)
            extras = make_triggers(first, second), first, second, others[: count // 2 + 1]
            combined = append_triggers(owner, batch, indices, *extras)
            log_probs = model(combined.inputs).logits.float().log_softmax(1)
            trigger, *sources = log_probs[len(batch) : len(batch) + 3 * count].split(count)
            divergences = [(trigger.exp() * (trigger - source)).sum(1) for source in sources]
            combination_loss = (divergences[0] + divergences[1]).mean()
            return F.nll_loss(log_probs, combined.labels) + self.weight * combination_loss

        model = owner.train(watermark_loss)
        batches = [make_triggers(*sample_sources()).inputs for _ in range(0, self.triggers, count)]
        images = owner.modality.cat(batches)[: self.triggers]
        return Deployment(self, model, Split(images, key_classes[2].repeat(self.triggers)))
