"""Reads the rows of large arrays in .npy and .npz files one at a time."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from arena.contracts.errors import InputError
from arena.io.arrays import read_arrays, translate_read_errors, validate_size


@dataclass(frozen=True)
class ArrayStream:
    """An array in the file `path`, or in its archive `member`. Each iteration reads it again."""

    path: Path
    member: str | None
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        with translate_read_errors(self.path), _open_member(self.path, self.member) as stream:
            stream.read(self.offset)
            for _ in range(self.shape[0]):
                yield np.frombuffer(stream.read(row_bytes), self.dtype).reshape(self.shape[1:])


def stream_arrays(path: Path) -> dict[str, NDArray[Any] | ArrayStream]:
    """Return the arrays of `path` as `read_arrays` does, but without reading the large ones.

    A C-ordered numeric array of 3 or more dimensions is an `ArrayStream`, of unlimited size.
    """
    with translate_read_errors(path):
        with path.open("rb") as file:
            if file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
                return {"": _open_array(path, None, path.stat().st_size)}
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                sizes = {member.filename: member.file_size for member in archive.infolist()}
            if not any(name.endswith(".pkl") for name in sizes):
                return {
                    name.removesuffix(".npy"): _open_array(path, name, size)
                    for name, size in sizes.items()
                    if name.endswith(".npy")
                }
    return dict(read_arrays(path))


def _open_array(path: Path, member: str | None, byte_count: int) -> NDArray[Any] | ArrayStream:
    with _open_member(path, member) as stream:
        is_version_1 = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, is_fortran_order, dtype = read_header(stream)
        if len(shape) < 3 or is_fortran_order or dtype.kind not in "biuf":
            validate_size(path, byte_count)
            stream.seek(0)
            return npy.read_array(stream, allow_pickle=False)
        if stream.tell() + math.prod(shape) * dtype.itemsize > byte_count:
            raise InputError(
                f"Cannot read {path}, which may be corrupt: an array of shape {list(shape)} and "
                f"dtype {dtype} has only {byte_count:,} bytes."
            )
        return ArrayStream(path, member, stream.tell(), shape, dtype)


@contextmanager
def _open_member(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    if member is None:
        with path.open("rb") as file:
            yield file
    else:
        with zipfile.ZipFile(path) as archive, archive.open(member) as stream:
            yield stream
