"""Reads arrays from untrusted files without unpickling arbitrary objects."""

import pickle
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from arena.contracts.errors import InputError

MAX_BYTES = 1 << 32
_NPY_MAGIC = b"\x93N"
_ZIP_MAGIC = b"PK"
_PICKLE_HINT = (
    "Unpickling can execute arbitrary code. Save numeric arrays with numpy.save or safetensors."
)


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Return the arrays of the .npy, .npz or .safetensors file `path`, by name.

    The single array of a .npy file has the name `""`.
    """
    with translate_read_errors(path):
        with path.open("rb") as file:
            magic = file.read(2)
        validate_size(path, path.stat().st_size)
        if path.suffix.lower() == ".safetensors":
            return {name: to_array(tensor) for name, tensor in load_file(path).items()}
        if magic == _NPY_MAGIC:
            return {"": np.load(path, allow_pickle=False)}
        if magic[:1] == pickle.PROTO:
            raise InputError(f"{path} is a pickle. {_PICKLE_HINT}")
        if magic != _ZIP_MAGIC:
            raise InputError(f"{path} is not a .npy, .npz or .safetensors file.")
        with np.load(path, allow_pickle=False) as archive:
            validate_size(path, sum(member.file_size for member in archive.zip.infolist()))
            if any(name.endswith(".pkl") for name in archive):
                raise InputError(f"{path} is a pickle from torch.save. {_PICKLE_HINT}")
            return {name: np.asarray(archive[name]) for name in archive}


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Raise `InputError` in place of any error of reading the array file `path`."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (
        ValueError,
        EOFError,
        MemoryError,
        SafetensorError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        # NumPy reports an object array as a plain ValueError, so only its text identifies it.
        if "allow_pickle" in str(error):
            raise InputError(f"{path} contains pickled Python objects. {_PICKLE_HINT}") from None
        raise InputError(f"Cannot read {path}, which may be corrupt: {error}") from None


def to_array(values: Any) -> NDArray[Any]:
    """Convert a tensor or an array-like to a NumPy array. Half-precision tensors become float32."""
    if not isinstance(values, Tensor):
        return np.asarray(values)
    is_low_precision = values.is_floating_point() and values.element_size() < 4
    return (values.float() if is_low_precision else values).numpy(force=True)


def validate_size(path: Path, byte_count: int) -> None:
    """Raise `InputError` if `byte_count`, the size of the contents of `path`, exceeds the limit."""
    if byte_count > MAX_BYTES:
        raise InputError(f"{path} contains {byte_count:,} bytes; the limit is {MAX_BYTES:,}.")
