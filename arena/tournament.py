"""A planned tournament, which runs its jobs and scores them."""

import dataclasses
import platform
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypedDict, cast

from arena.cache.row_cache import activate_store
from arena.execution.progress import Progress
from arena.execution.raw_tables import build_raw_tables
from arena.execution.scheduler import ExecutionResult, Scheduler, load_cached_records
from arena.jobs.job import Job
from arena.planning.call_estimates import CallEstimate, estimate_calls, validate_external_victims
from arena.planning.plan import JudgeKey, Plan, TheftKey
from arena.results.board import validate_protocol
from arena.results.merge import merge_results
from arena.results.redaction import remove_directories
from arena.results.results import Results
from arena.run_outputs import open_output_directory, save_results
from arena.scoring.tables import score_tables
from arena.tables.raw import SkippedRow
from arena.tables.rows import Tables
from arena.workspace import Workspace


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. `results` holds the finished rows, and has been written."""

    def __init__(self, results: Results) -> None:
        super().__init__()
        self.results = results


class WorkCounts(TypedDict):
    jobs: int
    models: int
    to_run: int
    to_train: int


@dataclass(frozen=True)
class Tournament:
    """A validated and planned tournament, of which no job has run yet."""

    _plan: Plan
    _workspace: Workspace
    _board: Results | None = None
    """The results into which those of this tournament are merged."""

    def __post_init__(self) -> None:
        if self._board:
            plan = self._plan
            tables: dict[str, Any] = {name: [] for name in self._board.tables} | {
                "tasks": plan.tasks,
                "methods": list(plan.methods.values()),
                "deployments": [deployment.key for deployment in plan.deployments],
                "thefts": self.pairings,
                "innocents": [innocent.key for innocent in plan.innocents.values()],
            }
            planned = Results(plan.spec.model_dump(), self._describe_environment(), {}, tables)
            validate_protocol(self._board, remove_directories(planned))

    @property
    def pairings(self) -> list[TheftKey]:
        """One row for each planned theft."""
        return [theft.key for theft in self._plan.thefts]

    @property
    def judges(self) -> list[JudgeKey]:
        """One row for each verifier and monitor of each deployment."""
        return [judge.key for judge in self._plan.judges]

    @property
    def skipped(self) -> list[SkippedRow]:
        """The incompatible or excluded pairings, with their reasons."""
        return list(self._plan.skipped.values())

    def count(self) -> WorkCounts:
        """Return the total `jobs` and `models`, and the uncached ones, `to_run` and `to_train`."""
        jobs, pending = self._plan.graph.jobs.values(), self._list_pending_jobs()
        return WorkCounts(
            jobs=len(jobs),
            models=sum(job.trains for job in jobs),
            to_run=len(pending),
            to_train=sum(job.trains for job in pending),
        )

    def estimate_calls(self) -> list[CallEstimate]:
        """Return the rows that a run would send to each external victim. None is sent."""
        if not self._plan.external_victims:
            return []
        with activate_store(self._plan.store):
            return estimate_calls(
                self._plan, self._list_pending_jobs(), self._workspace.local_device
            )

    def play(
        self,
        *,
        out: str | Path | None = None,
        workers: int | None = None,
        timeout: float | None = None,
        progress: Callable[[Progress], None] = lambda progress: None,
    ) -> Results:
        """Run every job that the store lacks, and score the results. See `run` for the options."""
        start, plan = time.perf_counter(), self._plan
        with ExitStack() as stack:
            executor = self._workspace.open_executor(stack, workers, timeout)
            if out is not None:
                stack.enter_context(open_output_directory(Path(out)))
            if plan.external_victims:
                with activate_store(plan.store):
                    pending_jobs = self._list_pending_jobs()
                    validate_external_victims(plan, pending_jobs, self._workspace.local_device)
            execution = Scheduler(plan, executor, progress).run_jobs()
            concurrency = executor.concurrency
        raw_tables = build_raw_tables(plan, execution)
        scored = score_tables(raw_tables, plan.spec.alpha, plan.spec.max_accuracy_drop)
        tables = cast(Tables, scored)
        environment = self._describe_environment() | {"workers": concurrency}
        jobs = _summarize_jobs(plan, execution, time.perf_counter() - start)
        results = Results(plan.spec.model_dump(), environment, jobs, tables, execution.stop_reason)
        results = remove_directories(results)
        if self._board and not results["failed"]:
            results = merge_results([self._board, results], ["the joined results", "this run"])
        results = dataclasses.replace(results, origin=(self._workspace, plan.spec.model_dump()))
        if out is not None:
            save_results(results, Path(out))
        if execution.is_interrupted:
            raise Interrupted(results)
        return results

    def _list_pending_jobs(self) -> list[Job]:
        cached = load_cached_records(self._plan)
        return [job for key, job in self._plan.graph.jobs.items() if key not in cached]

    def _describe_environment(self) -> dict[str, Any]:
        return {
            "arena": version("extraction-arena"),
            "python": platform.python_version(),
            "platform": self._plan.graph.platform,
            "machine": f"{platform.system()} {platform.machine()}",
        }


def _summarize_jobs(plan: Plan, execution: ExecutionResult, seconds: float) -> dict[str, float]:
    return {
        "run": len(execution.executed),
        "cached": len(execution.records) - len(execution.executed),
        "failed": len(execution.failures),
        "trained": sum(plan.graph.jobs[key].trains for key in execution.executed),
        "job_seconds": round(sum(stored.seconds for stored in execution.records.values()), 2),
        "seconds": round(seconds, 2),
    }
