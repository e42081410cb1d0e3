"""Judges, the scoring functions that verifiers and monitors return, and their decision rules.

A judge returns a raw score, higher for more suspicious. Only the core converts scores to verdicts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

Subject = TypeVar("Subject")
Judge: TypeAlias = Callable[[Subject], float]
"""A function from a suspect or a transcript to a score."""


@dataclass(frozen=True)
class Rule:
    """A paper's decision rule: the verdict is positive if the score exceeds `threshold`."""

    text: str
    threshold: float
    claimed_fpr: float | None = None
    claimed_fnr: float | None = None
    remark: str = ""
    """A known limitation of the claimed error rates, such as an unreachable `threshold`."""


@dataclass(frozen=True)
class Ruled(Generic[Subject]):
    """A `judge` with its paper's `rule`, which is evaluated alongside the calibrated verdict."""

    judge: Judge[Subject]
    rule: Rule

    def __call__(self, subject: Subject) -> float:
        return self.judge(subject)
