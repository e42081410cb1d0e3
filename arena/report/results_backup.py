"""Write a report's files, with a backup of any different results file that they replace."""

import hashlib
import json
import logging
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from arena.contracts.errors import InputError
from arena.io.output_directory import (
    FileContents,
    check_files,
    check_output_directory,
    write_files,
)
from arena.results.files import (
    RESULTS_FILE_NAME,
    RESULTS_FILE_NAMES,
    decode_json_bytes,
    find_results_file,
    read_stored_bytes,
)

BACKUP_DIRECTORY_NAME = "previous"
BIBLIOGRAPHY_FILE_NAME = "references.bib"

logger = logging.getLogger("arena")


def write_report_files(
    directory: Path, files: FileContents, *, is_standalone: bool = False
) -> None:
    """Write `files` to `directory`, and log the path of the backup if one is needed.

    A results file in `files` replaces that of `directory`, whether or not either is compressed.
    The backup is complete before anything is replaced, so a kill at any point loses no results.
    """
    files = _omit_user_bibliography(directory, files)
    new_name = next((name for name in RESULTS_FILE_NAMES if name in files), None)
    if new_name is None or not (old_path := find_results_file(directory)).is_file():
        write_files(directory, files, is_standalone=is_standalone)
        return
    check_files(directory, files)
    backup_path = _back_up_if_different(old_path, directory / new_name, files[new_name])
    write_files(directory, files, is_standalone=is_standalone)
    if old_path.name != new_name:
        old_path.unlink()
    if backup_path is not None:
        logger.warning("The previous %s is kept as %s", old_path.name, backup_path)


def _back_up_if_different(old_path: Path, new_path: Path, new_content: str | bytes) -> Path | None:
    """Return the path of a backup of `old_path`, unless `new_content` supersedes its results.

    Raise `InputError` if `old_path` is a file of the user's whose JSON would change.
    """
    old_content = read_stored_bytes(old_path)
    old_json = decode_json_bytes(old_content, old_path)
    new_bytes = new_content.encode() if isinstance(new_content, str) else new_content
    new_json = decode_json_bytes(new_bytes, new_path)
    if old_json == new_json:
        return None
    check_output_directory(old_path.parent, [old_path.name])
    old_document = _parse_without_timings(old_json)
    if _is_superseded(old_document, _parse_without_timings(new_json)):
        return None
    return _create_backup(old_path, old_content, old_document)


def _omit_user_bibliography(directory: Path, files: FileContents) -> FileContents:
    """Return `files` without a `references.bib` that would replace the user's own.

    A paper's directory often has a file of that name, which must not prevent writing the tables.
    """
    name = BIBLIOGRAPHY_FILE_NAME
    if name in files and len(files) > 1 and (directory / name).is_file():
        try:
            check_files(directory, {name: files[name]})
        except InputError:
            message = f"{directory / name} is not replaced. --format bib prints the entries."
            warnings.warn(message, stacklevel=2)
            return {key: content for key, content in files.items() if key != name}
    return files


def _parse_without_timings(content: bytes) -> Any:
    """Parse a results file without the values that differ between repetitions of one run."""

    def remove_timings(members: dict[str, Any]) -> dict[str, Any]:
        return {
            key: value
            for key, value in members.items()
            if key not in ("jobs", "workers") and not key.endswith("seconds")
        }

    try:
        return json.loads(content, object_hook=remove_timings)
    except ValueError:
        return {}


def _is_superseded(old_document: dict[str, Any], new_document: dict[str, Any]) -> bool:
    """Return whether `new_document` repeats `old_document`, or resumes it if it is unfinished."""
    is_unfinished = old_document.get("partial") or old_document.get("failed")
    if is_unfinished and all(old_document[key] == new_document[key] for key in ("format", "spec")):
        return True
    return old_document == new_document


def _create_backup(path: Path, content: bytes, document: dict[str, Any]) -> Path:
    """Return the path of a backup of `path`, and write `content` there unless one exists."""
    backup_root = path.parent / BACKUP_DIRECTORY_NAME
    digest = hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:8]
    for backup_path in backup_root.glob(f"*-{digest}/{RESULTS_FILE_NAME}*"):
        with suppress(InputError):  # A corrupt backup is not a copy.
            backup_json = decode_json_bytes(read_stored_bytes(backup_path), backup_path)
            if _parse_without_timings(backup_json) == document:
                return backup_path
    modification_time = datetime.fromtimestamp(path.stat().st_mtime, UTC)
    backup_directory = backup_root / f"{modification_time:%Y%m%dT%H%M%SZ}-{digest}"
    write_files(backup_directory, {path.name: content})
    return backup_directory / path.name
