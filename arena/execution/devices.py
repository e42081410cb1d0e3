"""Assigns a device to each worker."""

import re

import torch

from arena.contracts.errors import InputError
from arena.training.precision import has_native_bf16

WORKERS_PER_GPU = 4
MAX_WORKERS = 1024


def find_devices(device: str) -> list[str]:
    """Return the devices that the option `device` selects: the CPU, one GPU or every GPU."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise InputError(f"Unknown device '{device}': use auto, cpu, cuda or cuda:N.")
    gpus = [] if device == "cpu" else [f"cuda:{i}" for i in range(torch.cuda.device_count())]
    if device in ("auto", "cpu") and not gpus:
        return ["cpu"]
    selected = [gpu for gpu in gpus if device in ("auto", "cuda", gpu)]
    if not selected:
        raise InputError(f"There is no device '{device}': torch detects {len(gpus)} CUDA devices.")
    bf16_gpus = [gpu for gpu in selected if has_native_bf16(torch.device(gpu))]
    if bf16_gpus and bf16_gpus != selected:
        raise InputError(
            f"device='{device}' selects GPUs that would train in different precisions: of "
            f"{', '.join(selected)}, only {', '.join(bf16_gpus)} can use bfloat16. "
            "Set device=cuda:N, or CUDA_VISIBLE_DEVICES."
        )
    return selected


def assign_devices(devices: list[str], workers: int | None) -> list[str]:
    """Return a device for each worker, round-robin.

    `workers` defaults to the number of cores, capped at `WORKERS_PER_GPU` for each GPU.
    """
    if workers is None:
        from loky import cpu_count

        cores = cpu_count(only_physical_cores=True)
        workers = cores if devices == ["cpu"] else min(cores, WORKERS_PER_GPU * len(devices))
    if not 0 <= workers <= MAX_WORKERS:
        raise InputError(f"workers must be from 0 to {MAX_WORKERS}, got workers={workers}.")
    return [devices[index % len(devices)] for index in range(workers)]


def describe_platform(device: str) -> str:
    """Return the properties of `device` that affect results."""
    precision = "bf16" if has_native_bf16(torch.device(device)) else "fp32"
    return f"torch {torch.__version__}, {torch.device(device).type}, {precision}"
