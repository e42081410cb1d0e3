"""Runs the jobs of a graph, each as soon as its dependencies are in the store."""

import heapq
import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import dataclass, field
from typing import TypeVar

from arena.cache.store import StoredRecord
from arena.execution.executors import Executor, JobFuture
from arena.execution.progress import EtaEstimator, Progress
from arena.jobs.failure import Failure, FailureKind
from arena.jobs.job import Job, JobRef
from arena.planning.job_graph import format_label
from arena.planning.plan import Plan

GROUP_SECONDS = 0.5
MAX_REBUILDS = 3
PROGRESS_INTERVAL_SECONDS = 0.2
RecordT = TypeVar("RecordT")
logger = logging.getLogger("arena.jobs")


@dataclass
class ExecutionResult:
    """The state of the jobs, by key. A job that is in none of these collections never ran."""

    records: dict[str, StoredRecord]
    executed: set[str] = field(default_factory=set)
    """The keys of `records` that were not cached."""
    failures: dict[str, Failure] = field(default_factory=dict)
    blocked: dict[str, str] = field(default_factory=dict)
    """For each job that depends on a failed job, the key of the failed job."""
    stop_reason: str | None = None
    is_interrupted: bool = False

    def get_record(self, ref: JobRef[RecordT]) -> RecordT | None:
        """Return the record of the job `ref`, or `None` if it did not finish."""
        return self.records[ref.key].record if ref.key in self.records else None

    def get_metrics(self, *refs: JobRef[object]) -> dict[str, float]:
        """Return the plugin metrics of the finished jobs `refs`. A later job's take precedence."""
        return {k: v for ref in refs for k, v in self.records[ref.key].metrics.items()}


def load_cached_records(plan: Plan) -> dict[str, StoredRecord]:
    """Return the stored records that were computed from the stored versions of their inputs."""
    records: dict[str, StoredRecord] = {}
    for key, job in plan.graph.jobs.items():
        stored = plan.store.read_record(key)
        if stored is not None and not _find_stale_inputs(job, stored, records):
            records[key] = stored
    return records


def _find_stale_inputs(
    job: Job, stored: StoredRecord, records: dict[str, StoredRecord]
) -> list[str]:
    """Return the dependencies of `job` that are missing, or were recomputed after `stored`."""
    return [
        key
        for key in job.dependencies
        if key not in records or stored.input_versions[key] != records[key].version
    ]


class Scheduler:
    """Starts ready jobs in the plan's order, which completes one deployment before the next."""

    def __init__(
        self,
        plan: Plan,
        executor: Executor,
        report_progress: Callable[[Progress], None] = lambda progress: None,
    ) -> None:
        self._plan, self._jobs, self._executor = plan, plan.graph.jobs, executor
        self._report_progress = report_progress
        self._result = ExecutionResult(load_cached_records(plan))
        self._priorities = {key: index for index, key in enumerate(self._jobs)}
        self._ready: list[tuple[int, str]] = []
        self._missing_inputs: dict[str, set[str]] = {}
        self._dependents: defaultdict[str, list[str]] = defaultdict(list)
        self._running: dict[JobFuture, list[Job]] = {}
        self._single_keys: set[str] = set()
        self._exclusive_retries: list[Job] = []
        self._retried_keys: set[str] = set()
        self._is_draining = False
        self._rebuild_counts: Counter[tuple[str, str]] = Counter()
        pending = [job for key, job in self._jobs.items() if key not in self._result.records]
        self._estimator = EtaEstimator(pending)
        for job in pending:
            self._enqueue_job(job)

    def run_jobs(self) -> ExecutionResult:
        """Run until every job is finished, failed or blocked, or the user interrupts."""
        result, reported_at = self._result, 0.0
        try:
            while (
                self._ready or self._running or self._exclusive_retries
            ) and not result.stop_reason:
                if time.monotonic() - reported_at > PROGRESS_INTERVAL_SECONDS:
                    self._report_progress(self._estimator.get_progress(self._executor.concurrency))
                    reported_at = time.monotonic()
                self._start_ready_jobs()
                self._collect_results()
            while self._is_draining and self._running:
                self._collect_results()
            self._report_progress(self._estimator.get_progress(self._executor.concurrency))
        except KeyboardInterrupt:
            result.stop_reason, result.is_interrupted = "the run was interrupted", True
        finally:
            self._executor.reset_workers()
        return result

    def _enqueue_job(self, job: Job) -> None:
        result = self._result
        missing = {key for key in job.dependencies if key not in result.records}
        if failed := [key for key in missing if key in result.failures or key in result.blocked]:
            self._block_job(job, result.blocked.get(min(failed), min(failed)))
            return
        for key in missing:
            self._dependents[key].append(job.key)
        if missing:
            self._missing_inputs[job.key] = missing
        else:
            heapq.heappush(self._ready, (self._priorities[job.key], job.key))

    def _start_ready_jobs(self) -> None:
        if any(jobs[0].key in self._retried_keys for jobs in self._running.values()):
            return
        if self._exclusive_retries:
            if not self._running:
                # Idle workers still hold their datasets and cached allocations.
                self._executor.reset_workers()
                self._retried_keys.add(self._exclusive_retries[-1].key)
                self._start_jobs([self._exclusive_retries.pop()])
            return
        while self._ready and len(self._running) < self._executor.concurrency:
            self._start_jobs(self._pop_group())

    def _pop_group(self) -> list[Job]:
        """Return the first ready job, and the next ones while they total under `GROUP_SECONDS`."""
        max_count = len(self._ready) // self._executor.concurrency
        if not self._executor.accepts_groups:
            max_count = 1
        jobs: list[Job] = []
        total_seconds = 0.0
        while self._ready and len(jobs) < max(max_count, 1):
            job = self._jobs[self._ready[0][1]]
            seconds = self._estimator.estimate_seconds(job)
            total_seconds += (
                math.inf if seconds is None or job.key in self._single_keys else seconds
            )
            if jobs and total_seconds > GROUP_SECONDS:
                break
            heapq.heappop(self._ready)
            jobs.append(job)
        return jobs

    def _start_jobs(self, jobs: list[Job]) -> None:
        self._running[self._executor.submit_jobs(jobs)] = jobs

    def _collect_results(self) -> None:
        finished, _ = wait(self._running, timeout=0.25, return_when=FIRST_COMPLETED)
        for future in finished:
            jobs = self._running.pop(future)
            if future.cancelled():
                self._result.stop_reason = "the connection to the cluster was lost"
                continue
            error = future.exception()
            outcomes = Failure.from_exception(error) if error else future.result()
            if isinstance(outcomes, Failure):
                # The job that ended the process is found by running each one separately.
                self._single_keys.update(job.key for job in jobs)
                is_final = len(jobs) == 1 or outcomes.kind is FailureKind.FATAL
                outcomes = [outcomes] if is_final else []
            for job, outcome in zip(jobs, outcomes, strict=False):
                if isinstance(outcome, Failure):
                    self._handle_failure(job, outcome)
                else:
                    self._handle_record(job, outcome)
            for job in jobs[len(outcomes) :]:
                self._enqueue_job(job)

    def _handle_record(self, job: Job, stored: StoredRecord) -> None:
        if stale := _find_stale_inputs(job, stored, self._result.records):
            self._rebuild_dependency(job, stale[0])
            return
        self._result.records[job.key] = stored
        self._result.executed.add(job.key)
        self._estimator.record_finish(job, stored.seconds)
        for key in self._dependents.pop(job.key, []):
            if key in self._missing_inputs:
                self._missing_inputs[key].discard(job.key)
                if not self._missing_inputs[key]:
                    del self._missing_inputs[key]
                    heapq.heappush(self._ready, (self._priorities[key], key))

    def _handle_failure(self, job: Job, failure: Failure) -> None:
        if failure.kind is FailureKind.CORRUPT:
            self._rebuild_dependency(job, failure.key)
        elif failure.kind is FailureKind.MEMORY and job.key not in self._retried_keys:
            self._exclusive_retries.append(job)
        elif failure.kind in (FailureKind.FATAL, FailureKind.DRAIN):
            self._result.stop_reason = failure.reason
            self._is_draining = failure.kind is FailureKind.DRAIN
        else:
            self._fail_job(job, failure)

    def _rebuild_dependency(self, job: Job, key: str) -> None:
        """Recompute the corrupt or stale entry `key`, then retry `job`."""
        self._rebuild_counts[job.key, key] += 1
        if self._rebuild_counts[job.key, key] > MAX_REBUILDS:
            reason = f"The store entry of a dependency is corrupt after {MAX_REBUILDS} rebuilds."
            self._fail_job(job, Failure(reason))
            return
        if key not in self._jobs:
            self._plan.datasets.build_entry(key)
        elif key in self._result.records:
            self._invalidate_job(key)
        self._enqueue_job(job)

    def _invalidate_job(self, key: str) -> None:
        """Requeue the job `key` and its dependents. The runner skips those that are still valid."""
        result, invalidated = self._result, {key}
        for job in self._jobs.values():
            if job.key in result.records and (job.key == key or invalidated & {*job.dependencies}):
                invalidated.add(job.key)
                del result.records[job.key]
                result.executed.discard(job.key)
                self._enqueue_job(job)

    def _fail_job(self, job: Job, failure: Failure) -> None:
        self._result.failures[job.key] = failure
        pairing = format_label(self._plan.graph.get_label(job.key))
        name = job.function.__name__
        logger.error("%s failed (%s): %s\n%s", name, pairing, failure.reason, failure.traceback)
        self._block_dependents(job, failed_key=job.key)

    def _block_job(self, job: Job, failed_key: str) -> None:
        self._result.blocked[job.key] = failed_key
        self._block_dependents(job, failed_key)

    def _block_dependents(self, job: Job, failed_key: str) -> None:
        self._estimator.record_finish(job, None)
        for key in self._dependents.pop(job.key, []):
            if self._missing_inputs.pop(key, None) is not None:
                self._block_job(self._jobs[key], failed_key)
