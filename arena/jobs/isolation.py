"""The process-wide state under which a job runs. This module is part of every job key."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch

from arena.training.seeding import seed_global_generators

CPU = torch.device("cpu")


@contextmanager
def isolate_global_state(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed the global generators with `seed`, and fix the thread count and numeric settings.

    The caller's settings and generator states are restored on exit.
    """
    # A plugin's `torch.manual_seed` seeds every GPU, whichever device the job runs on.
    is_cuda_in_use = device.type == "cuda" or torch.cuda.is_initialized()
    gpus = range(torch.cuda.device_count() if is_cuda_in_use else 0)
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=gpus))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.enter_context(_disable_reduced_precision())
        seed_global_generators(seed, device)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        torch.set_num_threads(1)
        torch.set_default_dtype(torch.float32)
        with torch.enable_grad():
            yield


@contextmanager
def _disable_reduced_precision() -> Iterator[None]:
    """Compute float32 in full precision. With TF32, an answer would depend on its batch size.

    torch has legacy flags and `fp32_precision` for this, and reading a legacy flag raises while
    the two disagree. Both are set, because libraries still read the legacy flags.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    operations = [cudnn.conv, cudnn.rnn, backends.cuda.matmul, mkldnn.conv, mkldnn.matmul]
    with ExitStack() as stack:
        for operation in operations:
            stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
        with suppress(RuntimeError):
            stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        cudnn.allow_tf32 = False
        torch.set_float32_matmul_precision("highest")
        for operation in operations:
            operation.fp32_precision = "ieee"
        yield
