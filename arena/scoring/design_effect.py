"""How much a null pool that all seeds share inflates the variance of a detection rate.

A suspect is accused if it outscores an upper order statistic of its pool. If the same pool members
score high for every suspect, that threshold is too high or too low for all seeds together.
"""

from math import pi
from statistics import NormalDist

import numpy as np

from arena.scoring.calibration import Floats

TOP_FRACTION = 0.2


def estimate_threshold_correlation(control_scores: Floats) -> float:
    """Estimate the correlation between the thresholds of two suspects.

    `control_scores` is [suspects, deployments], with NaN at each suspect's own victim. The estimate
    is the mean correlation of two suspects' indicators of their highest-scoring controls.
    """
    is_known = ~np.isnan(control_scores)
    scores = np.where(is_known, control_scores, -np.inf)
    top_count = max(round(TOP_FRACTION * scores.shape[1]), 1)
    cutoffs = np.sort(scores, axis=1)[:, -top_count, None]
    is_top = (scores >= cutoffs) & is_known
    means = is_top.sum(1, keepdims=True) / np.maximum(is_known.sum(1, keepdims=True), 1)
    centered = (is_top - means) * is_known
    unit_rows = centered / np.maximum(np.linalg.norm(centered, axis=1, keepdims=True), 1e-9)
    pair_count = len(scores) * (len(scores) - 1)
    correlation_sum = np.square(unit_rows.sum(0)).sum() - np.square(unit_rows).sum()
    return float(np.clip(correlation_sum / max(pair_count, 1), 0, 1))


def compute_design_effect(
    seed_count: int, pool_size: int, alpha: float, correlation: float, *, has_victims: bool
) -> float:
    """Return the variance inflation of a rate over `seed_count` seeds, for normal scores.

    The threshold is the order statistic of `pool_size` scores that gives level `alpha`, and
    `correlation` is that of two suspects' thresholds. The covariance of two verdicts is the delta
    method's, at a rate of ½, where it is largest. If the pool `has_victims`, a victim that scores
    high also raises the other victims' thresholds, which cancels part of that covariance.
    """
    normal = NormalDist()
    density = normal.pdf(normal.inv_cdf(alpha))
    threshold_variance = alpha * (1 - alpha) / (pool_size + 2) / density**2
    covariance = max(threshold_variance - 2 / pool_size, 0) if has_victims else threshold_variance
    return 1 + (seed_count - 1) * correlation * covariance / (1 + threshold_variance) * 2 / pi
