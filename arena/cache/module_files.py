"""Finds a module's file and parses its imports, without importing the module."""

import ast
import sys
import sysconfig
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

LIBRARY_DIRECTORY = sysconfig.get_path("purelib")


class ParsedModule(NamedTuple):
    """A module's syntax tree without docstrings, and each imported name that may be a module."""

    tree: str
    imports: tuple[str, ...]


def is_installed(file: Path) -> bool:
    """Return whether `file` belongs to an installed library."""
    if {"site-packages", "dist-packages"} & set(file.parts):
        return True
    return file.is_relative_to(LIBRARY_DIRECTORY)


def find_module_file(name: str) -> Path | None:
    """Return the file of the module `name`, or `None` if it has none."""
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
        return Path(origin) if origin and Path(origin).is_file() else None
    spec = _find_module_spec(name)
    return Path(spec.origin) if spec and spec.origin and Path(spec.origin).is_file() else None


def _find_module_spec(name: str) -> ModuleSpec | None:
    """Return the spec of `name`. Unlike `find_spec`, this imports none of its parent packages."""
    parent, _, child = name.rpartition(".")
    if not parent:
        return find_spec(name)
    if parent in sys.modules:
        directories = getattr(sys.modules[parent], "__dict__", {}).get("__path__")
    else:
        directories = getattr(_find_module_spec(parent), "submodule_search_locations", None)
    return PathFinder.find_spec(child, list(directories)) if directories else None


@lru_cache(1024)
def parse_module(name: str, file: Path, source: bytes) -> ParsedModule:
    """Parse `source`, the contents of `file`. Imports under `TYPE_CHECKING` are ignored."""
    package = name if file.stem == "__init__" else name.rpartition(".")[0]
    tree = ast.parse(source, file)
    imports: list[str] = []
    stack: list[ast.AST] = [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package or name)
            imports += [base, *(f"{base}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            node.body = []
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_docstring(statement)]
        stack += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return ParsedModule(ast.dump(tree), tuple(imports))


def _is_docstring(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
