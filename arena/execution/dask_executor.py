"""Runs jobs on a Dask cluster."""

import functools
import logging
import sysconfig
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from arena.cache.hashing import hash_values
from arena.cache.pickle_compat import pickle_value
from arena.cache.source_hashing import get_plugin_packages
from arena.cache.store import Store
from arena.contracts.errors import InputError
from arena.execution import dask_worker
from arena.execution.devices import describe_platform
from arena.execution.executors import GroupResult, JobFuture, execute_jobs
from arena.jobs.failure import Failure, FailureKind
from arena.jobs.job import Job

CONNECT_TIMEOUT_SECONDS = 10
CONCURRENCY_REFRESH_SECONDS = 2
GPU_RESOURCE = "GPU"
"""The Dask resource that gives the number of jobs that may share a worker's GPU."""
logger = logging.getLogger("arena")


class WorkerEnvironment(NamedTuple):
    versions: dict[str, str]
    """The software versions, and the `platform`."""
    has_store: bool


class DaskExecutor:
    """Dask's workers, which must have the store at the same path and the same software."""

    def __init__(self, address: str, store: Store, device: str) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise InputError(f"On a cluster the device is auto, cpu or cuda, not '{device}'.")
        self._address, self._store = address, store
        self._run_id = uuid.uuid4().hex
        self._concurrency, self._refreshed_at = 0, 0.0
        with self.open_connection(None):
            if not self._get_workers():
                logger.warning("The scheduler at %s has no worker yet; waiting for one.", address)
                self._client.wait_for_workers(1)
            has_gpu = any(GPU_RESOURCE in w["resources"] for w in self._get_workers().values())
            if device == "cuda" and not has_gpu:
                raise InputError(
                    f"No worker at {address} was started with --resources {GPU_RESOURCE}=N."
                )
            self._device = "cuda:0" if has_gpu and device != "cpu" else "cpu"
            self._expected_versions = self._validate_workers()
        self.platform = self._expected_versions["platform"]

    @contextmanager
    def open_connection(self, timeout: float | None) -> Iterator["DaskExecutor"]:
        """Connect to the scheduler. Jobs that are submitted meanwhile get `timeout`."""
        try:
            from distributed import Client
        except ImportError:
            raise InputError("--scheduler needs Dask: install the extra `cluster`.") from None
        address = self._address
        try:
            self._client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler responds at {address}: {error}") from None
        self._timeout = timeout
        try:
            yield self
        finally:
            self.reset_workers()
            self._client.close()

    @property
    def concurrency(self) -> int:
        if time.monotonic() - self._refreshed_at > CONCURRENCY_REFRESH_SECONDS:
            with suppress(OSError):
                self._concurrency = sum(self._get_capacities().values())
                self._refreshed_at = time.monotonic()
        return max(self._concurrency, 1)

    @property
    def accepts_groups(self) -> bool:
        return self._timeout is None

    def submit_jobs(self, jobs: Sequence[Job]) -> JobFuture:
        function = partial(_execute_on_worker, self._expected_versions, jobs, self._store)
        resources = None if self._device == "cpu" else {GPU_RESOURCE: 1}
        executor = self._client.get_executor(pure=False, resources=resources)
        arguments = self._run_id, pickle_value(function), self._device, self._timeout
        return executor.submit(dask_worker.call_function, *arguments)

    def reset_workers(self) -> None:
        if self._client.status == "running":
            with suppress(OSError):
                self._client.run(
                    dask_worker.call_in_thread,
                    *(dask_worker.close_processes, self._run_id),
                    on_error="ignore",
                )

    def _get_workers(self) -> dict[str, Any]:
        return self._client.scheduler_info(n_workers=-1).get("workers", {})

    def _get_capacities(self) -> dict[str, int]:
        """Return the number of concurrent jobs of each usable worker, by address."""
        capacities = {}
        for address, worker in self._get_workers().items():
            capacity = worker["nthreads"]
            if self._device != "cpu":
                capacity = int(min(capacity, worker["resources"].get(GPU_RESOURCE, 0)))
            if capacity:
                capacities[address] = capacity
        return capacities

    def _validate_workers(self) -> dict[str, str]:
        """Return the workers' common versions. Raise if one differs from this machine."""
        self._store.write_entry(self._run_id, None, {})
        pickled = pickle_value(partial(_inspect_environment, self._store, self._run_id))
        expected = dict(_get_software_versions())
        try:
            environments = self._client.run(
                dask_worker.call_in_thread,
                *(dask_worker.call_function, self._run_id, pickled, self._device, None),
                workers=list(self._get_capacities()),
            )
        except Exception as error:
            raise InputError(
                f"The workers cannot run extraction-arena {expected['arena']} under "
                f"Python {expected['Python']}: {type(error).__name__}: {error}"
            ) from error
        for address, environment in sorted(environments.items()):
            if isinstance(environment, Failure):
                raise InputError(f"The worker {address} cannot run jobs: {environment.reason}")
            expected.setdefault("platform", environment.versions["platform"])
            if mismatch := _describe_mismatch(expected, environment, self._store):
                raise InputError(f"The worker {address} {mismatch}.")
        return expected


@functools.cache
def _get_software_versions() -> dict[str, str]:
    """Return package versions, and a hash of the source of the core and the installed plugins."""
    packages = sorted({"arena", *get_plugin_packages()})
    specs = [spec for package in packages if (spec := find_spec(package))]
    directories = [Path(path) for spec in specs for path in spec.submodule_search_locations or ()]
    files = [file for directory in directories for file in sorted(directory.rglob("*.py"))]
    return {
        "Python": sysconfig.get_python_version(),
        "arena": version("extraction-arena"),
        "torch": version("torch").partition("+")[0],
        "source": hash_values(*(file.read_bytes() for file in files))[:12],
    }


def _inspect_environment(store: Store, marker_key: str | None, device: str) -> WorkerEnvironment:
    """Describe this worker. `marker_key` is an entry that proves that the store is shared."""
    has_store = store.read_record(marker_key) is not None if marker_key else store.root.is_dir()
    versions = {**_get_software_versions(), "platform": describe_platform(device)}
    return WorkerEnvironment(versions, has_store)


def _describe_mismatch(
    expected: dict[str, str], actual: WorkerEnvironment, store: Store
) -> str | None:
    if not actual.has_store:
        return f"cannot access the store, {store.root}: it must be on a shared disk"
    for name, value in expected.items():
        if actual.versions[name] != value:
            return f"has {name} {actual.versions[name]}, expected {value}"
    return None


def _execute_on_worker(
    expected: dict[str, str], jobs: Sequence[Job], store: Store, device: str
) -> GroupResult:
    """Check the environment before each group, because a worker may join during the run."""
    if mismatch := _describe_mismatch(expected, _inspect_environment(store, None, device), store):
        return Failure(f"a worker {mismatch}", FailureKind.FATAL)
    return execute_jobs(jobs, store, device)
