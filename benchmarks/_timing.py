"""A row of the table that `speed.py` prints."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple


class TimingRow(NamedTuple):
    workload: str
    reference: str
    reference_seconds: float
    arena_seconds: float
    min_speedup: float | None = None
    max_fraction: float | None = None
    """Instead of `min_speedup`: the bound on `arena_seconds` over `reference_seconds`."""
    note: str = ""

    def format_cells(self) -> list[str]:
        speedup = self.reference_seconds / self.arena_seconds
        result, target = f"{speedup:.2f}x", ""
        if self.min_speedup:
            target = (
                f"≥ {self.min_speedup:g}x, {'met' if speedup >= self.min_speedup else 'missed'}"
            )
        if self.max_fraction:
            result, is_met = f"{1 / speedup:.1%}", 1 / speedup <= self.max_fraction
            target = f"≤ {self.max_fraction:.0%}, {'met' if is_met else 'missed'}"
        seconds = [f"{value:.1f}" for value in (self.reference_seconds, self.arena_seconds)]
        return [self.workload, self.reference, *seconds, result, target, self.note]


def time_call(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return the wall seconds that `function()` takes, and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result
