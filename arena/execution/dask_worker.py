"""Runs inside a Dask worker, and passes each job to a `WorkerProcess`. It must not import torch."""

import asyncio
import multiprocessing
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from arena.execution.worker_process import WorkerProcess

_PROCESSES: defaultdict[str, list[WorkerProcess]] = defaultdict(list)
_IDLE_PROCESSES: defaultdict[str, list[WorkerProcess]] = defaultdict(list)


async def call_in_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` for `Client.run`, which would block the worker's event loop with it."""
    return await asyncio.to_thread(function, *arguments)


def call_function(run_id: str, pickled: bytes, device: str, timeout: float | None) -> Any:
    """Call the pickled function in one of the processes of the run `run_id`."""
    # Dask's nanny marks its worker as a daemon, which may not have children. Ours exit with it.
    multiprocessing.current_process().daemon = False
    idle_processes = _IDLE_PROCESSES[run_id]
    try:
        process = idle_processes.pop()
    except IndexError:
        _PROCESSES[run_id].append(process := WorkerProcess(device))
    try:
        return process.call_function(pickled, timeout)
    finally:
        idle_processes.append(process)


def close_processes(run_id: str) -> None:
    """Kill the processes of the run `run_id`."""
    _IDLE_PROCESSES.pop(run_id, None)
    for process in _PROCESSES.pop(run_id, []):
        process.close()
