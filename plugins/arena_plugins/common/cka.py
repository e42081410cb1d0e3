"""Centered kernel alignment: a differentiable measure of dependence between embeddings."""

import torch
from torch import Tensor


def compute_linear_cka(x: Tensor, y: Tensor) -> Tensor:
    """Return the linear-kernel HSIC of `x` and `y`, scaled to [0, 1]; 0 if either is constant."""
    x, y = _center_and_normalize(x), _center_and_normalize(y)
    if len(x) < max(x.shape[1], y.shape[1]):
        gram_x, gram_y = x @ x.T, y @ y.T
        hsic = (gram_x * gram_y).sum()
    else:
        gram_x, gram_y = x.T @ x, y.T @ y
        hsic = (x.T @ y).square().sum()
    return hsic / (gram_x.norm() * gram_y.norm()).clamp_min(1e-12)


def _center_and_normalize(matrix: Tensor) -> Tensor:
    """Return `matrix` with zero column means and unit Frobenius norm."""
    shifted = matrix - matrix[0]
    centered = shifted - shifted.mean(0)
    return centered / centered.norm().clamp_min(torch.finfo(matrix.dtype).tiny ** 0.5)
