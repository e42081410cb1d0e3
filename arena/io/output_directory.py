"""Writes to an output directory without overwriting files that the user created or edited."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from arena.contracts.errors import InputError

FileContents: TypeAlias = Mapping[str, str | bytes]
"""File contents, by path relative to the output directory."""

Manifest: TypeAlias = dict[str, list[str]]
"""The content hashes that `write_files` wrote, by path relative to the output directory."""

MANIFEST_FILE_NAME = ".arena-files.json"
"""Stores a directory's `Manifest`. A file whose hash is not listed belongs to the user."""
STANDALONE_MARKER = "standalone"
"""Listed with the hashes of a file that is not part of a report, and so is never stale."""


def check_output_directory(directory: Path, file_names: Iterable[str]) -> None:
    """Create `directory`, and raise `InputError` unless all `file_names` can be written in it.

    Call this before a long computation, so that its results are not lost.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
        manifest = _read_manifest(directory)
        for name in file_names:
            path = directory / name
            known_hashes = manifest.get(name, [])
            if os.path.lexists(path) and _hash_content(path.read_bytes()) not in known_hashes:
                raise InputError(
                    f"{path} was edited or was not written by Extraction Arena, so it will not be "
                    "replaced. Move it, or pass a different --out."
                )
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror}.") from None


def check_files(directory: Path, files: FileContents) -> None:
    """Raise `InputError` if writing `files` to `directory` would change a file of the user's."""
    changed_names = [
        name
        for name, content in _encode_files(files).items()
        if not ((directory / name).is_file() and (directory / name).read_bytes() == content)
    ]
    check_output_directory(directory, changed_names)


def _encode_files(files: FileContents) -> dict[str, bytes]:
    return {
        name: content.encode() if isinstance(content, str) else content
        for name, content in files.items()
    }


def write_files(directory: Path, files: FileContents, *, is_standalone: bool = False) -> None:
    """Write all `files` to `directory`, or none if the disk is full; then delete stale files.

    If `is_standalone`, the files neither make others stale nor become stale.
    """
    contents = _encode_files(files)
    check_files(directory, contents)
    markers = [STANDALONE_MARKER] if is_standalone else []
    new_manifest = {name: [_hash_content(content), *markers] for name, content in contents.items()}
    old_manifest = _read_manifest(directory)
    # The interim manifest lists old and new hashes, in case the process is killed between files.
    interim_manifest = old_manifest | {
        name: old_manifest.get(name, []) + hashes for name, hashes in new_manifest.items()
    }
    writes = [
        (MANIFEST_FILE_NAME, _serialize_manifest(interim_manifest)),
        *contents.items(),
        (MANIFEST_FILE_NAME, _serialize_manifest(old_manifest | new_manifest)),
    ]
    temporary_paths = [
        (directory / name).with_name(f".{os.getpid()}-{index}.part")
        for index, (name, _) in enumerate(writes)
    ]
    try:
        for temporary_path, (_, content) in zip(temporary_paths, writes, strict=True):
            temporary_path.parent.mkdir(parents=True, exist_ok=True)
            with temporary_path.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
        for temporary_path, (name, _) in zip(temporary_paths, writes, strict=True):
            temporary_path.replace(directory / name)
        for path in [] if is_standalone else _find_stale_files(directory, old_manifest, contents):
            path.unlink()
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror}.") from None
    finally:
        for temporary_path in temporary_paths:
            with suppress(OSError):
                temporary_path.unlink()


def _find_stale_files(directory: Path, manifest: Manifest, new_files: FileContents) -> list[Path]:
    """Return the unedited files of `manifest` that remain from an earlier report.

    Such a file is not in `new_files`, but has the parent directory and suffix of one that is.
    """
    parents_and_suffixes = {(Path(name).parent, Path(name).suffix) for name in new_files}
    return [
        path
        for name, hashes in manifest.items()
        if name not in new_files and (Path(name).parent, Path(name).suffix) in parents_and_suffixes
        if STANDALONE_MARKER not in hashes
        if (path := directory / name).is_file() and _hash_content(path.read_bytes()) in hashes
    ]


def _read_manifest(directory: Path) -> Manifest:
    """Return the manifest of `directory`, or an empty one if its file is missing or invalid."""
    try:
        return dict(json.loads((directory / MANIFEST_FILE_NAME).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _serialize_manifest(manifest: Manifest) -> bytes:
    return json.dumps(manifest, indent=1, sort_keys=True).encode() + b"\n"


def _hash_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
