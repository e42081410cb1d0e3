"""Records the source from which each editable module was imported, which Python does not keep.

Job keys hash a module's file, so a module that was edited after its import must be detected.
"""

import logging
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from arena.cache.module_files import is_installed


class ImportedSource(NamedTuple):
    """The contents of a file when it was imported."""

    contents: bytes
    salt: str = ""
    """Random if the import was not observed and the file may have been edited since."""


_SOURCES: dict[Path, ImportedSource] = {}


class ImportRecorder:
    """A `sys.meta_path` entry that observes imports and never handles one."""

    def __init__(self) -> None:
        self._library_packages = set(sys.stdlib_module_names)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        package = name.partition(".")[0]
        if package in self._library_packages:
            return
        spec = PathFinder.find_spec(name, path)
        origin = spec.origin if spec else getattr(target, "__file__", None)
        if origin and is_installed(Path(origin)):
            self._library_packages.add(package)
        elif origin:
            record_source(Path(origin))


def install_import_recorder() -> None:
    """Record the modules that are being imported now, and all that are imported later."""
    sys.meta_path.insert(0, ImportRecorder())
    for module in list(sys.modules.values()):
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if spec and spec.origin and getattr(spec, "_initializing", False):
            record_source(Path(spec.origin))


def record_source(file: Path) -> None:
    """Record that a module is being imported from `file`."""
    if file.suffix == ".py":
        with suppress(OSError):
            _SOURCES[file] = ImportedSource(file.read_bytes())


def get_imported_source(file: Path) -> ImportedSource:
    """Return the source of the loaded module whose file is `file`.

    If the import was not observed, the present contents are assumed. If the file was also saved
    during this process, the salt keeps the module's results apart from those of other processes.
    """
    if file not in _SOURCES:
        salt = os.urandom(16).hex() if _was_saved_during_process(file) else ""
        _SOURCES[file] = ImportedSource(file.read_bytes(), salt)
    return _SOURCES[file]


def _was_saved_during_process(file: Path) -> bool:
    # `logging` records when it was loaded, which is at the latest when torch was.
    now = logging.makeLogRecord({})
    return now.created - now.relativeCreated / 1000 < file.stat().st_mtime <= now.created
