"""A cache of one output row for each input row, shared by all workers and runs of a store.

A namespace is a directory of immutable segments, each named by the hash of its contents. A worker
claims the rows that it is computing, so that concurrent workers compute each row only once.
"""

import io
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from torch import Tensor

from arena.cache.hashing import hash_values
from arena.cache.store import Store, write_atomically
from arena.contracts.row_file import ROW_FILE_DIRECTORY

KEY_BYTES = 16
MIN_MAPPED_BYTES = 1 << 22
_ACTIVE_STORE: ContextVar[Store | None] = ContextVar("store", default=None)
_IS_BYPASSED: ContextVar[bool] = ContextVar("bypass", default=False)


@contextmanager
def activate_store(store: Store) -> Iterator[None]:
    """Make every `RowCache` and every new `LazyTensor` use `store` within the block."""
    token = _ACTIVE_STORE.set(store)
    directory_token = ROW_FILE_DIRECTORY.set(store.scratch_directory)
    try:
        yield
    finally:
        ROW_FILE_DIRECTORY.reset(directory_token)
        _ACTIVE_STORE.reset(token)


@contextmanager
def bypass_row_caches() -> Iterator[None]:
    """Make every `RowCache` compute its rows and keep none, as a long-running service requires."""
    token = _IS_BYPASSED.set(True)
    try:
        yield
    finally:
        _IS_BYPASSED.reset(token)


def get_active_store() -> Store | None:
    """Return the store of the tournament that is being planned or run, if any."""
    return _ACTIVE_STORE.get()


class RowCache:
    """Memoizes an expensive row-wise function, such as a frozen encoder or a remote model.

    `identity` must determine the function: plain values such as a model's revision and the version
    of the code that runs it. Outside a tournament, rows are kept until the process exits.
    """

    def __init__(self, *identity: object) -> None:
        self._name = hash_values(*identity)

    def count_missing(self, rows: Sequence[bytes]) -> int:
        """Return the number of distinct `rows` that `get_or_compute` would compute."""
        return len(self.find_missing(rows))

    def find_missing(self, rows: Sequence[bytes]) -> set[bytes]:
        """Return an identifier, unique among all caches, of each row that is not cached."""
        namespace, prefix = self._open_namespace(), bytes.fromhex(self._name)
        keys = set(map(xxhash.xxh3_128_digest, rows))
        if any(key not in namespace.rows for key in keys):
            namespace.load_new_segments()
        return {prefix + key for key in keys if key not in namespace.rows}

    def get_or_compute(
        self, rows: Sequence[bytes], compute: Callable[[list[int]], Tensor], chunk_size: int = 512
    ) -> Tensor:
        """Return the float32 output [n, width], on the CPU, for the non-empty `rows`.

        `rows` identify the inputs, as `Modality.rows` does. `compute(indices)` returns the outputs
        of at most `chunk_size` of them, and is called in the order of `rows`.
        """
        if _IS_BYPASSED.get():
            chunks = torch.arange(len(rows), device="cpu").split(chunk_size)
            return torch.cat([compute(chunk.tolist()).detach().float().cpu() for chunk in chunks])
        namespace, keys = self._open_namespace(), list(map(xxhash.xxh3_128_digest, rows))
        with suppress(KeyError):
            return namespace.read_rows(keys)
        missing = {key: index for index, key in enumerate(keys) if key not in namespace.rows}
        while missing:
            with namespace.claim_keys(missing, chunk_size) as claimed:
                if claimed:
                    outputs = compute([missing[key] for key in claimed])
                    namespace.add_segment(claimed, outputs.detach().float().cpu().numpy())
            missing = {key: index for key, index in missing.items() if key not in namespace.rows}
        return namespace.read_rows(keys)

    def _open_namespace(self) -> "_Namespace":
        return _get_namespace(_get_root_directory(), self._name)


class RowCounter:
    """A count that all workers and runs of a store share. Pruning the store does not reset it."""

    def __init__(self, *identity: object) -> None:
        self.name = hash_values("counter", *identity)

    def read_count(self) -> int:
        """Return the number of rows reserved so far."""
        file = _get_root_directory() / self.name / "count"
        return int(file.read_bytes()) if file.exists() else 0

    def reserve_rows(self, row_count: int, max_count: int | None) -> bool:
        """Add `row_count` and return true, unless the count would exceed `max_count`."""
        directory = _get_root_directory() / self.name
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(directory / "count.lock"):
            count = self.read_count() + row_count
            if max_count is not None and count > max_count:
                return False
            write_atomically(directory / "count", str(count).encode())
        return True


def _get_root_directory() -> Path:
    store = get_active_store()
    return store.row_directory if store else Path(_get_process_directory().name)


class _Namespace:
    """This process's index of the segments in `directory`, which are memory-mapped."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._loaded_names: set[str] = set()
        self.rows: dict[bytes, memoryview] = {}

    def read_rows(self, keys: list[bytes]) -> Tensor:
        """Return a new tensor of the rows `keys`, or raise `KeyError` if one is not loaded."""
        content = bytearray().join(map(self.rows.__getitem__, keys))
        return torch.frombuffer(content, dtype=torch.float32).view(len(keys), -1)

    def load_new_segments(self) -> None:
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in sorted(set(os.listdir(self._directory)) - self._loaded_names):  # noqa: PTH208
            if name.endswith(".npy"):
                with suppress(FileNotFoundError):
                    self._load_segment(self._directory / name)

    def add_segment(self, keys: list[bytes], values: NDArray[np.float32]) -> None:
        if values.ndim != 2 or len(values) != len(keys):
            raise ValueError(f"compute() must return [{len(keys)}, width], got {[*values.shape]}.")
        dtype = [("key", f"V{KEY_BYTES}"), ("value", np.float32, values.shape[1:])]
        segment, stream = np.empty(len(keys), dtype), io.BytesIO()
        segment["key"], segment["value"] = np.frombuffer(b"".join(keys), f"V{KEY_BYTES}"), values
        np.save(stream, segment)
        file = self._directory / f"{xxhash.xxh3_128_hexdigest(stream.getbuffer())}.npy"
        write_atomically(file, stream.getbuffer())
        self._load_segment(file)

    @contextmanager
    def claim_keys(self, keys: dict[bytes, int], max_count: int) -> Iterator[list[bytes]]:
        """Yield the first keys that no worker has computed or claimed, and hold them meanwhile.

        If other workers hold all the missing keys, wait for one of them and yield none.
        """
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        claim = self._directory / f"{uuid.uuid4().hex}.claim"
        claim_lock = FileLock(claim.with_suffix(".lock"))
        try:
            with FileLock(self._directory / "claims.lock"):
                holders = self._read_live_claims()
                self.load_new_segments()
                missing = [key for key in keys if key not in self.rows]
                claimed = [key for key in missing if key not in holders][:max_count]
                claim_lock.acquire()
                claim.write_bytes(b"".join(claimed))
            if missing and not claimed:
                with FileLock(holders[missing[0]]):
                    pass
            yield claimed
        finally:
            claim.unlink(missing_ok=True)
            claim_lock.release()
            claim.with_suffix(".lock").unlink(missing_ok=True)

    def _read_live_claims(self) -> dict[bytes, Path]:
        """Return the lock file that guards each claimed key. A killed worker's claim is removed."""
        holders: dict[bytes, Path] = {}
        for claim in self._directory.glob("*.claim"):
            lock_file = claim.with_suffix(".lock")
            try:
                with FileLock(lock_file, timeout=0):
                    claim.unlink(missing_ok=True)
                lock_file.unlink(missing_ok=True)
            except Timeout:
                with suppress(FileNotFoundError):
                    holders |= dict.fromkeys(_split_keys(claim.read_bytes()), lock_file)
        return holders

    def _load_segment(self, file: Path) -> None:
        content = file.read_bytes()
        if xxhash.xxh3_128_hexdigest(content) != file.stem:
            file.unlink()  # Its rows are computed again.
            return
        os.utime(file)
        # Each mapping holds a file descriptor, so small segments are read into memory.
        is_large = len(content) > MIN_MAPPED_BYTES
        segment: Any = np.load(file, mmap_mode="r") if is_large else np.load(io.BytesIO(content))
        records, size = np.asarray(segment).view(np.uint8).data, segment.itemsize
        for index, key in enumerate(_split_keys(segment["key"].tobytes())):
            self.rows.setdefault(key, records[index * size + KEY_BYTES : (index + 1) * size])
        self._loaded_names.add(file.name)


def _split_keys(content: bytes) -> list[bytes]:
    return [content[start : start + KEY_BYTES] for start in range(0, len(content), KEY_BYTES)]


@cache
def _get_namespace(root_directory: Path, name: str) -> _Namespace:
    return _Namespace(root_directory / name)


@cache
def _get_process_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="arena-rows-")


def clear_row_indices() -> None:
    """Free this process's indices. The segments stay in the store."""
    _get_namespace.cache_clear()
