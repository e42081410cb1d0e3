"""Conformance checks for a task."""

from pathlib import Path

from arena.cache.value_snapshot import take_snapshot
from arena.conformance.fixtures import CPU
from arena.conformance.violations import RuleViolationError
from arena.contracts.task import Task
from arena.jobs.datasets import load_task, unpack_dataset


def check_task(task: Task, data_dir: Path) -> None:
    task.files(data_dir)
    data, reloaded_data = (
        unpack_dataset(load_task(task, data_dir, 0).artifacts["data"], CPU) for _ in range(2)
    )
    if take_snapshot(data) != take_snapshot(reloaded_data):
        problem = "Two calls of load() with the same `seed` returned different datasets."
        raise RuleViolationError("seed", problem, "Derive the splits from `seed`.")
