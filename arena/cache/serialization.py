"""Converts models, keys and judges to and from bytes, for the store."""

import io
import pickle
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn
from torch.nn.utils import parametrize

from arena.cache.pickle_compat import Pickler
from arena.contracts.row_file import RowFile

MAX_GPU_COUNT = 64
T = TypeVar("T")


class _LoadOptions(NamedTuple):
    shared: Mapping[str, Any]
    device: torch.device
    open_file: Callable[..., RowFile] | None


_LOAD_OPTIONS: ContextVar[_LoadOptions] = ContextVar("load options")


def to_bytes(
    value: Any, shared: Mapping[str, Any], files: dict[str, RowFile] | None = None
) -> memoryview:
    """Pickle `value`. Objects in `shared` are stored by name, and views without their base.

    The files of lazy tensors are stored by digest and added to `files`; by path if it is `None`.
    """
    shared_names = {id(item): name for name, item in shared.items()}

    class ArtifactPickler(Pickler):
        # Unlike `persistent_id`, this is not called for strings, numbers and plain collections.
        def reducer_override(self, item: Any) -> Any:
            if id(item) in shared_names:
                return _get_shared_object, (shared_names[id(item)],)
            if type(item) is torch.Tensor:
                return _reduce_tensor(item)
            if type(item) is RowFile and files is not None:
                files[item.digest] = item
                return _open_row_file, (item.digest, item.shape, item.dtype)
            if issubclass(type(item), torch.jit.ScriptModule):
                return _reduce_script_module(item)
            if issubclass(type(item), nn.Module) and parametrize.is_parametrized(item):
                return _reduce_parametrized_module(item)
            return super().reducer_override(item)

    stream = io.BytesIO()
    ArtifactPickler(stream, protocol=5).dump(value)
    return stream.getbuffer()


def from_bytes(
    data: bytes,
    shared: Mapping[str, Any],
    device: torch.device,
    open_file: Callable[..., RowFile] | None = None,
) -> Any:
    """Invert `to_bytes`. Tensors that were on any GPU are loaded onto `device`.

    `open_file(digest, shape, dtype)` returns one of the `files` of `to_bytes`.
    """
    token = _LOAD_OPTIONS.set(_LoadOptions(shared, device, open_file))
    try:
        return pickle.loads(data)
    finally:
        _LOAD_OPTIONS.reset(token)


def copy_by_pickling(value: T, shared: Mapping[str, Any], device: torch.device) -> T:
    """Return a copy of `value`, as a job would load it from the store."""
    return from_bytes(bytes(to_bytes(value, shared)), shared, device)


def _get_shared_object(name: str) -> Any:
    return _LOAD_OPTIONS.get().shared[name]


def _open_row_file(*arguments: Any) -> RowFile:
    open_file = _LOAD_OPTIONS.get().open_file
    assert open_file is not None
    return open_file(*arguments)


def _reduce_tensor(tensor: torch.Tensor) -> Any:
    """Pickle a dense tensor as its bytes, which load several times faster than by `torch.load`."""
    copy = tensor.detach().clone()
    if copy.layout != torch.strided or copy.is_quantized or copy.is_nested or copy.is_meta:
        torch.save(copy, archive := io.BytesIO())
        return _load_saved_tensor, (archive.getvalue(),)
    memory = copy.as_strided((copy.numel(),), (1,)).cpu().view(torch.uint8).numpy()
    layout = copy.dtype, tuple(copy.shape), copy.stride(), copy.is_cuda
    return _load_dense_tensor, (pickle.PickleBuffer(memory.data), *layout)


def _load_saved_tensor(archive: bytes) -> torch.Tensor:
    device = str(_LOAD_OPTIONS.get().device)
    map_location = {f"cuda:{index}": device for index in range(MAX_GPU_COUNT)}
    return torch.load(io.BytesIO(archive), map_location, weights_only=False)


def _load_dense_tensor(
    memory: bytearray,
    dtype: torch.dtype,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    is_cuda: bool,
) -> torch.Tensor:
    # A new allocation has torch's alignment, on which the rounding of some kernels depends.
    device = _LOAD_OPTIONS.get().device if is_cuda else "cpu"
    tensor = torch.empty_strided(shape, strides, dtype=dtype, device=device)
    if memory:
        flat = tensor.as_strided((tensor.numel(),), (1,))
        flat.view(torch.uint8).copy_(torch.frombuffer(memory, dtype=torch.uint8))
    return tensor


def _reduce_parametrized_module(module: Any) -> Any:
    """Pickle a module with parametrizations, whose generated class refuses to be pickled."""
    base_class: Any = parametrize.type_before_parametrizations(module)
    arguments = base_class, list(module.parametrizations)
    return _create_parametrized_module, arguments, base_class.__getstate__(module)


def _create_parametrized_module(base_class: type[nn.Module], names: list[str]) -> nn.Module:
    """Return a module in which each of `names` is parametrized. Its state is set afterwards."""
    module = nn.Module()
    for name in names:
        module.register_buffer(name, torch.empty(0))
    module.__class__ = base_class
    for name in names:
        parametrize.register_parametrization(module, name, nn.Identity(), unsafe=True)
    return module


def _reduce_script_module(module: torch.jit.ScriptModule) -> Any:
    """Pickle a TorchScript module as its archive, and an empty tensor that tracks its device."""
    archive = io.BytesIO()
    torch.jit.save(module, archive)
    device = next((tensor.device for tensor in module.state_dict().values()), None)
    return _load_script_module, (archive.getvalue(), torch.empty(0, device=device))


def _load_script_module(archive: bytes, device_marker: torch.Tensor) -> Any:
    return torch.jit.load(io.BytesIO(archive), map_location=device_marker.device)
