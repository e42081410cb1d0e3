"""Helpers for the jobs of verifiers and monitors."""

import math
import time
from collections.abc import Callable
from typing import Any, TypedDict

from arena.contracts.judge import Ruled
from arena.jobs.job import JobOutput


class JudgeRecord(TypedDict):
    """A judge's preparation time, and its paper's decision rule if it declares one."""

    prepare_seconds: float
    rule: str | None
    rule_threshold: float | None
    claimed_fpr: float | None
    claimed_fnr: float | None
    rule_remark: str | None


def prepare_judge(name: str, prepare: Callable[[], Any]) -> JobOutput[JudgeRecord]:
    """Time `prepare`, which returns the judge of the component `name`."""
    start = time.perf_counter()
    judge = prepare()
    seconds = time.perf_counter() - start
    if not callable(judge):
        raise TypeError(f"prepare() of '{name}' must return a function, not {judge!r}.")
    rule = judge.rule if isinstance(judge, Ruled) else None
    record = JudgeRecord(
        prepare_seconds=seconds,
        rule=rule.text if rule else None,
        rule_threshold=rule.threshold if rule else None,
        claimed_fpr=rule.claimed_fpr if rule else None,
        claimed_fnr=rule.claimed_fnr if rule else None,
        rule_remark=rule.remark if rule and rule.remark else None,
    )
    return JobOutput(record, {"judge": judge})


def validate_score(score: Any) -> float:
    """Return a judge's score as a finite float."""
    if not math.isfinite(value := float(score)):
        raise FloatingPointError(f"The score is {value}; it must be finite.")
    return value
