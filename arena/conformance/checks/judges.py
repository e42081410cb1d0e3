"""Validation of judges and their scores, shared by the verifier and monitor checks."""

import math
from collections.abc import Callable
from typing import Any

from arena.conformance.snapshots import round_trip_pickle
from arena.conformance.violations import RuleViolationError


def validate_judge(judge: Any) -> Callable[[Any], Any]:
    """Return `judge` after a pickle round trip; raise `RuleViolationError` if it is invalid."""
    if not callable(judge):
        hint = "Return a function that takes a suspect or a transcript and returns its score."
        raise RuleViolationError("valid", f"prepare() returned a {type(judge).__name__}.", hint)
    return round_trip_pickle(judge, "The judge")


def compute_finite_score(judge: Callable[[Any], Any], subject: object, description: str) -> float:
    """Return `judge(subject)`; raise `RuleViolationError` unless it is one finite number."""
    try:
        raw_score = judge(subject)
    except Exception as error:
        error.add_note(f"Raised while scoring {description}.")
        raise
    try:
        score = float(raw_score)
    except (TypeError, ValueError, RuntimeError):
        problem = f"The score of {description} is a {type(raw_score).__name__}, not a scalar."
        raise RuleViolationError("finite", problem) from None
    if not math.isfinite(score):
        raise RuleViolationError("finite", f"The score of {description} is {score}.")
    return score
