"""Hashes the code that a job can reach, so that an edit reruns only the jobs that it affects."""

import dis
import io
import pickle
import sys
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from importlib.metadata import entry_points
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias, TypeVar

import cloudpickle
import torch
import xxhash

from arena.cache.hashing import hash_files, hash_tensor, hash_values
from arena.cache.import_log import get_imported_source
from arena.cache.module_files import find_module_file, is_installed, parse_module
from arena.cache.pickle_compat import Pickler, register_class_id
from arena.cache.source_snapshot import SourceSnapshot
from arena.contracts.errors import InputError

CORE_PACKAGE = "arena"
Visited: TypeAlias = dict[int, Any]
"""The objects already traversed, by `id`. Holding them keeps their ids from being reused."""


@cache
def get_plugin_packages() -> set[str]:
    """Return the top-level packages of the installed plugins."""
    return {point.module.partition(".")[0] for point in entry_points(group="arena")}


class SourceHasher:
    """Hashes code in its present state, ignoring comments and docstrings.

    A module's hash covers its transitive imports, except the standard library. An installed
    library is represented by its installation time. `arena.contracts` and `arena.training` are
    covered through the job function, which imports them.
    """

    def __init__(self) -> None:
        self._modules: dict[str, tuple[str, Sequence[str]]] = {}
        self._closures: dict[str, list[str]] = {}
        self._code_hashes: dict[Any, str] = {}
        self._unregistered_classes: list[type] = []
        self._plugin_packages = get_plugin_packages()
        self.snapshot = SourceSnapshot()

    def hash_code(self, definition: type | FunctionType) -> str:
        """Return the hash of a class or function and of all the code that it can reach."""
        if definition not in self._code_hashes:
            description = self._describe_object(definition, {})
            self._code_hashes[definition] = hash_values(definition.__qualname__, description)
            while self._unregistered_classes:
                cls = self._unregistered_classes.pop()
                register_class_id(cls, self.hash_code(cls))
        return self._code_hashes[definition]

    def hash_import_closure(self, root: str) -> list[str]:
        """Return the sorted hashes of the module `root` and of its transitive imports."""
        if root not in self._closures:
            self._closures[root] = self._traverse_imports(root)
        return self._closures[root]

    def _traverse_imports(self, root: str) -> list[str]:
        is_core_root = root.partition(".")[0] == CORE_PACKAGE
        visited, stack, hashes = {root}, [root], []
        while stack:
            name = stack.pop()
            package = name.partition(".")[0]
            if package in sys.stdlib_module_names:
                continue
            if package == CORE_PACKAGE and not is_core_root:
                if module := _find_public_name_module(name):
                    hashes += self.hash_import_closure(module)
                continue
            is_library = package not in self._plugin_packages | {CORE_PACKAGE}
            package_file = find_module_file(package) if is_library else None
            if package_file and is_installed(package_file):
                hashes.append(f"{package} {package_file.stat().st_mtime_ns}")
                continue
            if name not in self._modules:
                self._modules[name] = _hash_module(name) if name != CORE_PACKAGE else ("", [])
                self._unregistered_classes += _list_by_value_classes(name)
                self.snapshot.add_module(name)
            module_hash, imports = self._modules[name]
            hashes.append(module_hash)
            stack += set(imports) - visited
            visited.update(imports)
        return sorted(set(hashes))

    def _describe_object(self, value: Any, visited: Visited) -> Any:
        """Return a hashable description. Code without a module file is traversed in memory."""
        if isinstance(value, CodeType):
            constants = [self._describe_object(constant, visited) for constant in value.co_consts]
            return value.co_code, value.co_names, value.co_varnames, constants
        if isinstance(value, set | frozenset):
            return sorted(repr(self._describe_object(item, visited)) for item in value)
        if isinstance(value, torch.Tensor):
            return hash_tensor(value)
        if not isinstance(value, type | FunctionType | ModuleType):
            return self._hash_pickle(value, visited)
        if _is_importable(value):
            if not isinstance(value, ModuleType):
                return value.__qualname__, self.hash_import_closure(value.__module__)
            if value.__name__ == CORE_PACKAGE:
                return []
            return self.hash_import_closure(value.__name__)
        if id(value) in visited:
            return value.__name__
        visited[id(value)] = value
        if isinstance(value, FunctionType):
            return self._describe_function(value, visited)
        members = {name: item for name, item in vars(value).items() if _is_user_member(name, item)}
        if isinstance(value, type):
            self._unregistered_classes.append(value)
            members["__bases__"] = value.__bases__
        return [(name, self._describe_object(members[name], visited)) for name in sorted(members)]

    def _describe_function(self, function: FunctionType, visited: Visited) -> Any:
        instructions = list(_iter_instructions(function.__code__))
        loaded = {i.argval for i in instructions if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        values = [function.__globals__[name] for name in sorted(loaded & {*function.__globals__})]
        values += [cell.cell_contents for cell in function.__closure__ or ()]
        # `import package.module` binds only `package`, and an import in the body binds no global.
        modules = [i.argval for i in instructions if i.opname == "IMPORT_NAME" and i.argval]
        names = sorted({i.argval for i in instructions if i.opcode in dis.hasname})
        queue = modules + [value.__name__ for value in values if isinstance(value, ModuleType)]
        for module in queue:
            candidates = (f"{module}.{name}" for name in names)
            submodules = [name for name in candidates if find_module_file(name)]
            modules += submodules
            queue += submodules
        values += [function.__code__, function.__defaults__, function.__kwdefaults__]
        module_hashes = [
            self.hash_import_closure(name)
            for name in modules
            if name.partition(".")[0] != CORE_PACKAGE
        ]
        return module_hashes, [self._describe_object(value, visited) for value in values]

    def _hash_pickle(self, value: Any, visited: Visited) -> str:
        """Hash the pickle of `value`, in which code and tensors are replaced by their hashes."""

        def hash_member(member: Any) -> str:
            return hash_values(self._describe_object(member, visited))

        class HashingPickler(Pickler):
            def persistent_id(self, member: Any) -> str | None:
                traversed_types = (type, FunctionType, ModuleType, set, frozenset, torch.Tensor)
                if isinstance(member, traversed_types):
                    return hash_member(member)
                if isinstance(member, cached_property):
                    return hash_member(member.func)
                if callable(member) and "__wrapped__" in getattr(member, "__dict__", ()):
                    return hash_member(member.__wrapped__)
                if isinstance(member, TypeVar):
                    return repr(member)  # cloudpickle gives each a random identifier
                # Bypass the memo, so that equal strings pickle alike whatever their identity.
                return member if type(member) is str else None

        stream = io.BytesIO()
        try:
            HashingPickler(stream).dump(value)
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"A component's code refers to a {type(value).__name__}, which cannot be pickled "
                f"for a worker ({error}). Create it inside the method that uses it."
            ) from None
        return xxhash.xxh3_128_hexdigest(stream.getbuffer())


def _find_public_name_module(name: str) -> str | None:
    """Return the module that defines `arena.X`, unless job functions import it themselves."""
    definition = getattr(sys.modules[CORE_PACKAGE], name.partition(".")[2], None)
    module = getattr(definition, "__module__", "")
    is_covered = module.startswith((f"{CORE_PACKAGE}.contracts.", f"{CORE_PACKAGE}.training."))
    return module if module.startswith(f"{CORE_PACKAGE}.") and not is_covered else None


def _is_importable(value: type | FunctionType | ModuleType) -> bool:
    """Return whether importing its module yields `value`: not so for scripts or stale objects."""
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    package = name.partition(".")[0]
    if name == "__main__" or name not in sys.modules:
        return False
    if isinstance(value, ModuleType):
        return sys.modules[name] is value
    resolved: Any = sys.modules[name]
    for attribute in value.__qualname__.split("."):
        resolved = getattr(resolved, attribute, None)
    if resolved is value and find_module_file(name):
        return True
    file = find_module_file(package)
    is_library = package in sys.stdlib_module_names or bool(file and is_installed(file))
    return is_library and "<" not in value.__qualname__


def _is_user_member(name: str, value: Any) -> bool:
    """Return whether a class or module attribute was not generated by Python or pydantic."""
    if name == "__private_attributes__" or isinstance(value, FunctionType):
        return name != "__annotate__"
    return not name.startswith(("__", "_abc_")) and name != "model_config"


def _iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_instructions(constant)


def _list_by_value_classes(name: str) -> list[type]:
    """Return the classes that the module `name` defines, if it is pickled by value."""
    if name not in sys.modules or name not in cloudpickle.list_registry_pickle_by_value():
        return []
    members = vars(sys.modules[name]).values()
    return [cls for cls in members if isinstance(cls, type) and cls.__module__ == name]


def _hash_module(name: str) -> tuple[str, Sequence[str]]:
    """Return a module's hash and imports. Raise if its file differs from the loaded code."""
    file = find_module_file(name)
    if file is None:
        return "", []
    if file.suffix != ".py":
        return hash_files([file]), []
    contents, salt = file.read_bytes(), ""
    try:
        parsed = parse_module(name, file, contents)
        if name in sys.modules:
            imported, salt = get_imported_source(file)
            if imported != contents and parse_module(name, file, imported).tree != parsed.tree:
                raise InputError(
                    f"{file} was edited after this process imported it. Reload it and the "
                    "modules that import it (importlib.reload), or restart Python."
                )
    except SyntaxError as error:
        raise InputError(f"Cannot read {file}, line {error.lineno}: {error.msg}.") from None
    return hash_values(parsed.tree, salt), parsed.imports
