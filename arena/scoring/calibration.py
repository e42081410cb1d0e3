"""Conformal calibration: the only definition of p-values, verdicts and monitor alarms."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Booleans: TypeAlias = NDArray[np.bool_]


def compute_p_values(scores: ArrayLike, calibration: ArrayLike) -> Floats:
    """Return (1 + the number of `calibration` scores at least as high) / (n + 1) for `scores`."""
    pool = np.sort(np.asarray(calibration, dtype=np.float64))
    return (1 + len(pool) - np.searchsorted(pool, np.asarray(scores))) / (len(pool) + 1)


def compute_control_p_values(scores: ArrayLike) -> Floats:
    """Return each deployment's p-value for one suspect, given its `scores` by all deployments.

    The other deployments are the calibration pool. If the suspect is independent of a deployment's
    seed and key, each rank is equally likely, so P(p ≤ alpha) ≤ alpha whatever the verifier.
    """
    values = np.asarray(scores, dtype=np.float64)
    return (len(values) - np.searchsorted(np.sort(values), values)) / len(values)


def to_rankable_scores(scores: Iterable[float | None]) -> Floats:
    """Replace `None`, the score of a suspect that cannot be scored, by negative infinity."""
    return np.array([-np.inf if score is None else score for score in scores], dtype=np.float64)


def combine_p_values(p_values_by_pool: Sequence[Floats]) -> Floats:
    """Return the elementwise maximum, which is significant only if every pool's p-value is."""
    return np.maximum.reduce(p_values_by_pool)


def is_significant(p_values: ArrayLike, alpha: float) -> Booleans:
    """Return `p_values` ≤ `alpha`, with a tolerance so that 1/20 and 0.05 compare equal."""
    return np.asarray(p_values) <= alpha + 1e-12


def compute_threshold(pools: Iterable[Floats], alpha: float) -> float:
    """Return the value that a score must exceed to be significant against each of `pools`.

    For the control test, the only pool is the suspect's scores by the other deployments. The
    result is infinite if a pool is too small for any p-value to reach `alpha`.
    """
    thresholds = []
    for pool in pools:
        p_values = compute_p_values(np.nextafter(pool, np.inf), pool)
        thresholds.append(float(pool[is_significant(p_values, alpha)].min(initial=np.inf)))
    return max(thresholds, default=np.inf)


def find_first_alarms(
    scores: Floats, pools: Sequence[Floats], scale: Floats, alpha: float
) -> NDArray[np.int64]:
    """Return each client's first checkpoint index that raises an alarm, or −1.

    The arrays are [clients, checkpoints], with one of `pools` for each kind of benign client. Each
    checkpoint is standardized with the mean and standard deviation of `scale`, then compared with
    each calibration client's maximum over all checkpoints. For every kind, this bounds the false
    alarm rate over all checkpoints together by `alpha`.
    """
    mean, std, maxima = _standardize_pools(pools, scale)
    p_values = combine_p_values([compute_p_values((scores - mean) / std, pool) for pool in maxima])
    alarms = is_significant(p_values, alpha)
    return np.where(alarms.any(1), alarms.argmax(1), -1)


def compute_alarm_thresholds(pools: Sequence[Floats], scale: Floats, alpha: float) -> Floats:
    """Return, for each checkpoint, the score above which `find_first_alarms` raises an alarm."""
    mean, std, maxima = _standardize_pools(pools, scale)
    return mean + std * compute_threshold(maxima, alpha)


def _standardize_pools(
    pools: Sequence[Floats], scale: Floats
) -> tuple[Floats, Floats, list[Floats]]:
    """Return each checkpoint's mean and deviation, and each client's largest standard score."""
    mean, std = scale.mean(0), np.maximum(scale.std(0), 1e-9)
    return mean, std, [((pool - mean) / std).max(1) for pool in pools]
