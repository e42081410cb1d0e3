"""A match: the thefts of one attack and thief backbone, one for each seed, under one defender."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from arena.scoring.calibration import Booleans
from arena.scoring.intervals import BoundedSample, make_interval_columns
from arena.tables.raw import TheftRow

Defender: TypeAlias = tuple[str, str | None, str | None]
"""A defense, then its judge's kind and label, which are `None` for a defense alone."""


class Verdicts(NamedTuple):
    """Whether each of some subjects is accused, with its sampling unit: a seed, model or client."""

    units: Sequence[Hashable]
    accused: Sequence[float]
    design_effect: float = 1.0

    def to_sample(self) -> BoundedSample:
        """Return one observation for each unit: the mean of its verdicts."""
        verdicts_by_unit: defaultdict[Hashable, list[float]] = defaultdict(list)
        for unit, verdict in zip(self.units, self.accused, strict=True):
            verdicts_by_unit[unit].append(verdict)
        means = [fmean(verdicts) for verdicts in verdicts_by_unit.values()]
        return BoundedSample(np.array(means), self.design_effect)


def concatenate_verdicts(parts: Sequence[Verdicts]) -> Verdicts:
    return Verdicts(
        [unit for part in parts for unit in part.units],
        [verdict for part in parts for verdict in part.accused],
        max(part.design_effect for part in parts),
    )


@dataclass
class Match:
    """`detected` has a verdict for each of `thefts`; all are false for a defense alone."""

    thefts: list[TheftRow]
    detected: Booleans
    design_effect: float = 1.0
    calibration: str | None = None
    false_accusations: dict[str, Verdicts] = field(default_factory=dict)
    """The verdicts on innocents, by kind."""

    @property
    def attack(self) -> str:
        return self.thefts[0]["attack"]

    @property
    def thief(self) -> str | None:
        return self.thefts[0]["thief"]

    @cached_property
    def is_useful(self) -> Booleans:
        return np.array([theft["useful"] for theft in self.thefts])

    @cached_property
    def uncaught_utility(self) -> BoundedSample:
        """Each theft's utility if it is not detected, else 0."""
        utilities = np.array([theft["utility"] for theft in self.thefts], dtype=np.float64)
        return BoundedSample(utilities * ~self.detected, self.design_effect)

    @cached_property
    def escapes(self) -> BoundedSample:
        """Whether each theft is useful and not detected."""
        return BoundedSample((self.is_useful & ~self.detected).astype(float), self.design_effect)

    def sample_detections(self, *, useful_only: bool = False) -> BoundedSample | None:
        """Return the verdicts on the thefts; `None` if `useful_only` leaves none."""
        detected = self.detected[self.is_useful] if useful_only else self.detected
        return BoundedSample(detected.astype(float), self.design_effect) if len(detected) else None

    def make_utility_columns(self) -> Any:
        return (
            make_interval_columns("uncaught_utility", self.uncaught_utility)
            | make_interval_columns("escape_rate", self.escapes)
            | {"n_stolen": len(self.thefts), "n_useful": int(self.is_useful.sum())}
        )


def average_matches(weighted: Iterable[tuple[Match, float]]) -> tuple[BoundedSample, BoundedSample]:
    """Return each seed's weighted mean uncaught utility and escape rate over several matches."""
    totals_by_seed: defaultdict[int, Any] = defaultdict(lambda: np.zeros(3))
    design_effects, weights = [], []
    for match, weight in weighted:
        design_effects.append(match.design_effect)
        weights.append(weight)
        columns = match.uncaught_utility.values, match.escapes.values, np.ones(len(match.thefts))
        for theft, values in zip(match.thefts, weight * np.stack(columns, 1), strict=True):
            totals_by_seed[theft["seed"]] += values
    utilities, escapes, total_weights = np.array(list(totals_by_seed.values())).T
    design_effect = fmean(design_effects, weights)
    return (
        BoundedSample((utilities / total_weights).clip(0, 1), design_effect),
        BoundedSample((escapes / total_weights).clip(0, 1), design_effect),
    )
