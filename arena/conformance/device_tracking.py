"""Detects, without a GPU, the tensors that would be created on the CPU in a GPU run."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

TORCH_DIRECTORY = Path(torch.__file__).parent
HOST_SIDE_PATHS = tuple(
    str(TORCH_DIRECTORY / path) for path in ("optim", "utils/data", "storage.py")
)
"""The torch modules that intentionally keep counters and indices on the CPU."""
CONVERSION_FUNCTIONS = (torch.as_tensor, torch.asarray, torch.tensor)
"""These keep a tensor on its GPU, but move it to the default device if one is set."""


class _DefaultDeviceTracker(TorchFunctionMode):
    """Records each source line outside torch that creates a tensor on the default device."""

    def __init__(self) -> None:
        super().__init__()
        self.source_locations: list[str] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in CONVERSION_FUNCTIONS and args and isinstance(args[0], torch.Tensor):
            kwargs = {"device": args[0].device, **kwargs}
        result = func(*args, **kwargs)
        is_meta_result = isinstance(result, torch.Tensor) and result.is_meta
        if not is_meta_result or _has_meta_tensor([args, kwargs]):
            return result
        frame = inspect.currentframe()
        while frame is not None and (frame := frame.f_back) is not None:
            filename = frame.f_code.co_filename
            if filename.startswith(HOST_SIDE_PATHS):
                with torch.device("cpu"):
                    return func(*args, **kwargs)
            if not Path(filename).is_relative_to(TORCH_DIRECTORY):
                self.source_locations.append(f"{filename}, line {frame.f_lineno}")
                break
        return result


def _has_meta_tensor(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_has_meta_tensor, value.values() if isinstance(value, dict) else value))
    return isinstance(value, torch.Tensor) and value.is_meta


@contextmanager
def track_default_device_tensors() -> Iterator[list[str]]:
    """Set the default device to `meta`, so that it differs from the data's, as in a GPU run.

    Yields a list that collects the source lines that create a tensor without `device=`.
    """
    with torch.device("meta"), _DefaultDeviceTracker() as tracker:
        yield tracker.source_locations
