"""Entangled watermark embedding."""

import itertools

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from arena import Access, Defense, Deployment, Inputs, Modality, Model, Owner, Split
from arena_plugins.common.adversarial import apply_sign_step
from arena_plugins.common.citations.ownership import JIA_2021
from arena_plugins.common.sampling import sample_indices, sample_rows
from arena_plugins.common.triggers import TRIGGERS, append_triggers
from arena_plugins.defenses._entanglement import MAX_TEMPERATURE, MIN_TEMPERATURE, EntanglementLoss
from arena_plugins.modalities.texts import Texts

MAX_ASCENT_STEPS = 50
"""The limit, over all rounds, on steps that move triggers out of the target class."""

MARGIN_STEPS = 5
"""The number of further such steps after the last round."""

SECRET_WORD_COUNT = 12
"""The length of a generated text trigger, and the number of words that it is sampled from."""


def capture_activations(
    model: Model, inputs: Inputs, layer_count: int
) -> tuple[list[Tensor], Tensor]:
    """Return the inputs of the last `layer_count` linear or convolutional layers, and the logits.

    For a model with no hidden layer, the logits are the only activations. A text model's
    layers may run on tokens or on cached rows, so its activations are its embedding and logits.
    """
    if isinstance(inputs, Texts):
        embedding, logits = model(inputs)
        return [output for output in (embedding, logits) if output.shape[1]][-layer_count:], logits
    activations: list[Tensor] = []
    hooks = [
        layer.register_forward_pre_hook(lambda _, arguments: activations.append(arguments[0]))
        for layer in model.modules()
        if isinstance(layer, nn.Linear | nn.Conv2d)
    ]
    try:
        logits = model(inputs).logits
    finally:
        for hook in hooks:
            hook.remove()
    # The first layer's input is the image, which training cannot entangle.
    hidden_activations = activations[1:][-layer_count:]
    if not hidden_activations:
        return [logits], logits
    return hidden_activations, logits


class Ewe(Defense):
    """Train secret inputs (triggers) to share a class's features, so that a copy learns them too.

    Out-of-distribution triggers are labelled as a similar target class. They are first optimised
    to match that class's activations in the clean model without being classified as that class.
    After a warm-up on the task alone, training also maximises the soft nearest neighbour loss
    between the triggers and the class, at several layers and at learned temperatures.

    Departures: the triggers are generated patterns unless `source` names a dataset; the variant
    that adds a patch to the task's images is omitted. Their label is the undefended model's second
    choice for them. They are optimised against that fully trained model for 4 rounds, not 10. They
    are added to every batch, because separate batches would skew batch normalisation. The
    temperatures of the loss that mixes their features with the class's start at 0.1 and are learned
    as logarithms. The authors' code starts them at 100, with a far larger loss weight on CIFAR. It
    also has as many triggers as the class has images, and moves them away from the class by its
    logit, not by the cross-entropy. On text, which the paper does not cover, the triggers are
    random sequences of a few secret words, are not optimised, and are mixed with the class at the
    embedding and the logits.
    """

    name = "ewe"
    citation = JIA_2021
    modalities = {"image", "text"}
    needs_input_gradients = True
    access = {Access.LABEL}
    makes_key = TRIGGERS
    trains = True
    source: str | None = Field(None, description="Auxiliary task that supplies the triggers.")
    triggers: int = Field(256, ge=2, le=10_000, description="Size of the trigger set.")
    per_batch: int = Field(
        8, ge=2, le=1024, description="Triggers, and target-class inputs, appended to each batch."
    )
    kappa: float = Field(0.5, ge=0, le=1000, description="Weight of the entanglement loss.")
    temperature: float = Field(
        0.1,
        ge=MIN_TEMPERATURE,
        le=MAX_TEMPERATURE,
        description="Initial temperature of each layer.",
    )
    layers: int = Field(3, ge=1, le=64, description="Layers entangled, counted from the last.")
    rounds: int = Field(4, ge=0, le=1000, description="Rounds of trigger optimisation.")
    step: float = Field(0.01, gt=0, le=1, description="Step size per trigger pixel.")
    warmup: float = Field(0.5, ge=0, lt=1, description="Fraction of steps without triggers.")

    def auxiliary_task(self, modality: Modality) -> str | None:
        return self.source

    def deploy(self, owner: Owner) -> Deployment:
        data, key = owner.data, self.make_key(owner)
        target_data = data[data.labels == key.labels[0]]
        entanglement_loss = EntanglementLoss(self.temperature)
        step_counter = itertools.count()
        warmup_steps = int(self.warmup * owner.trainer.steps(len(data)))

        def watermark_loss(model: Model, batch: Inputs, indices: Tensor) -> Tensor:
            if next(step_counter) < warmup_steps:
                return owner.modality.loss(model, batch, data.labels[indices])
            trigger_batch = sample_rows(key, self.per_batch, owner.rng)
            target_batch = sample_rows(target_data, self.per_batch, owner.rng)
            combined = append_triggers(owner, batch, indices, trigger_batch, target_batch)
            activations, logits = capture_activations(model, combined.inputs, self.layers)
            appended_count = len(trigger_batch) + len(target_batch)
            is_trigger = torch.arange(appended_count, device=indices.device) < len(trigger_batch)
            appended_activations = [activation[len(batch) :] for activation in activations]
            entanglement = entanglement_loss(appended_activations, is_trigger)
            return F.cross_entropy(logits, combined.labels) - self.kappa * entanglement

        return Deployment(self, owner.train(watermark_loss), key)

    def make_key(self, owner: Owner) -> Split:
        """Return the optimised triggers, all labelled as the target class."""
        data, clean_model = owner.data, owner.victim
        inputs = self.make_initial_triggers(owner)
        # The second most probable class is similar to the triggers, but is not the class that an
        # independently trained model would predict.
        classes = data.labels.unique()
        mean_probs = clean_model.answer(inputs).probs.mean(0)[classes]
        target_class = classes[mean_probs.topk(min(2, len(classes))).indices[-1]]
        target_batch = sample_rows(data[data.labels == target_class], 64, owner.rng)
        if self.rounds and not isinstance(inputs, Texts):
            chance_rate = 1 / owner.modality.classes
            optimized_chunks = [
                self.optimize_triggers(clean_model, chunk, target_batch, chance_rate)
                for chunk in inputs.split(clean_model.chunk)
            ]
            inputs = torch.cat(optimized_chunks)
        return Split(inputs, target_class.repeat(len(inputs)))

    def make_initial_triggers(self, owner: Owner) -> Inputs:
        """Return similar out-of-distribution inputs, from `owner.auxiliary` if it is set."""
        rng, pool = owner.rng, owner.auxiliary
        if pool is None and isinstance(owner.data.inputs, Texts):
            unrelated = owner.modality.abstract(owner.data.inputs, rng).strings
            words = " ".join(unrelated).split()[:SECRET_WORD_COUNT]
            return owner.modality.abstract(
                Texts([" ".join(words)] * self.triggers, rng.device), rng
            )
        if pool is None:
            templates = owner.data.inputs[:1].expand(self.triggers, -1, -1, -1)
            return owner.modality.abstract(templates, rng)
        # The auxiliary task has no labels, so one image's nearest neighbours approximate a class.
        pool = pool[sample_indices(pool, 10 * self.triggers, rng)]
        features = owner.victim.predict(pool).logits
        nearest_indices = F.cosine_similarity(features, features[:1]).argsort(descending=True)
        return pool[nearest_indices[: self.triggers]]

    def optimize_triggers(
        self, clean_model: Model, images: Tensor, target_batch: Split, max_target_rate: float
    ) -> Tensor:
        """Return `images` entangled with `target_batch` but not classified as its class.

        Each round ascends the target class's cross-entropy until `clean_model` predicts that class
        for a fraction of at most `max_target_rate`, then takes one ascent step on the entanglement.
        """
        row_count = len(images) + len(target_batch)
        is_trigger = torch.arange(row_count, device=images.device) < len(images)
        activation_loss, target_class = EntanglementLoss(), target_batch.labels[0]

        def entanglement_loss(images: Tensor) -> Tensor:
            inputs = torch.cat([images, target_batch.inputs])
            activations, _ = capture_activations(clean_model, inputs, self.layers)
            return activation_loss(activations, is_trigger)

        def target_class_loss(images: Tensor) -> Tensor:
            return F.cross_entropy(clean_model(images).logits, target_class.repeat(len(images)))

        def compute_target_rate(images: Tensor) -> Tensor:
            return (clean_model.answer(images).label == target_class).float().mean()

        remaining_steps = MAX_ASCENT_STEPS
        for _ in range(self.rounds):
            while remaining_steps > 0 and compute_target_rate(images) > max_target_rate:
                images = apply_sign_step(target_class_loss, images, self.step)
                remaining_steps -= 1
            images = apply_sign_step(entanglement_loss, images, self.step)
        # Without a margin, many independently trained models would predict the target class.
        for _ in range(MARGIN_STEPS):
            images = apply_sign_step(target_class_loss, images, self.step)
        return images
