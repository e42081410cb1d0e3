"""Adversarial perturbations of images: signed gradient steps and universal perturbations."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from arena import Model, Split
from arena_plugins.common.sampling import sample_rows

LINF_BOUNDS = [1.5**power / 255 for power in range(1, 14)]
"""The L∞ bounds to try for a universal perturbation, in increasing order."""

MAX_CROSS_ENTROPY = 9.0
"""The cap on each image's loss, so that misclassified images do not dominate the gradient."""


def compute_input_gradient(objective: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Return the gradient of `objective(inputs).sum()`, without modifying any weight's `grad`."""
    with torch.enable_grad():
        inputs = inputs.detach().requires_grad_()
        return torch.autograd.grad(objective(inputs).sum(), inputs)[0]


def apply_sign_step(
    objective: Callable[[Tensor], Tensor], images: Tensor, step_size: Tensor | float
) -> Tensor:
    """Return `images` after one signed ascent step on `objective`, clamped to [0, 1].

    This is the fast gradient sign method (Goodfellow, Shlens and Szegedy, ICLR 2015).
    """
    return (images + step_size * compute_input_gradient(objective, images).sign()).clamp(0, 1)


def compute_universal_perturbation(
    model: Model, data: Split, fooling_rate: float, steps_per_bound: int, rng: torch.Generator
) -> Tensor:
    """Return one perturbation that makes `model` misclassify most images of `data`.

    It is optimised by signed gradient steps on a capped loss (Shafahi et al., AAAI 2020). Its L∞
    bound increases until it changes `fooling_rate` times as many labels as predicting the most
    frequent label would.
    """

    def capped_loss(batch: Split, perturbation: Tensor) -> Tensor:
        logits = model((batch.inputs + perturbation).clamp(0, 1)).logits
        return F.cross_entropy(logits, batch.labels, reduction="none").clamp_max(MAX_CROSS_ENTROPY)

    validation_images = sample_rows(data, 256, rng).inputs
    clean_labels = model.answer(validation_images).label
    target_rate = fooling_rate * (1 - clean_labels.bincount().max() / len(clean_labels))
    perturbation = torch.zeros_like(validation_images[0])
    momentum = torch.zeros_like(perturbation)
    for bound in LINF_BOUNDS:
        for step in range(steps_per_bound):
            momentum = 0.8 * momentum + compute_input_gradient(
                partial(capped_loss, sample_rows(data, 64, rng)), perturbation
            )
            perturbation += bound / 3 * (1 - step / steps_per_bound) * momentum.sign()
            perturbation.clamp_(-bound, bound)
        perturbed_labels = model.answer((validation_images + perturbation).clamp(0, 1)).label
        if (perturbed_labels != clean_labels).float().mean() >= target_rate:
            break
    return perturbation


def compute_pgd_examples(
    model: Model, images: Tensor, labels: Tensor, epsilon: float, steps: int, rng: torch.Generator
) -> Tensor:
    """Return images within L∞ distance `epsilon` of `images` that raise the loss of `model`."""
    noise = torch.rand(images.shape, generator=rng, device=rng.device) * 2 - 1
    examples = (images + epsilon * noise).clamp(0, 1)
    for _ in range(steps):
        examples = apply_sign_step(
            lambda x: F.cross_entropy(model(x).logits, labels), examples, 2.5 * epsilon / steps
        ).clamp(images - epsilon, images + epsilon)
    return examples
