"""A run's progress and estimated remaining time."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from arena.contracts.component import Component
from arena.jobs.job import Job

DEFAULT_JOB_SECONDS = 0.1
JobCategory: TypeAlias = tuple[object, ...]
"""Whether a job trains, its function's name and its components' names: coarse to fine."""


class Progress(NamedTuple):
    done: int
    total: int
    seconds_left: float | None


class EtaEstimator:
    """Predicts a job's duration as the mean of the finest category that has a finished job."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._pending = Counter(_get_category(job) for job in jobs)
        self._job_count = self._pending.total()
        self._finished: Counter[JobCategory] = Counter()
        self._total_seconds: defaultdict[JobCategory, float] = defaultdict(float)

    def record_finish(self, job: Job, seconds: float | None) -> None:
        """Record that `job` has ended. `seconds` is `None` if it failed."""
        category = _get_category(job)
        self._pending[category] = max(self._pending[category] - 1, 0)
        if seconds is not None:
            for prefix in (category, category[:2], category[:1]):
                self._finished[prefix] += 1
                self._total_seconds[prefix] += seconds

    def get_progress(self, concurrency: int) -> Progress:
        seconds = sum(count * self._predict_seconds(c) for c, count in self._pending.items())
        seconds_left = seconds / concurrency if self._finished else None
        return Progress(self._job_count - self._pending.total(), self._job_count, seconds_left)

    def estimate_seconds(self, job: Job) -> float | None:
        """Return the mean duration of the finished jobs of the same category, if there are any."""
        category = _get_category(job)
        return self._predict_seconds(category) if self._finished[category] else None

    def _predict_seconds(self, category: JobCategory) -> float:
        for prefix in (category, category[:2], category[:1]):
            if self._finished[prefix]:
                return self._total_seconds[prefix] / self._finished[prefix]
        return DEFAULT_JOB_SECONDS


def _get_category(job: Job) -> JobCategory:
    names = (value.name for value in job.arguments.values() if isinstance(value, Component))
    return job.trains, job.function.__name__, *names
