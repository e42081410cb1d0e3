"""Imports a plugin file and the helper modules in its directory, without installation."""

import importlib.util
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import cloudpickle

from arena.cache.hashing import hash_values
from arena.cache.import_log import record_source
from arena.cache.module_files import find_module_file, parse_module

_LOADED_MODULES: set[str] = set()
_ADDED_DIRECTORIES: set[str] = set()


def unload_plugin_files() -> None:
    """Undo the imports of earlier plugin files, so that the next import reads every edit."""
    for name in _LOADED_MODULES:
        sys.modules.pop(name, None)
    sys.path[:] = [directory for directory in sys.path if directory not in _ADDED_DIRECTORIES]
    _LOADED_MODULES.clear()
    _ADDED_DIRECTORIES.clear()
    importlib.invalidate_caches()


def import_plugin_file(file: Path) -> ModuleType:
    """Import `file`. Its code and that of its helpers is pickled by value into each job."""
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
        _ADDED_DIRECTORIES.add(str(file.parent))
    name = _choose_module_name(file)
    if name in _LOADED_MODULES and name in sys.modules:
        return sys.modules[name]
    record_source(file)
    source = file.read_bytes()
    _reject_shadowed_helpers(file, parse_module(name, file, source).imports)
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    module, previous_modules = importlib.util.module_from_spec(spec), set(sys.modules)
    sys.modules[name] = module
    # A .pyc would hide an edit of the same size within the same second.
    previous_setting, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(compile(source, file, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        sys.dont_write_bytecode = previous_setting
        for imported in sys.modules.keys() - previous_modules:
            package = imported.partition(".")[0]
            is_new = package not in previous_modules - _LOADED_MODULES
            if imported == name or (is_new and _is_in_directory(package, file.parent)):
                _LOADED_MODULES.add(imported)
                cloudpickle.register_pickle_by_value(sys.modules[imported])
    return module


def _choose_module_name(file: Path) -> str:
    """Return the file's stem if that name is free, so that plugin files can import each other."""
    stem = file.stem
    if stem.isidentifier() and (stem in _LOADED_MODULES or stem not in sys.modules):
        resolved = find_module_file(stem)
        if resolved and resolved.resolve() == file:
            return stem
    return f"{re.sub(r'[^0-9A-Za-z]', '_', stem)}_{hash_values(str(file))[:8]}"


def _is_in_directory(package: str, directory: Path) -> bool:
    module = sys.modules.get(package)
    paths = [*getattr(module, "__path__", ()), getattr(module, "__file__", None)]
    return any(path and Path(path).resolve().parent == directory for path in paths)


def _reject_shadowed_helpers(file: Path, imports: Sequence[str]) -> None:
    for package in {name.partition(".")[0] for name in imports} - {file.stem}:
        helper, resolved = file.with_name(f"{package}.py"), find_module_file(package)
        if helper.is_file() and resolved and not resolved.samefile(helper):
            raise ImportError(f"its helper {helper} is shadowed by {resolved}; rename the helper")
