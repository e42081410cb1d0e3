"""Sparse-dense matrix products with a precomputed transpose."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class CsrMatrix(NamedTuple):
    """A matrix in compressed sparse row format. If `values` is `None`, every stored entry is 1."""

    row_offsets: Tensor
    column_indices: Tensor
    values: Tensor | None = None

    def multiply(self, x: Tensor) -> Tensor:
        """Return `self @ x`, by `embedding_bag`, which has a fast kernel on every device."""
        return F.embedding_bag(
            self.column_indices,
            x.contiguous(),
            self.row_offsets,
            mode="sum",
            per_sample_weights=None if self.values is None else self.values.to(x.dtype),
            include_last_offset=True,
        )


class _SparseMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: CsrMatrix, transpose: CsrMatrix) -> Tensor:
        ctx.matrices = transpose, matrix
        # With `x` detached, the kernel saves no state for its own backward pass.
        return matrix.multiply(x.detach())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return multiply_sparse(grad, *ctx.matrices), None, None


def multiply_sparse(x: Tensor, matrix: CsrMatrix, transpose: CsrMatrix) -> Tensor:
    """Return `matrix @ x`, differentiable in `x`.

    The backward pass multiplies by `transpose`; plain autograd would sort the entries on each call.
    """
    return _SparseMatmul.apply(x, matrix, transpose)
