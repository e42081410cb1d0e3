"""Arrays in immutable files, memory-mapped so that all processes share one copy."""

import math
import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from arena.contracts.errors import InputError

RESERVED_DISK_BYTES = 1 << 28
"""The disk space that a new file must leave for the other entries of the store."""
ROW_FILE_DIRECTORY: ContextVar[Path | None] = ContextVar("row_file_directory", default=None)
"""The directory of new files: the active store's, or the temporary directory if `None`."""


class RowFile:
    """A read-only, C-ordered array of `shape` and `dtype` in `path`, whose hash is `digest`."""

    def __init__(self, path: Path, digest: str, shape: tuple[int, ...], dtype: str) -> None:
        self.path, self.digest, self.shape, self.dtype = path, digest, shape, dtype
        with path.open("rb") as stream:
            self.content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        self._rows = np.frombuffer(self.content, dtype).reshape(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return RowFile, (self.path, self.digest, self.shape, self.dtype)

    def read_rows(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        """Return a copy of the rows at `indices`."""
        rows = self._rows[indices]
        if hasattr(mmap, "MADV_DONTNEED"):
            # The pages stay in the page cache, but no longer count as this process's memory.
            self.content.madvise(mmap.MADV_DONTNEED)
        return rows


def validate_disk_space(byte_count: int) -> None:
    """Raise `InputError` unless the store's disk has space for `byte_count` bytes of inputs."""
    directory = ROW_FILE_DIRECTORY.get() or Path(tempfile.gettempdir())
    free_bytes = shutil.disk_usage(directory).free
    if byte_count + RESERVED_DISK_BYTES > free_bytes:
        raise InputError(
            f"The inputs require {(byte_count + RESERVED_DISK_BYTES) / 1e9:,.1f} GB in "
            f"{directory}, which has {free_bytes / 1e9:,.1f} GB free. Set --store to a larger "
            "disk, run `arena store prune`, or use fewer or smaller inputs."
        )


class RowFileWriter:
    """Appends rows of `row_shape` and `dtype` to a temporary file.

    The file is removed with this object and its `RowFile`, unless the store has renamed it.
    """

    def __init__(self, row_shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._row_shape, self._dtype, self._hasher = row_shape, dtype, xxhash.xxh3_128()
        descriptor, name = tempfile.mkstemp(dir=ROW_FILE_DIRECTORY.get(), suffix=".part")
        self._path, self._stream = Path(name), os.fdopen(descriptor, "wb")
        self.remove_file = weakref.finalize(self, _remove_file, self._path, self._stream)
        self.row_count = 0

    def append_rows(self, rows: NDArray[Any]) -> None:
        """Write `rows` after the earlier ones."""
        content = np.ascontiguousarray(rows, self._dtype).data
        validate_disk_space(content.nbytes)
        self._hasher.update(content)
        self._stream.write(content)
        self.row_count += len(rows)

    def close_file(self) -> RowFile:
        """Return the rows written so far. No more can be appended."""
        self._stream.close()
        shape = (self.row_count, *self._row_shape)
        file = RowFile(self._path, self._hasher.hexdigest(), shape, self._dtype.str)
        self.remove_file.detach()
        weakref.finalize(file, _remove_file, self._path, self._stream)
        return file


def _remove_file(path: Path, stream: BinaryIO) -> None:
    path.unlink(missing_ok=True)
    with suppress(OSError):  # Closing flushes, which fails again on a full disk.
        stream.close()


def write_row_file(
    batches: Iterable[NDArray[Any]], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> RowFile:
    """Write `batches`, which together have `shape` and `dtype`, with a `RowFileWriter`."""
    validate_disk_space(math.prod(shape) * dtype.itemsize)
    writer = RowFileWriter(shape[1:], dtype)
    try:
        for batch in batches:
            writer.append_rows(batch)
        if writer.row_count != shape[0]:
            raise ValueError(f"batches must have {shape[0]} rows in total, got {writer.row_count}.")
        return writer.close_file()
    finally:
        writer.remove_file()  # It does nothing after `close_file`.
