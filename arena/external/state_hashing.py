"""Hashes a prediction function together with the fitted state that it can reach."""

import sys
from types import FunctionType, ModuleType
from typing import Any

from arena.cache.hashing import hash_values
from arena.cache.module_files import find_module_file, is_installed
from arena.cache.source_hashing import CORE_PACKAGE, SourceHasher, Visited


class StateHasher(SourceHasher):
    """Also hashes the globals that a user's function reads, such as a model loaded on import."""

    def __init__(self) -> None:
        super().__init__()
        self.unhashed_types: set[str] = set()
        """The type names of the reachable objects that cannot be pickled."""

    def hash_callable(self, function: object) -> str:
        """Return the hash of the code and state of `function`, which may be any callable."""
        return hash_values(self._describe_object(function, {}))

    def _describe_object(self, value: Any, visited: Visited) -> Any:
        is_new_function = isinstance(value, FunctionType) and id(value) not in visited
        description = super()._describe_object(value, visited)
        if not (is_new_function and _is_user_module(value.__module__)):
            return description
        if id(value) not in visited:  # The base class hashed only the source of its module.
            visited[id(value)] = value
            description = description, self._describe_function(value, visited)
        names = value.__code__.co_names
        modules = [value.__globals__.get(name) for name in names]
        return description, [
            self._describe_object(vars(module)[name], visited)
            for module in modules
            if isinstance(module, ModuleType) and _is_user_module(module.__name__)
            for name in names
            if name in vars(module) and not name.startswith("__")
        ]

    def _hash_pickle(self, value: Any, visited: Visited) -> str:
        try:
            return super()._hash_pickle(value, visited)
        except Exception:
            self.unhashed_types.add(type(value).__name__)
            return type(value).__name__


def _is_user_module(name: str | None) -> bool:
    package = (name or "").partition(".")[0]
    if package in ("", CORE_PACKAGE, *sys.stdlib_module_names):
        return False
    if package not in sys.modules:
        return True
    file = find_module_file(name or "")
    return file is None or not is_installed(file)
