"""Runs one job inside a worker and stores its output. This module is part of every job key."""

import time
from typing import Any

import torch

from arena.cache.artifacts import serialize_artifacts
from arena.cache.row_cache import activate_store
from arena.cache.store import CorruptEntryError, Store, StoredRecord
from arena.contracts.metrics import MetricLog
from arena.jobs.context import DERIVED_CACHE, JobContext, clear_worker_caches
from arena.jobs.failure import Failure, FailureKind
from arena.jobs.isolation import isolate_global_state
from arena.jobs.job import Job, JobOutput

_SEEN_VERSIONS: dict[str, str] = {}
"""The version of each dependency that this process has used, by key."""


def execute_job(job: Job, store: Store, device: str) -> StoredRecord | Failure:
    """Run `job` on `device`. An exception from a plugin is returned as a `Failure`.

    GPU training is not deterministic, so an entry records the versions of its inputs. If two runs
    compute one job from the same versions, the first to finish is kept.
    """
    start = time.perf_counter()

    def is_stored() -> bool:
        stored = store.read_record(job.key)
        return stored is not None and stored.input_versions == versions

    try:
        context = JobContext(job, store, torch.device(device))
        versions = {key: context.load_stored_record(key).version for key in job.dependencies}
        if any(_SEEN_VERSIONS.get(key, version) != version for key, version in versions.items()):
            DERIVED_CACHE.clear()
        _SEEN_VERSIONS.update(versions)
        if not is_stored():
            with activate_store(store), MetricLog() as log:
                output = _call_job_function(job, context)
            if file := job.source_snapshot.find_edited_file():
                reason = f"{file} was edited during the run; run it again"
                return Failure(reason, FailureKind.FATAL)
            seconds = time.perf_counter() - start
            if not is_stored():
                curves = {"curves": log.curves} if log.curves else {}
                artifacts = serialize_artifacts({**output.artifacts, **curves}, context.shared)
                store.write_entry(job.key, output.record, artifacts, versions, seconds, log.metrics)
        return context.load_stored_record(job.key)
    except CorruptEntryError as error:
        return Failure(
            f"The store entry {error.key} is corrupt.", FailureKind.CORRUPT, key=error.key
        )
    except (Exception, SystemExit) as error:
        return Failure.from_exception(error)


def _call_job_function(job: Job, context: JobContext) -> JobOutput[Any]:
    """Call the job's function, and raise if it modified the shared dataset."""
    try:
        with isolate_global_state(job.seed, context.device):
            return job.function(context, **job.arguments)
    finally:
        if context.is_dataset_modified():
            clear_worker_caches()
            raise RuntimeError("The task's data was changed in place; modify a copy.")
