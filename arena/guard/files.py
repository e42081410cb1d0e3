"""A guard's directory: its manifest, and files that only their owner can access."""

import hashlib
import os
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from arena.contracts.access import Access
from arena.contracts.errors import InputError, make_validation_error
from arena.io.versioned_json import parse_versioned_json
from arena.tables.column_types import Calibration

FORMAT_VERSION = 1
MANIFEST_NAME = "guard.json"


class ComponentEntry(BaseModel):
    """A component with all its parameters, so that a later change of a default has no effect."""

    label: str
    name: str
    parameters: dict[str, Any]


class VerifierEntry(ComponentEntry):
    calibration: Calibration
    key_count: int
    """The number of keys that are compared, if `calibration` is `keys`."""


class Manifest(BaseModel):
    """The contents of `guard.json`, which holds no secret."""

    format: int = FORMAT_VERSION
    arena: str
    task: str
    alpha: float
    budget: int
    """The query count of the benign clients on which the monitor is calibrated."""
    accuracy: float
    undefended_accuracy: float
    victim_fields: list[Access]
    backbone: ComponentEntry
    external_victim: ComponentEntry | None
    training: dict[str, Any]
    defense: ComponentEntry
    verifier: VerifierEntry | None
    monitor: ComponentEntry | None
    files: dict[str, str] = {}
    """The SHA-256 of `NAME.safetensors`, by `NAME`."""


class GuardFiles:
    """A guard's `manifest`, and the `contents` of its other files or their `directory`."""

    def __init__(
        self, manifest: Manifest, contents: Mapping[str, bytes], directory: Path | None = None
    ) -> None:
        self.manifest, self.contents, self._directory = manifest, dict(contents), directory

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Read the manifest in `directory`. The other files are read on use."""
        path = directory / MANIFEST_NAME
        content = _read_private_file(path)
        document = parse_versioned_json(content, path, "the manifest of a guard", FORMAT_VERSION)
        try:
            return cls(Manifest.model_validate(document), {}, directory.absolute())
        except ValidationError as error:
            raise make_validation_error(f"In {path}", error) from None

    def read_file(self, name: str) -> bytes:
        """Return the verified contents of `NAME.safetensors`."""
        if self._directory is None:
            return self.contents[name]
        path = self._directory / f"{name}.safetensors"
        content = _read_private_file(path)
        if hashlib.sha256(content).hexdigest() != self.manifest.files.get(name):
            raise InputError(f"{path} is corrupt, or belongs to another guard: restore a backup.")
        if os.name == "posix" and path.stat().st_mode & self._directory.stat().st_mode & 0o044:
            warnings.warn(
                f"Other users can read the secret {path}. Run: chmod -R go= {self._directory}",
                stacklevel=2,
            )
        return content

    def write_directory(self, directory: Path) -> None:
        """Write the manifest and `contents` to the new `directory`."""
        hashes = {name: hashlib.sha256(data).hexdigest() for name, data in self.contents.items()}
        manifest = self.manifest.model_copy(update={"files": hashes}).model_dump_json(indent=1)
        files = {f"{name}.safetensors": data for name, data in self.contents.items()}
        write_private_directory(directory, files | {MANIFEST_NAME: manifest.encode() + b"\n"})


def _read_private_file(path: Path) -> bytes:
    try:
        if os.name == "posix" and path.stat().st_mode & 0o022:
            raise InputError(
                f"Other users can write to {path}, so it may have been replaced. If it was not, "
                f"run: chmod -R go= {path.parent}"
            )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def validate_new_directory(directory: Path) -> None:
    """Raise `InputError` unless `directory` is absent or empty, and can be created."""
    try:
        if os.path.lexists(directory) and (not directory.is_dir() or any(directory.iterdir())):
            raise InputError(
                f"{directory} exists, and is never replaced: a key cannot be recovered. Choose a "
                "new directory."
            )
        directory.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror}.") from None


def write_private_directory(directory: Path, files: Mapping[str, bytes]) -> None:
    """Create `directory` with all `files` or not at all, accessible to its owner only."""
    validate_new_directory(directory)
    target = directory.resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".arena-", dir=target.parent) as parent:
            staging = Path(parent) / "files"
            staging.mkdir(mode=0o700)
            for name, content in files.items():
                write_private_file(staging / name, content)
            staging.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror}.") from None


def write_private_file(path: Path, content: bytes) -> None:
    """Create `path`, which must not exist, accessible to its owner only."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
    except BaseException:
        path.unlink()
        raise
