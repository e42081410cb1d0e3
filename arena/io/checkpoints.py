"""Reads the state dicts in an untrusted checkpoint, without running code from it."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import torch
from safetensors import safe_open
from torch import Tensor

from arena.contracts.errors import InputError
from arena.io.arrays import validate_size

StateDict = dict[str, Any]

STANDARD_LOCATIONS = ("state_dict.", "model_state_dict.", "model.")
"""The entries in which a checkpoint conventionally has its main model, in order of preference."""
_MAX_DEPTH = 4
_SAVE_HINT = "Unpickling can execute arbitrary code. Save model.state_dict() alone."


class _Placeholder:
    """Replaces a pickled object such as an `argparse.Namespace`, whose class is never imported."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _MappingPlaceholder:
    """Replaces a subclass of `dict`. torch's unpickler sets items only in built-in mappings."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return the main state dict in `path`, a safetensors or `torch.save` file."""
    state_dicts = read_state_dicts(path)
    location = next((name for name in STANDARD_LOCATIONS if name in state_dicts), None)
    if location is None and len(state_dicts) > 1:
        raise InputError(
            f"{path} contains several state dicts, and none is under the key `state_dict`."
        )
    return state_dicts[location or next(iter(state_dicts))]


def read_state_dicts(path: Path) -> dict[str, StateDict]:
    """Return each mapping with tensors in the checkpoint `path`, by its location.

    A location is the keys that lead to the mapping, each followed by a dot: "" or "state_dict.".
    """
    object_types: list[str] = []
    try:
        validate_size(path, path.stat().st_size)
        with path.open("rb") as file:
            header = file.read(64)
            if header[8:10] == b'{"':
                checkpoint: Any = _read_safetensors(path)
            elif header.startswith((b"PK\x03\x04", pickle.PROTO)):
                with _suspend_safe_globals():
                    object_types = _list_object_types(path) if header.startswith(b"PK") else []
                    checkpoint = _unpickle_tensors(file, object_types)
            else:
                raise InputError(
                    f"{path} is not a safetensors or torch.save checkpoint: "
                    f"{_describe_header(header)}."
                )
    except InputError:
        raise
    except pickle.UnpicklingError:
        found = ", ".join(object_types[:6]) or "objects or a pickle_protocol other than 2"
        raise InputError(f"{path} contains more than weights: {found}. {_SAVE_HINT}") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except Exception as error:  # On corrupt bytes, torch's unpickler raises any type.
        raise InputError(f"Cannot read {path}, which may be truncated: {error}") from None
    if state_dicts := _find_state_dicts(checkpoint):
        return state_dicts
    if object_types:
        found = ", ".join(object_types[:6])
        raise InputError(f"{path} contains no state dict, but the objects {found}. {_SAVE_HINT}")
    raise InputError(f"{path} contains no state dict, got a {type(checkpoint).__name__}.")


def _read_safetensors(path: Path) -> StateDict:
    with safe_open(path, "pt") as file:
        state: StateDict = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        metadata = file.metadata() or {}
    # `save_model` stores a shared tensor once, and its other names in the metadata.
    return {alias: state[name] for alias, name in metadata.items() if name in state} | state


@contextmanager
def _suspend_safe_globals() -> Iterator[None]:
    """Empty torch's process-wide allowlist, so that imported libraries do not affect a load."""
    safe_globals = torch.serialization.get_safe_globals()
    torch.serialization.clear_safe_globals()
    try:
        yield
    finally:
        torch.serialization.add_safe_globals(safe_globals)


def _list_object_types(path: Path) -> list[str]:
    """Return the classes and functions in the archive `path` that `weights_only` disallows."""
    with zipfile.ZipFile(path) as archive:
        validate_size(path, sum(member.file_size for member in archive.infolist()))
        names = {Path(name).name for name in archive.namelist()}
    if "constants.pkl" in names:
        raise InputError(
            f"{path} is a TorchScript archive, which contains code. Save its weights with "
            "torch.save(torch.jit.load(FILE).state_dict(), NEW_FILE)."
        )
    if "data.pkl" not in names:
        raise InputError(f"{path} is a zip archive, but not a torch.save checkpoint.")
    return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))


def _unpickle_tensors(file: BinaryIO, object_types: list[str]) -> Any:
    """Load `file` with `weights_only`, and with a placeholder for each of `object_types`."""
    placeholders: list[Any] = [
        (_MappingPlaceholder if name.lower().endswith("dict") else _Placeholder, name)
        for name in object_types
    ]
    file.seek(0)
    with torch.serialization.safe_globals(placeholders):
        return torch.load(file, map_location="cpu", weights_only=True)


def _find_state_dicts(checkpoint: Any) -> dict[str, StateDict]:
    """Search `checkpoint` breadth first, for mappings from names to tensors."""
    state_dicts: dict[str, StateDict] = {}
    level, visited = {"": checkpoint}, set()
    for _ in range(_MAX_DEPTH):
        children: dict[str, Any] = {}
        for location, value in level.items():
            if not isinstance(value, Mapping | list | tuple) or id(value) in visited:
                continue
            visited.add(id(value))
            items = dict(value) if isinstance(value, Mapping) else dict(enumerate(value))
            named = {key: item for key, item in items.items() if isinstance(key, str)}
            if any(isinstance(item, Tensor) for item in named.values()):
                state_dicts[location] = named
            children |= {f"{location}{key}.": item for key, item in items.items()}
        level = children
    return state_dicts


def _describe_header(header: bytes) -> str:
    if not header:
        return "it is empty"
    if header.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Run `git lfs pull`"
    return f"it starts with {repr(header[:40])[1:]}. Its download may have failed"
