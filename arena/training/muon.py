"""Muon for convolution filters, as in Keller Jordan's `airbench94_muon`.

`torch.optim.Muon` accepts only matrices, does not preserve their norms, and always computes in
bfloat16, which is several times slower than float32 on a CPU that emulates it.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

MOMENTUM = 0.6
NEWTON_SCHULZ_STEPS = 3
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
"""(a, b, c) of the polynomial a·s + b·s³ + c·s⁵ that each step applies to the singular values."""
_MIN_NORM = 1e-30


def orthogonalize_matrix(
    matrix: Tensor, dtype: torch.dtype, step_count: int = NEWTON_SCHULZ_STEPS
) -> Tensor:
    """Approximate U·Vᵀ for `matrix` = U·S·Vᵀ by a Newton-Schulz iteration in `dtype`.

    The singular values of the result approach the interval from 0.68 to 1.2, not 1 exactly.
    """
    if matrix.shape[0] > matrix.shape[1]:
        # The transpose has the smaller Gram matrix.
        return orthogonalize_matrix(matrix.T, dtype, step_count).T
    linear, cubic, quintic = _COEFFICIENTS
    estimate = (matrix / matrix.norm().clamp_min(_MIN_NORM)).to(dtype)
    for _ in range(step_count):
        gram = estimate @ estimate.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        estimate = torch.addmm(estimate, polynomial, estimate, beta=linear)
    return estimate


class Muon(Optimizer):
    """Steps along the orthogonalised Nesterov momentum, and preserves each weight's Frobenius norm.

    `lr` is the length of a step relative to that norm. `dtype` is that of the orthogonalisation.
    """

    def __init__(self, weights: Iterable[Tensor], lr: float, dtype: torch.dtype) -> None:
        super().__init__(weights, {"lr": lr, "dtype": dtype})

    def step(self, closure: Any = None) -> Any:
        loss = None if closure is None else closure()
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update_weight(weight, weight.grad, group["lr"], group["dtype"])
        return loss

    @torch.no_grad()
    def _update_weight(
        self, weight: Tensor, gradient: Tensor, lr: float, dtype: torch.dtype
    ) -> None:
        state = self.state[weight]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        momentum = state["momentum_buffer"].mul_(MOMENTUM).add_(gradient)
        nesterov_momentum = gradient.add(momentum, alpha=MOMENTUM).flatten(1)
        # As under Adam and SGD, a pruned entry stays zero while its gradient is masked.
        direction = orthogonalize_matrix(nesterov_momentum, dtype) * (nesterov_momentum != 0)
        norm = weight.norm()
        # A semi-orthogonal matrix has the Frobenius norm sqrt(rank).
        step_size = lr / math.sqrt(min(direction.shape))
        weight.addcmul_(direction.to(weight.dtype).reshape(weight.shape), norm, value=-step_size)
        weight.mul_(norm / weight.norm().clamp_min(_MIN_NORM))
