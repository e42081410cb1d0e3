"""The training loop for victims, null models and stolen models."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.backbone import Backbone
from arena.contracts.data import Inputs, Modality, Split, select_rows
from arena.contracts.lazy_tensor import materialize_inputs
from arena.contracts.metrics import TrainingCurve, log_training_curve
from arena.contracts.model import Model, Output
from arena.contracts.recipe import Recipe
from arena.training.distillation import imitation_loss
from arena.training.optimizers import (
    get_lr_factor,
    make_optimizers,
    randomize_recipe,
    scale_learning_rates,
)
from arena.training.precision import is_bf16_enabled
from arena.training.seeding import seed_global_generators

MAX_CURVE_POINTS = 200
Objective: TypeAlias = Callable[[Model, Inputs, Tensor], Tensor]
"""`objective(model, batch, indices)` is the loss on `batch`, the augmented `inputs[indices]`."""


@dataclass(frozen=True)
class Trainer:
    """A backbone, a recipe and a seed. Equal trainers produce identical models."""

    modality: Modality
    backbone: Backbone | None
    recipe: Recipe
    seed: int
    device: torch.device

    def but(self, *, seed: int | None = None, **recipe: Any) -> "Trainer":
        """Return a copy with `seed`, if given, and with the `recipe` fields overridden."""
        seed = self.seed if seed is None else seed
        return dataclasses.replace(self, seed=seed, recipe=self.recipe.but(**recipe))

    def with_step_count(self, step_count: int) -> "Trainer":
        """Return a copy that takes `step_count` steps on any number of inputs."""
        # With a negligible `epochs`, `min_steps` alone determines the step count.
        return self.but(epochs=1e-9, min_steps=step_count)

    def with_scaled_lr(self, factor: float) -> "Trainer":
        """Return a copy with `factor` times the learning rate of every optimizer."""
        return dataclasses.replace(self, recipe=scale_learning_rates(self.recipe, factor))

    def varied(self, seed: int) -> "Trainer":
        """Return a copy with `seed`, and an optimizer, schedule and rates sampled from `seed`."""
        return dataclasses.replace(self, seed=seed, recipe=randomize_recipe(self.recipe, seed))

    def build(self, inputs: Inputs) -> Model:
        """Return the initial model that `fit` would train on `inputs`."""
        if self.backbone is None:
            raise TypeError(
                "Cannot build a model with backbone=None: a component that trains must declare "
                "`trains = True`."
            )
        seed_global_generators(self.seed, self.device)
        # Initialise on the CPU so that a seed gives the same weights on every device.
        with torch.device("cpu"):
            model = self.backbone.build(self.modality, inputs)
        _convert_to_channels_last(model.to(self.device))
        return model

    def steps(self, n: int) -> int:
        """Return the number of optimizer steps that `fit` takes on `n` inputs."""
        steps_per_epoch = max(n // self.recipe.batch_size, 1)
        return max(math.ceil(self.recipe.epochs * steps_per_epoch), self.recipe.min_steps)

    def fit(
        self,
        inputs: Inputs,
        objective: Objective,
        *,
        model: Model | None = None,
        extra: Sequence[Tensor] = (),
    ) -> Model:
        """Minimise `objective` on `inputs` and return the model in eval mode.

        Trains `model` in place, or a new model if it is `None`, together with the `extra` tensors.
        The loop never synchronises with the device.
        """
        recipe, step_count = self.recipe, self.steps(len(inputs))
        model = self.build(inputs) if model is None else model
        model.prepare_training(inputs)
        schedulers = [
            LambdaLR(optimizer, lambda step: get_lr_factor(recipe.schedule, step, step_count))
            for optimizer in make_optimizers(model, extra, recipe)
        ]
        rng = torch.Generator(self.device).manual_seed(self.seed)
        is_bf16 = is_bf16_enabled(recipe, self.device)
        # In older torch versions, a weight that was cached under `no_grad` receives no gradient.
        autocast = torch.autocast(self.device.type, torch.bfloat16, is_bf16, cache_enabled=False)
        losses = torch.zeros(step_count, device=self.device)
        batch_indices = self._generate_batch_indices(len(inputs), rng)
        model.train()
        with torch.enable_grad():
            for step, indices in enumerate(islice(batch_indices, step_count)):
                batch = materialize_inputs(select_rows(inputs, indices))
                if recipe.augment:
                    batch = self.modality.augment(batch, rng)
                with autocast:
                    loss = objective(model, batch, indices)
                loss.backward()
                for scheduler in schedulers:
                    scheduler.optimizer.step()
                    scheduler.optimizer.zero_grad()
                    scheduler.step()
                losses[step] = loss.detach()
        if not (total_loss := losses.sum()).isfinite():
            raise FloatingPointError(
                f"The training loss became NaN or infinite: its sum over {step_count} steps "
                f"is {float(total_loss)}."
            )
        log_training_curve(_summarize_losses(losses.cpu()))
        return model.eval()

    def _generate_batch_indices(self, row_count: int, rng: torch.Generator) -> Iterator[Tensor]:
        """Yield shuffled index batches indefinitely, dropping each epoch's incomplete batch."""
        batch_size = min(row_count, self.recipe.batch_size)
        while True:
            permutation = torch.randperm(row_count, generator=rng, device=self.device)
            if row_count == 1:
                # Batch normalisation requires at least two rows.
                yield permutation.repeat(2)
            else:
                yield from permutation[: row_count - row_count % batch_size].view(-1, batch_size)

    def train(self, data: Split, *, model: Model | None = None) -> Model:
        """Train on the ground-truth labels of `data` with the backbone's loss."""

        def supervised_loss(model: Model, batch: Inputs, indices: Tensor) -> Tensor:
            if self.backbone is None:
                return self.modality.loss(model, batch, data.labels[indices])
            return self.backbone.compute_loss(self.modality, model, batch, data.labels[indices])

        return self.fit(data.inputs, supervised_loss, model=model)

    def build_projection(self, model: Model, inputs: Inputs, answer: Answer) -> nn.Module:
        """Return a linear map from the embedding of `model` to that of `answer`.

        It is the identity if their widths are equal, or if `answer` has no embedding.
        """
        if Access.EMBEDDING not in answer.fields:
            return nn.Identity()
        widths = model.predict(inputs[:1]).embedding.shape[1], answer.embedding.shape[1]
        return nn.Identity() if widths[0] == widths[1] else nn.Linear(*widths, device=self.device)

    def imitate(
        self, inputs: Inputs, answer: Answer, *, model: Model | None = None, **weights: float
    ) -> Model:
        """Train on a service's `answer` to `inputs`. `weights` are passed to `imitation_loss`.

        If the embedding widths differ, a linear projection is trained with the model and then
        discarded (FitNets).
        """
        model = self.build(inputs) if model is None else model
        projection = self.build_projection(model, inputs, answer)

        def distillation_loss(model: Model, batch: Inputs, indices: Tensor) -> Tensor:
            embedding, logits = model(batch)
            return imitation_loss(Output(projection(embedding), logits), answer[indices], **weights)

        return self.fit(inputs, distillation_loss, model=model, extra=list(projection.parameters()))


def _summarize_losses(losses: Tensor) -> TrainingCurve:
    """Return the means of at most `MAX_CURVE_POINTS` consecutive ranges of `losses`."""
    step_count = len(losses)
    starts = np.arange(0, step_count, math.ceil(step_count / MAX_CURVE_POINTS))
    ends = np.append(starts[1:], step_count)
    means = np.add.reduceat(losses.numpy(), starts) / (ends - starts)
    return TrainingCurve(ends.tolist(), means.tolist())


def _convert_to_channels_last(module: nn.Module) -> None:
    """Convert the convolutions in `module`, except in a model that does not support the layout.

    A layout must not change after the optimizer is built: fused CUDA kernels require that a weight,
    its gradient and its optimizer state have equal strides.
    """
    if isinstance(module, Model) and not module.supports_channels_last:
        return
    if isinstance(module, nn.Conv2d):
        module.weight.data = module.weight.data.to(memory_format=torch.channels_last)
    for child in module.children():
        _convert_to_channels_last(child)
