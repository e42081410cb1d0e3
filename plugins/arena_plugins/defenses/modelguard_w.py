"""ModelGuard-W: the answer that misleads a thief most, under an L1 bound and with the same label.

The linear program is solved for a whole batch. Given the probability t of the top class, every
other class is capped at t − `LABEL_MARGIN`, and the optimum moves mass from the likeliest of them
to the least likely. Its value is convex in t, which is found by bisection.
"""

import torch
from pydantic import Field
from torch import Tensor

from arena import Access, Answer, Defense, iterate_batches
from arena_plugins.common.citations.defenses import TANG_2024

LABEL_MARGIN = 1e-4
LOG_OFFSET = 1e-6
BISECTION_STEPS = 26
SLOPE_STEP = 1e-9
MAX_BATCH_VALUES = 1 << 16


def fill_in_order(capacities: Tensor, total: Tensor) -> Tensor:
    """Return how much of `total` [n, 1] each column takes, if they fill from first to last."""
    return (total - capacities.cumsum(1) + capacities).clamp_min(0).minimum(capacities)


def solve_for_top_probability(y: Tensor, top: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """Return the optimal answer whose first column is `top` [n, 1], and its objective value.

    The rows of `y` are in descending order. If `top` violates `epsilon`, the value is positive and
    grows with the violation; otherwise it is at most about 0.
    """
    cap = (top - LABEL_MARGIN).expand_as(y[:, 1:])
    capped = y[:, 1:].minimum(cap)
    shortfall = 1 - top - capped.sum(1, keepdim=True)
    removed = (y[:, :1] - top).clamp_min(0) + (y[:, 1:] - capped).sum(1, keepdim=True)
    unconstrained = fill_in_order(cap, 1 - top).flip(1)
    required = (-shortfall).clamp_min(0)
    useful = (capped - unconstrained).clamp_min(0).sum(1, keepdim=True)
    moved = useful.minimum(epsilon / 2 - removed).maximum(required)
    others = capped - fill_in_order(capped, moved)
    others += fill_in_order((cap - capped).flip(1), shortfall + moved).flip(1)
    answer = torch.cat([top, others], 1)
    violation = removed + required - epsilon / 2
    value = (answer * (y + LOG_OFFSET).log()).sum(1, keepdim=True)
    return answer, torch.where(violation > 0, 1 + violation, value)


def minimize_log_likelihood(probs: Tensor, epsilon: float) -> Tensor:
    """Return the y' that minimises Σ y' log(`probs`) within L1 distance `epsilon`, in float64."""
    y, order = probs.double().sort(dim=1, descending=True, stable=True)
    y /= y.sum(1, keepdim=True)
    high = torch.ones_like(y[:, :1])
    low = (high + (y.shape[1] - 1) * LABEL_MARGIN) / y.shape[1]
    for _ in range(BISECTION_STEPS):
        middle = (low + high) / 2
        value, next_value = (
            solve_for_top_probability(y, top, epsilon)[1] for top in (middle, middle + SLOPE_STEP)
        )
        is_descending = next_value < value
        low, high = middle.where(is_descending, low), high.where(is_descending, middle)
    answer, _ = solve_for_top_probability(y, high, epsilon)
    return answer.clamp_min(0).gather(1, order.argsort(1))


class ModelGuardW(Defense):
    """Move probability from likely to unlikely classes, without changing the label.

    The answer y' minimises Σ y' log y subject to ‖y' − y‖₁ ≤ `epsilon`. It is meant for a thief
    who trains on the answers as they are.

    Departures: none. The paper's linear program is solved for a whole batch, not by a general
    solver.
    """

    name = "modelguard-w"
    citation = TANG_2024
    access = {Access.PROBS}
    serves = {Access.LABEL, Access.PROBS}
    epsilon: float = Field(1.0, ge=1e-3, le=2, description="Maximum L1 norm of the perturbation.")

    def serve(self, answer: Answer, rng: torch.Generator) -> Answer:
        batches = iterate_batches(answer.probs, MAX_BATCH_VALUES)
        probs = torch.cat([minimize_log_likelihood(batch, self.epsilon) for batch in batches])
        return Answer(probs=probs.float())
