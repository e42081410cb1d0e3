"""The plugins, store, data and devices with which specs are planned and their jobs are run."""

import dataclasses
import os
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import platformdirs
import torch

from arena.cache.row_cache import activate_store
from arena.cache.store import Store
from arena.contracts.component import Component
from arena.contracts.errors import InputError
from arena.execution.dask_executor import DaskExecutor
from arena.execution.devices import assign_devices, describe_platform, find_devices
from arena.execution.executors import Executor, InProcessExecutor, ProcessExecutor
from arena.execution.scheduler import ExecutionResult, Scheduler, load_cached_records
from arena.jobs.context import JobContext
from arena.jobs.job import JobRef
from arena.planning.dataset_loader import DatasetLoader
from arena.planning.job_graph import JobGraph
from arena.planning.plan import Plan
from arena.planning.planner import populate_plan
from arena.planning.spec import Spec
from arena.registry.registry import Registry
from arena.registry.resolver import ComponentResolver

MAX_TIMEOUT_SECONDS = 1e9
Plugins = Iterable[str | Path | type[Component]]


def load_registry(plugins: Plugins = ()) -> Registry:
    """Return the installed components and those of `plugins`. A faulty plugin causes a warning."""
    plugins = [plugins] if isinstance(plugins, str | Path) else list(plugins)
    registry = Registry(plugin for plugin in plugins if not isinstance(plugin, type))
    for plugin in plugins:
        if isinstance(plugin, type):
            registry.register_class(plugin)
    for message in registry.errors:
        warnings.warn(message, stacklevel=3)
    return registry


def resolve_data_directory(data_dir: str | Path | None) -> Path:
    """Return `data_dir`, else `ARENA_DATA`, else a directory in the user's cache."""
    directory = data_dir or os.environ.get("ARENA_DATA")
    if directory and Path(directory).is_file():
        raise InputError(f"The data directory {directory} is a file.")
    return Path(directory or platformdirs.user_cache_path("extraction-arena") / "data").expanduser()


@dataclass(frozen=True)
class Workspace:
    """Everything that a run needs besides its spec."""

    resolver: ComponentResolver
    store: Store
    data_directory: Path
    target: DaskExecutor | list[str]
    """A cluster, or this machine's devices."""

    @classmethod
    def from_options(
        cls,
        resolver: ComponentResolver,
        store: str | Path | None = None,
        data_dir: str | Path | None = None,
        device: str = "auto",
        scheduler: str | None = None,
    ) -> Self:
        """Create the store's directories and find the devices. The options are those of `run`."""
        data_directory, job_store = resolve_data_directory(data_dir), Store(store)
        job_store.create_directories()
        target = DaskExecutor(scheduler, job_store, device) if scheduler else find_devices(device)
        return cls(resolver, job_store, data_directory, target)

    @property
    def platform(self) -> str:
        target = self.target
        return target.platform if isinstance(target, DaskExecutor) else describe_platform(target[0])

    @property
    def local_device(self) -> torch.device | None:
        """A device on which generators yield what the workers' do, if there is one."""
        if not isinstance(self.target, DaskExecutor):
            return torch.device(self.target[0])
        return torch.device("cpu") if self.target.platform == describe_platform("cpu") else None

    def create_plan(self, spec: Spec, graph: JobGraph | None = None) -> Plan:
        """Return a plan of `spec` that has no jobs yet."""
        graph = graph or JobGraph(self.platform)
        return Plan(spec, graph, self.store, DatasetLoader(graph, self.store, self.data_directory))

    def populate_plan(self, plan: Plan, *, download: bool = True) -> Plan:
        """Load the data of the empty `plan`, add its jobs and return it."""
        with activate_store(self.store):
            populate_plan(plan, self.resolver, download=download)
        return plan

    def open_executor(
        self, stack: ExitStack, workers: int | None, timeout: float | None
    ) -> Executor:
        """Return an executor that is valid until `stack` closes."""
        if timeout is not None and not 0 < timeout < MAX_TIMEOUT_SECONDS:
            raise InputError(
                f"timeout must be a positive number of seconds, got timeout={timeout}."
            )
        if timeout is not None and workers == 0:
            raise InputError(f"timeout={timeout} requires workers >= 1, got workers=0.")
        if isinstance(self.target, DaskExecutor):
            if workers is not None:
                raise InputError(
                    f"workers={workers} cannot be combined with a scheduler, whose cluster has its "
                    "own workers. Set either --workers or --scheduler."
                )
            return stack.enter_context(self.target.open_connection(timeout))
        if devices := assign_devices(self.target, workers):
            return ProcessExecutor(self.store, devices, timeout)
        return InProcessExecutor(self.store, self.target[0])

    def complete_jobs(
        self,
        plan: Plan,
        refs: Iterable[JobRef[Any]],
        workers: int | None,
        missing_subject: str | None = None,
    ) -> ExecutionResult:
        """Run those of `refs` and their dependencies that the store lacks. A failure raises.

        If any job must run, a warning says that the store lacks `missing_subject`, if it is given.
        """
        plan = dataclasses.replace(plan, graph=plan.graph.select_jobs(refs))
        cached = load_cached_records(plan)
        pending = [job for key, job in plan.graph.jobs.items() if key not in cached]
        if not pending:
            return ExecutionResult(cached)
        if missing_subject:
            warnings.warn(
                f"The store {self.store.root} lacks {missing_subject} for this code and device. "
                f"Running {len(pending)} job(s), of which {sum(job.trains for job in pending)} "
                "train a model.",
                stacklevel=2,
            )
        with ExitStack() as stack:
            result = Scheduler(plan, self.open_executor(stack, workers, None)).run_jobs()
        if result.is_interrupted:
            raise KeyboardInterrupt
        reasons = [result.stop_reason, *(failure.reason for failure in result.failures.values())]
        if reason := next(filter(None, reasons), None):
            raise InputError(f"A job did not finish: {reason}")
        return result

    def open_context(self, plan: Plan, ref: JobRef[Any]) -> JobContext:
        """Return the context of the job `ref`, from which its artifacts are loaded."""
        device = self.local_device or torch.device("cpu")
        return JobContext(plan.graph.jobs[ref.key], self.store, device)
