"""Jacobian-based dataset augmentation: model extraction from a few seed inputs."""

import math

import torch
from pydantic import Field
from torch import Tensor

from arena import Access, Model, Oracle, Thief, collect_batches, map_rows
from arena_plugins.attacks._pool_attack import ImitationAttack
from arena_plugins.attacks._query_selection import ActiveQuerySession, Effort
from arena_plugins.common.citations.attacks import PAPERNOT_2017
from arena_plugins.common.sampling import sample_indices
from arena_plugins.modalities.images import from_pixels, to_pixels


def compute_jacobian_signs(model: Model, inputs: Tensor, labels: Tensor) -> Tensor:
    """Return the sign of the gradient of each label's probability with respect to its input."""
    with torch.enable_grad():
        inputs = inputs.clone().requires_grad_()
        logits, label_indices = model(inputs).logits, labels[:, None]
        # The log-odds increase with the probability, and their gradient does not underflow.
        label_logits = logits.gather(1, label_indices)[:, 0]
        log_odds = label_logits - logits.scatter(1, label_indices, -torch.inf).logsumexp(1)
        return torch.autograd.grad(log_odds.sum(), inputs)[0].sign()


def compute_neighbours(model: Model, images: Tensor, labels: Tensor, step: float) -> Tensor:
    """Return the uint8 pixels of `images` after one `step` along the sign of the Jacobian."""
    batches = zip(images.split(model.chunk), labels.split(model.chunk), strict=True)
    neighbours = (
        to_pixels((batch + step * compute_jacobian_signs(model, batch, batch_labels)).clamp(0, 1))
        for batch, batch_labels in batches
    )
    return collect_batches(neighbours, len(images))


class Jbda(ImitationAttack):
    """Start from a few real images, and query versions that are shifted along the copy's gradient.

    Each round adds a neighbour of every queried input, which doubles the set. The step is
    towards the decision boundary at first, as in the authors' tutorial, and changes sign every
    `period` rounds. A round that would exceed the budget augments a random subset.

    Departures: each round continues to train the thief's model instead of retraining it. New images
    are rounded to 8 bits, as image files are. `step` is 0.03, not the paper's 0.1, which gave worse
    copies on CIFAR-10. The authors train without data augmentation, which is `augment=false`.
    """

    name = "jbda"
    citation = PAPERNOT_2017
    modalities = {"image"}
    needs_input_gradients = True
    access = {Access.LABEL}
    seeds: int = Field(150, ge=1, description="Number of real inputs, capped at half the budget.")
    step: float = Field(0.03, ge=0.004, le=1, description="The paper's λ: the step size per pixel.")
    period: int = Field(3, ge=1, description="The paper's τ: rounds between changes of sign.")
    effort: Effort = 0.5

    def steal(self, oracle: Oracle, thief: Thief) -> Model:
        seed_count = min(self.seeds, math.ceil(oracle.budget / 2), len(thief.pool))
        round_count = math.ceil(math.log2(oracle.budget / seed_count))
        session = ActiveQuerySession(
            oracle, self.get_trainer(thief), oracle.budget, round_count, self.effort
        )
        session.query_oracle(thief.draw(seed_count))
        for round_index in range(round_count):
            labels = session.answer.label
            indices = sample_indices(labels, oracle.remaining, thief.rng)
            parents = session.inputs[indices]
            step = -self.step * (-1) ** (round_index // self.period)
            pixels = compute_neighbours(session.update_surrogate(), parents, labels[indices], step)
            session.query_oracle(map_rows(from_pixels, pixels))
        return session.train_stolen_model()
