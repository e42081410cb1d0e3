"""The `Executor` protocol, and the executors that run jobs on this machine."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import LifoQueue
from typing import Protocol, TypeAlias

from arena.cache.pickle_compat import pickle_value
from arena.cache.store import Store, StoredRecord
from arena.execution.worker_process import WorkerProcess
from arena.jobs.context import clear_worker_caches
from arena.jobs.failure import Failure
from arena.jobs.job import Job
from arena.jobs.runner import execute_job
from arena.training.optimizers import warm_up_optimizers

MAX_GROUP_SECONDS = 1.0
GroupResult: TypeAlias = list[StoredRecord | Failure] | Failure
"""The outcomes of the first jobs of a group, or the failure of the process that ran it."""
JobFuture: TypeAlias = Future[GroupResult]


def execute_jobs(jobs: Sequence[Job], store: Store, device: str) -> GroupResult:
    """Run `jobs` in order, until one fails or they have taken `MAX_GROUP_SECONDS`."""
    outcomes: list[StoredRecord | Failure] = []
    start = time.perf_counter()
    for job in jobs:
        outcomes.append(execute_job(job, store, device))
        if isinstance(outcomes[-1], Failure) or time.perf_counter() - start > MAX_GROUP_SECONDS:
            break
    return outcomes


class Executor(Protocol):
    """Runs the jobs that the scheduler submits."""

    @property
    def concurrency(self) -> int:
        """The number of jobs that can run at once."""

    @property
    def accepts_groups(self) -> bool:
        """Whether `submit_jobs` may get several short jobs, which saves messages."""

    def submit_jobs(self, jobs: Sequence[Job]) -> JobFuture:
        """Start `execute_jobs` on one worker. The scheduler never exceeds `concurrency`."""

    def reset_workers(self) -> None:
        """Stop every job and free the workers' memory. `submit_jobs` may still be called later."""


class InProcessExecutor:
    """Runs jobs in the caller's process, for debuggers. It cannot enforce a timeout."""

    concurrency, accepts_groups = 1, False

    def __init__(self, store: Store, device: str) -> None:
        self._store, self._device = store, device

    def submit_jobs(self, jobs: Sequence[Job]) -> JobFuture:
        warm_up_optimizers()
        future: JobFuture = Future()
        future.set_result(execute_jobs(jobs, self._store, self._device))
        return future

    def reset_workers(self) -> None:
        clear_worker_caches()


class ProcessExecutor:
    """Runs jobs in one single-threaded process for each entry of `devices`."""

    def __init__(self, store: Store, devices: list[str], timeout: float | None) -> None:
        self._store, self._devices, self._timeout = store, devices, timeout
        self.concurrency, self.accepts_groups = len(devices), timeout is None
        self._workers: list[WorkerProcess] = []
        self._threads = ThreadPoolExecutor(self.concurrency)
        self.reset_workers()

    def submit_jobs(self, jobs: Sequence[Job]) -> JobFuture:
        return self._threads.submit(self._run_jobs, jobs, self._idle_workers)

    def reset_workers(self) -> None:
        for worker in self._workers:
            worker.close()
        self._workers = [WorkerProcess(device) for device in self._devices]
        # LIFO order lets a small run reuse the processes that have already started.
        self._idle_workers: LifoQueue[WorkerProcess] = LifoQueue()
        for worker in reversed(self._workers):
            self._idle_workers.put(worker)

    def _run_jobs(self, jobs: Sequence[Job], idle_workers: LifoQueue[WorkerProcess]) -> GroupResult:
        pickled = pickle_value(partial(execute_jobs, jobs, self._store))
        worker = idle_workers.get()
        try:
            return worker.call_function(pickled, self._timeout)
        finally:
            idle_workers.put(worker)
