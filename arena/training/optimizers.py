"""A recipe's optimizer and learning-rate schedule, and random variations of a recipe."""

import functools
import math
import random
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from arena.contracts.recipe import Recipe
from arena.training.muon import Muon
from arena.training.precision import is_bf16_enabled

MUON_LR_FACTOR = 10
"""The ratio of an unset `Recipe.muon_lr` to `Recipe.lr`."""


def make_optimizers(model: nn.Module, extra: Iterable[Tensor], recipe: Recipe) -> list[Optimizer]:
    """Return the optimizers of `recipe` at their peak learning rates.

    Each tensor of `model` and `extra` that requires a gradient is in one of them, once.
    """
    tensors = dict.fromkeys([*model.parameters(), *extra])
    parameters = [tensor for tensor in tensors if tensor.requires_grad]
    filters = _find_muon_filters(model) if recipe.optimizer == "muon" else {}
    if not filters:
        return [_make_fused_optimizer(parameters, recipe)]
    lr = MUON_LR_FACTOR * recipe.lr if recipe.muon_lr is None else recipe.muon_lr
    dtype = torch.bfloat16 if is_bf16_enabled(recipe, parameters[0].device) else torch.float32
    muon = Muon(filters, lr, dtype)
    others = [tensor for tensor in parameters if tensor not in filters]
    return [muon, _make_fused_optimizer(others, recipe)] if others else [muon]


def _find_muon_filters(model: nn.Module) -> dict[Tensor, None]:
    """Return the trainable convolution weights of `model`, as an ordered set.

    It omits a weight that is all zero, which would stay zero because Muon preserves the norm.
    """
    return dict.fromkeys(
        weight
        for layer in model.modules()
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d)
        for name, weight in layer.named_parameters(recurse=False)
        if name == "weight" and weight.requires_grad and weight.any()
    )


def _make_fused_optimizer(parameters: list[Tensor], recipe: Recipe) -> Optimizer:
    if recipe.optimizer in ("adamw", "muon"):
        return AdamW(parameters, recipe.lr, weight_decay=recipe.weight_decay, fused=True)
    l2_penalty = recipe.weight_decay / 100
    if recipe.optimizer == "adam":
        return Adam(parameters, recipe.lr, weight_decay=l2_penalty, fused=True)
    lr = recipe.lr if recipe.sgd_lr is None else recipe.sgd_lr
    optimizer = SGD(
        parameters, lr, momentum=0.9, nesterov=True, weight_decay=l2_penalty, fused=True
    )
    # Fused SGD allocates momentum buffers only if none exists yet, so it would fail on a
    # parameter that receives its first gradient after the first step.
    for parameter in parameters:
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def get_lr_factor(schedule: str, step: int, step_count: int) -> float:
    """Return the fraction of the peak learning rate at `step` of `step_count`.

    Every `schedule` except "constant" is a linear warmup followed by a decay to zero.
    """
    if schedule == "constant":
        return 1.0
    progress = (step + 0.5) / step_count
    warmup_fraction = 0.25 if schedule == "one-cycle" else 0.05
    if progress < warmup_fraction:
        return progress / warmup_fraction
    decay_progress = (progress - warmup_fraction) / (1 - warmup_fraction)
    if schedule == "cosine":
        return (1 + math.cos(math.pi * decay_progress)) / 2
    return 1 - decay_progress


def scale_learning_rates(recipe: Recipe, factor: float) -> Recipe:
    """Return `recipe` with `factor` times the learning rate of every optimizer."""
    rates = {"lr": recipe.lr, "sgd_lr": recipe.sgd_lr, "muon_lr": recipe.muon_lr}
    return recipe.but(**{name: lr * factor for name, lr in rates.items() if lr is not None})


def randomize_recipe(recipe: Recipe, seed: int) -> Recipe:
    """Return `recipe` with its optimizer, schedule, learning rates and decay sampled from `seed`.

    The result simulates an independent party's hyperparameters, with comparable accuracy. A
    Muon recipe keeps Muon, because its step count is too small for the other optimizers.
    """
    rng = random.Random(seed)
    lr_scale = 2 ** rng.uniform(-0.5, 0.5)
    optimizer = rng.choice(["adamw", "adam", "sgd"] if recipe.sgd_lr else ["adamw", "adam"])
    return scale_learning_rates(recipe, lr_scale).but(
        optimizer="muon" if recipe.optimizer == "muon" else optimizer,
        schedule=rng.choice(["one-cycle", "cosine", "linear"]),
        weight_decay=recipe.weight_decay * 2 ** rng.uniform(-1, 1),
    )


@functools.cache
def warm_up_optimizers() -> None:
    """Trigger the first optimizer's import of torch's compiler, so that no job is timed with it."""
    torch.optim.SGD([torch.zeros(1, device="cpu")])
