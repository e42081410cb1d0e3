"""What a job records besides its result: plugins' own metrics, and training curves."""

import math
from contextvars import ContextVar
from typing import NamedTuple, Self, SupportsFloat

from arena.contracts.errors import InputError

MAX_METRIC_COUNT = 100
MAX_NAME_LENGTH = 64


class TrainingCurve(NamedTuple):
    """One call of `Trainer.fit`. `losses[i]` is the mean over the steps that end at `steps[i]`."""

    steps: list[int]
    losses: list[float]


class MetricLog:
    """A context that collects what is logged inside it, and not inside a nested one."""

    def __init__(self) -> None:
        self.metrics: dict[str, float] = {}
        self.curves: list[TrainingCurve] = []

    def __enter__(self) -> Self:
        self._token = _ACTIVE_LOG.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _ACTIVE_LOG.reset(self._token)


_ACTIVE_LOG: ContextVar[MetricLog | None] = ContextVar("metric log", default=None)


def log_metric(name: str, value: SupportsFloat) -> None:
    """Record `value` in the `metrics` column of the row that is being computed.

    A later value replaces an earlier one of the same `name`. Outside a run, nothing is recorded.
    """
    if not (isinstance(name, str) and name.strip() and len(name) <= MAX_NAME_LENGTH):
        raise InputError(
            f"log_metric: name must be text of 1 to {MAX_NAME_LENGTH} characters, got {name!r:.80}."
        )
    try:
        number = float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"log_metric: '{name}' must be one finite number, got {value!r:.80}.")
    if log := _ACTIVE_LOG.get():
        if name not in log.metrics and len(log.metrics) == MAX_METRIC_COUNT:
            raise InputError(f"log_metric: '{name}' exceeds the {MAX_METRIC_COUNT} names of a row.")
        log.metrics[name] = number


def log_training_curve(curve: TrainingCurve) -> None:
    """Append `curve` to those of the running job, if there is one."""
    if log := _ACTIVE_LOG.get():
        log.curves.append(curve)
