"""Rank correlation."""

from torch import Tensor


def compute_spearman(a: Tensor, b: Tensor) -> float:
    """Return the Spearman rank correlation of `a` and `b`, or 0 if either is constant."""
    from scipy.stats import spearmanr

    if a.min() == a.max() or b.min() == b.max():
        return 0.0
    return float(spearmanr(a.cpu(), b.cpu()).statistic)
