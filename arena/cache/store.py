"""The content-addressed cache of finished jobs.

`jobs/KEY.json` holds a job's record and the hashes of its artifacts, and `objects/HASH` holds one
artifact. Both are written atomically and verified when read, so concurrent runs can share a store
and a killed run leaves no partial entry. The file of a lazy tensor is an artifact too: it is
memory-mapped, and verified once by each process.
"""

import hashlib
import json
import os
import re
import tempfile
import time
from collections.abc import Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict
from weakref import WeakValueDictionary

import platformdirs
import xxhash

from arena.contracts.errors import InputError
from arena.contracts.row_file import RowFile

SECONDS_PER_DAY = 86_400
WRITE_GRACE_SECONDS = 3600
"""An unreferenced file younger than this may belong to an entry that is being written."""
STORE_FILE_PATTERN = re.compile(r"[0-9a-f]{32}(\.json|\.npy)?|tmp\w+\.part")
_VERIFIED_FILES: WeakValueDictionary[tuple[object, ...], RowFile] = WeakValueDictionary()


class CorruptEntryError(Exception):
    """The entry `key` is missing or fails its checksum, so its job must run again."""

    def __init__(self, key: str) -> None:
        super().__init__(key)
        self.key = key


class Usage(NamedTuple):
    """A number of jobs and the size of their files."""

    jobs: int
    bytes: int


class StoredRecord(NamedTuple):
    """A finished job's JSON record, with its provenance."""

    record: Any
    version: str
    """The hash of the artifacts, which distinguishes two non-deterministic runs of one job."""
    input_versions: dict[str, str]
    """The `version` of each dependency when the job ran, by key."""
    seconds: float
    metrics: dict[str, float]
    """What the job's plugins passed to `log_metric`."""


class _Entry(TypedDict):
    record: Any
    input_versions: dict[str, str]
    seconds: float
    metrics: NotRequired[dict[str, float]]
    objects: dict[str, tuple[str, int]]
    """The hash and the size of each artifact, by name."""


class Store:
    """A private cache directory. It holds pickles, so only its owner may have write access."""

    def __init__(self, root: Path | str | None = None) -> None:
        default = platformdirs.user_cache_path("extraction-arena") / "store"
        self.root = Path(root or os.environ.get("ARENA_STORE") or default).expanduser().absolute()
        self._jobs, self._objects = self.root / "jobs", self.root / "objects"
        self.row_directory = self.root / "rows"
        """The segments of every `RowCache`."""
        self.scratch_directory = self._objects
        """The directory of new `RowFile`s, from which `write_entry` renames them."""

    def create_directories(self) -> None:
        """Create the store's directories. Raise if another user has write access to them."""
        try:
            for directory in (self.root, self._jobs, self._objects, self.row_directory):
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot use {self.root} as the store: {error.strerror}.") from None
        if os.name != "posix":
            return
        for directory in (self._jobs, self._objects, self.row_directory):
            if directory.stat().st_uid != os.getuid() or directory.stat().st_mode & 0o022:
                raise InputError(
                    f"Other users can write to {directory}, and unpickling their files would run "
                    "their code. Set --store to a private directory."
                )

    def read_record(self, key: str) -> StoredRecord | None:
        """Return the record of the job `key` and mark it as used; `None` if missing or corrupt."""
        try:
            entry = self._read_complete_entry(key)
            os.utime(f"{self._jobs}/{key}.json")
        except (CorruptEntryError, FileNotFoundError):
            return None
        version = _compute_checksum(key, repr(entry["objects"]).encode()).decode()
        return StoredRecord(
            entry["record"],
            version,
            entry["input_versions"],
            entry["seconds"],
            entry.get("metrics", {}),
        )

    def write_entry(
        self,
        key: str,
        record: object,
        artifacts: Mapping[str, memoryview | RowFile],
        input_versions: Mapping[str, str] | None = None,
        seconds: float = 0,
        metrics: Mapping[str, float] | None = None,
    ) -> None:
        """Store the JSON `record` and the serialized `artifacts` of the job `key`."""
        entry: _Entry = {
            "record": record,
            "input_versions": dict(input_versions or {}),
            "seconds": seconds,
            "objects": {
                name: (data.digest, len(data.content))
                if isinstance(data, RowFile)
                else (xxhash.xxh3_128_hexdigest(data), len(data))
                for name, data in artifacts.items()
            },
        }
        if metrics:
            entry["metrics"] = dict(metrics)
        body = json.dumps(entry, allow_nan=False).encode()
        if not (self._jobs.is_dir() and self._objects.is_dir()):
            self.create_directories()
        for name, data in artifacts.items():
            path = self._objects / entry["objects"][name][0]
            if isinstance(data, RowFile):
                _move_row_file(data, path)
            else:
                write_atomically(path, data)
        write_atomically(self._jobs / f"{key}.json", _compute_checksum(key, body) + b"\n" + body)

    def remove_entries(self, keys: Set[str]) -> None:
        """Delete the jobs `keys`, and those of their artifacts that no other job has."""
        removed: set[str] = set()
        retained: set[str] = set()
        for file in self._jobs.glob("*.json"):
            with suppress(CorruptEntryError):
                names = (name for name, _ in self._read_entry(file.stem)["objects"].values())
                (removed if file.stem in keys else retained).update(names)
        files = [self._objects / name for name in removed - retained]
        for file in (*files, *(self._jobs / f"{key}.json" for key in keys)):
            file.unlink(missing_ok=True)

    def has_artifact(self, key: str, name: str) -> bool:
        """Return whether the job `key` has an artifact `name`."""
        return name in self._read_entry(key)["objects"]

    def read_artifact(self, key: str, name: str) -> bytes:
        """Return the artifact `name` of the job `key`, or raise `CorruptEntryError`."""
        expected_hash, _ = self._read_entry(key)["objects"][name]
        try:
            data = _read_file(f"{self._objects}/{expected_hash}")
        except FileNotFoundError:
            raise CorruptEntryError(key) from None
        if xxhash.xxh3_128_hexdigest(data) != expected_hash:
            (self._objects / expected_hash).unlink(missing_ok=True)
            raise CorruptEntryError(key)
        return data

    def open_row_file(self, key: str, digest: str, shape: tuple[int, ...], dtype: str) -> RowFile:
        """Map the artifact `digest` of the job `key`, or raise `CorruptEntryError`."""
        path = self._objects / digest
        try:
            with path.open("rb") as stream:
                stat = os.fstat(stream.fileno())
                identity = path, stat.st_ino, stat.st_size, stat.st_mtime_ns, shape, dtype
                if file := _VERIFIED_FILES.get(identity):
                    return file
                hasher = hashlib.file_digest(stream, xxhash.xxh3_128)
            if hasher.hexdigest() != digest:
                path.unlink()
                raise CorruptEntryError(key)
            file = _VERIFIED_FILES[identity] = RowFile(path, digest, shape, dtype)
        except FileNotFoundError:
            raise CorruptEntryError(key) from None
        return file

    def usage(self) -> Usage:
        """Return the number of stored jobs and their total size."""
        return _summarize_files(self._stat_files())

    def prune(self, days: float) -> Usage:
        """Remove jobs unused for `days`, truncated entries and orphans. Return what was removed.

        A run in progress recomputes any entry that it loses.
        """
        stats, now = self._stat_files(), time.time()
        retained: set[Path] = set()
        referenced: set[Path] = set()
        for file in (file for file in stats if file.suffix == ".json"):
            referenced.add(file)
            with suppress(CorruptEntryError):
                artifacts = self._read_complete_entry(file.stem)["objects"].values()
                artifact_files = {self._objects / name for name, _ in artifacts}
                referenced |= artifact_files
                if now - stats[file].st_mtime < days * SECONDS_PER_DAY:
                    retained |= {file, *artifact_files}
        for file in (file for file in stats if file.suffix == ".npy"):
            referenced.add(file)
            if now - stats[file].st_mtime < days * SECONDS_PER_DAY:
                retained.add(file)
        grace_seconds = min(WRITE_GRACE_SECONDS, days * SECONDS_PER_DAY)
        expired = {
            file: stat
            for file, stat in stats.items()
            if file not in retained and (file in referenced or now - stat.st_mtime >= grace_seconds)
        }
        for file in expired:
            file.unlink(missing_ok=True)
        return _summarize_files(expired)

    def _stat_files(self) -> dict[Path, os.stat_result]:
        stats = {}
        for file in (
            *self._jobs.glob("*"),
            *self._objects.glob("*"),
            *self.row_directory.glob("*/*"),
        ):
            if STORE_FILE_PATTERN.fullmatch(file.name):
                with suppress(FileNotFoundError):
                    stats[file] = file.stat()
        return stats

    def _read_complete_entry(self, key: str) -> _Entry:
        """Return the entry `key` if all its artifacts exist with the expected size."""
        entry = self._read_entry(key)
        with suppress(FileNotFoundError):
            artifacts = entry["objects"].values()
            if all(os.stat(f"{self._objects}/{name}").st_size == size for name, size in artifacts):
                return entry
        raise CorruptEntryError(key)

    def _read_entry(self, key: str) -> _Entry:
        try:
            checksum, _, body = _read_file(f"{self._jobs}/{key}.json").partition(b"\n")
        except FileNotFoundError:
            raise CorruptEntryError(key) from None
        if checksum != _compute_checksum(key, body):
            raise CorruptEntryError(key)
        return json.loads(body)


def _read_file(path: str) -> bytes:
    """Read `path`, a string because building a `Path` takes longer than reading a small file."""
    with open(path, "rb", buffering=0) as stream:
        return stream.readall()


def _summarize_files(stats: Mapping[Path, os.stat_result]) -> Usage:
    job_count = sum(file.suffix == ".json" for file in stats)
    return Usage(job_count, sum(stat.st_size for stat in stats.values()))


def _compute_checksum(key: str, body: bytes) -> bytes:
    return xxhash.xxh3_128_hexdigest(key.encode() + body).encode()


def _move_row_file(file: RowFile, path: Path) -> None:
    """Make `path` hold `file`: by renaming it if it is beside `path`, and else by copying it."""
    if file.path.parent == path.parent:
        with suppress(FileNotFoundError):  # A pruned file is still readable through its mapping.
            file.path = file.path.replace(path)
            return
    write_atomically(path, memoryview(file.content))


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    descriptor, temporary_path = tempfile.mkstemp(dir=path.parent, suffix=".part")
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(data)
        Path(temporary_path).replace(path)
    finally:
        Path(temporary_path).unlink(missing_ok=True)
