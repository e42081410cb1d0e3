"""95% intervals for the mean of a few observations in [0, 1], and for the maximum of such means."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import hypot, sqrt
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from arena.scoring.calibration import Floats

TAIL_PROBABILITY = 0.025


class Estimate(NamedTuple):
    """A point estimate with its 95% interval, whose bounds are `None` if there is none."""

    value: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class BoundedSample:
    """One observation in [0, 1] for each sampling unit, usually a seed.

    The bounds are Gaffke's: quantiles of the Dirichlet-weighted mean of the observations and one
    more at 0 (lower) or 1 (upper). That distribution is matched by a beta distribution, which is
    exact for binary observations: the interval is then Clopper and Pearson's.
    """

    values: Floats
    design_effect: float = 1.0
    """The variance of the mean, relative to that for independent observations."""

    @cached_property
    def mean(self) -> float:
        return float(self.values.mean())

    def compute_lower_bound(self, comparison_count: int = 1) -> float:
        """Return the lower bound, with a Bonferroni correction for `comparison_count` samples.

        The samples share their excess variance, so only the rest needs the corrected quantile.
        """
        probability = TAIL_PROBABILITY / comparison_count
        z_ratio = NormalDist().inv_cdf(TAIL_PROBABILITY) / NormalDist().inv_cdf(probability)
        design_effect = 1 + (self.design_effect - 1) * z_ratio**2
        return min(_compute_gaffke_bound(self.values, probability, design_effect), self.mean)

    def compute_upper_bound(self) -> float:
        bound = 1 - _compute_gaffke_bound(1 - self.values, TAIL_PROBABILITY, self.design_effect)
        return max(bound, self.mean)

    def estimate_mean(self) -> Estimate:
        return Estimate(self.mean, self.compute_lower_bound(), self.compute_upper_bound())


def _compute_gaffke_bound(values: Floats, probability: float, design_effect: float) -> float:
    """Return the lower bound that exceeds the true mean of `values` with `probability`."""
    from scipy.special import betaincinv

    scale = float(values.max())
    if scale <= 1e-12:
        return 0.0
    effective_count = max(len(values) / design_effect, 1.0)
    weight = effective_count / (effective_count + 1)
    mean = weight * float(values.mean()) / scale
    variance = (weight * float(np.mean((values / scale) ** 2)) - mean**2) / (effective_count + 2)
    concentration = mean * (1 - mean) / variance - 1
    return scale * float(betaincinv(mean * concentration, (1 - mean) * concentration, probability))


def estimate_maximum(samples: Sequence[BoundedSample]) -> Estimate:
    """Estimate the largest of the true means of `samples`.

    The largest sample mean is biased upwards, so the lower bounds have a Bonferroni correction.
    The upper bounds need none: it suffices that one holds, that of the largest true mean.
    """
    return Estimate(
        max(sample.mean for sample in samples),
        max(sample.compute_lower_bound(len(samples)) for sample in samples),
        max(sample.compute_upper_bound() for sample in samples),
    )


def estimate_student_mean(values: Floats, limits: tuple[float, float] = (-1.0, 1.0)) -> Estimate:
    """Return the mean of `values`, with Student's interval within `limits` for several."""
    mean = float(values.mean())
    if len(values) < 2:
        return Estimate(mean, None, None)
    from scipy.special import stdtrit

    standard_error = float(values.std(ddof=1)) / sqrt(len(values))
    margin = float(stdtrit(len(values) - 1, 1 - TAIL_PROBABILITY)) * standard_error
    return Estimate(mean, max(mean - margin, limits[0]), min(mean + margin, limits[1]))


def is_significantly_below(first: Estimate, second: Estimate) -> bool:
    """Return whether the 95% interval of `second - first` is above 0, by Newcombe's method."""
    if first.high is None or second.low is None:
        return False
    return second.value - first.value > hypot(first.high - first.value, second.value - second.low)


def make_interval_columns(name: str, estimate: Estimate | BoundedSample | None) -> Any:
    """Return the columns `name`, `name_low` and `name_high`; all null for `None`."""
    if isinstance(estimate, BoundedSample):
        estimate = estimate.estimate_mean()
    values = (None, None, None) if estimate is None else estimate
    return {
        column: None if value is None else round(value, 6)
        for column, value in zip((name, f"{name}_low", f"{name}_high"), values, strict=True)
    }
