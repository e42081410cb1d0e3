"""Keeps the results of code that was edited during a run out of the store."""

import sys
from pathlib import Path
from types import ModuleType
from weakref import WeakKeyDictionary

import cloudpickle
import xxhash

from arena.cache.module_files import find_module_file, is_installed

_VERIFIED: WeakKeyDictionary[ModuleType, int] = WeakKeyDictionary()
"""The file hash of each module of this process that is known to match a snapshot."""


class SourceSnapshot:
    """Hashes of the editable files behind a plan's job keys, which workers import later."""

    def __init__(self) -> None:
        self._file_hashes: dict[str, int] = {}

    def add_module(self, name: str) -> None:
        """Record the file of the module `name`, unless its code is pickled into the jobs."""
        file = find_module_file(name)
        is_pickled = name in cloudpickle.list_registry_pickle_by_value()
        if file and not is_installed(file) and not is_pickled:
            self._file_hashes[name] = _hash_contents(file)
            if name in sys.modules:
                _VERIFIED[sys.modules[name]] = self._file_hashes[name]

    def find_edited_file(self) -> Path | None:
        """Return a file that this process may have imported in a version other than recorded."""
        for name, expected_hash in self._file_hashes.items():
            module = sys.modules.get(name)
            if module is None or _VERIFIED.get(module) == expected_hash:
                continue
            if file := find_module_file(name):
                if _hash_contents(file) != expected_hash:
                    return file
                _VERIFIED[module] = expected_hash
        return None


def _hash_contents(file: Path) -> int:
    return xxhash.xxh3_64_intdigest(file.read_bytes())
