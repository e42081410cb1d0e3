"""A process that runs one job at a time, and whose death affects no other job."""

import ctypes
import gc
import os
import pickle
import platform
import re
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from typing import Any

from arena.jobs.failure import Failure, FailureKind

ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # loky would treat a decoded dataset as a memory leak, and restart the worker.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
    # With huge pages, glibc allocates a dataset's memory three times as fast.
    "GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"),
}
IDLE_TIMEOUT_SECONDS = 600
CUDA_ERROR_PATTERN = re.compile(r"CUDA|(?i:\bcu(dnn|blas|solver|sparse|fft))")


class WorkerProcess:
    """Starts its process on demand, and restarts it after a crash or a timeout."""

    def __init__(self, device: str) -> None:
        self.device = device
        self._pool: Any = None
        self._lock = threading.Lock()
        self._is_closed = False

    def call_function(self, pickled: bytes, timeout: float | None) -> Any:
        """Call the pickled function with the device. `timeout` excludes the process's start."""
        try:
            if timeout is not None:
                self._submit_call(os.getpid).result()
            result = self._submit_call(_call_pickled, pickled, self.device).result(timeout)
            last = result[-1] if isinstance(result, list) else result
            # After an error inside a kernel, every later CUDA call of the process fails too.
            if not (isinstance(last, Failure) and CUDA_ERROR_PATTERN.search(last.traceback)):
                return result
        except TimeoutError:
            result = Failure(f"The job exceeded the timeout of {timeout:g} s.")
        except BrokenExecutor as error:
            # The usual cause is the operating system's out-of-memory killer.
            result = Failure("The job's worker process died.", FailureKind.MEMORY, str(error))
        self._kill_process()
        return result

    def close(self) -> None:
        """Kill the process, even during a job, and do not restart it."""
        self._is_closed = True
        self._kill_process()

    def _submit_call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        import loky

        with self._lock:
            if self._is_closed:
                raise BrokenExecutor("The worker is closed.")
            if self._pool is None:
                self._pool = loky.ProcessPoolExecutor(
                    1,
                    timeout=IDLE_TIMEOUT_SECONDS,
                    env=ENVIRONMENT,
                    initializer=_initialize_worker,
                    initargs=(os.getpid(), self.device),
                )
            return self._pool.submit(function, *arguments)

    def _kill_process(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
        if pool is not None:
            pool.shutdown(kill_workers=True)


def _call_pickled(pickled: bytes, device: str) -> Any:
    start = time.monotonic()
    try:
        return pickle.loads(pickled)(device)
    except Exception as error:
        return Failure.from_exception(error)
    finally:
        # glibc retains freed memory between long-lived tensors: up to 1 GB after a long job.
        if time.monotonic() - start > 1 and platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)


def _initialize_worker(parent_pid: int, device: str) -> None:
    """Leave SIGINT to the parent, exit when the parent dies, and configure torch."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    # These imports create many long-lived objects, which the collector need not traverse.
    gc.disable()
    import torch

    from arena.training.optimizers import warm_up_optimizers

    warm_up_optimizers()
    gc.freeze()
    gc.enable()
    if device != "cpu":
        torch.cuda.set_device(device)
