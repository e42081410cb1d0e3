"""A user's function, written `module:function`, as a component parameter."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

from pydantic_core import core_schema

from arena.cache.source_hashing import SourceHasher
from arena.registry.plugin_loader import import_plugin_file, unload_plugin_files
from arena.registry.registry import format_plugin_error

T = TypeVar("T")


@dataclass(frozen=True)
class Factory:
    """A function or class, `make`. `name` enters job seeds, and `code_hash` enters job keys."""

    name: str
    code_hash: str
    make: Callable[..., Any] = field(repr=False, compare=False)

    @classmethod
    def from_value(cls, value: Any) -> "Factory":
        """Create a factory from `module:name`, `file.py:name`, or a function or class."""
        if isinstance(value, cls):
            return value
        if not isinstance(value, str):
            return cls._from_definition(getattr(value, "__name__", ""), value)
        return convert_definition(value, partial(cls._from_definition, get_reference_name(value)))

    @classmethod
    def _from_definition(cls, name: str, definition: object) -> "Factory":
        if not isinstance(definition, type | FunctionType):
            raise ValueError(
                f"expected a function or a class, got a {type(definition).__name__} object"
            )
        return cls(name, SourceHasher().hash_code(definition), definition)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        by_name = core_schema.plain_serializer_function_ser_schema(lambda factory: factory.name)
        return core_schema.no_info_plain_validator_function(cls.from_value, serialization=by_name)


def get_reference_name(reference: str) -> str:
    """Return `reference` as `module:name`, without any directory."""
    return Path(reference).name.replace(".py:", ":")


def resolve_reference(reference: str) -> str:
    """Return `reference` with an absolute path if it names a file, for another process."""
    _, file, name = _parse_reference(reference)
    return f"{file}:{name}" if file.is_file() else reference


def _parse_reference(reference: str) -> tuple[str, Path, str]:
    location, _, name = reference.rpartition(":")
    if not (location and name):
        raise ValueError("expected module:function or file.py:function")
    return location, Path(location.removesuffix(".py") + ".py").expanduser().resolve(), name


def convert_definition(reference: str, convert: Callable[[Any], T]) -> T:
    """Return `convert(import_definition(reference))`, with a new import after a `ValueError`."""
    try:
        return convert(import_definition(reference))
    except ValueError:
        # An earlier run in this process may have imported the file before an edit.
        unload_plugin_files()
        return convert(import_definition(reference))


def import_definition(reference: str) -> Any:
    """Return the object that `module:name` or `file.py:name` denotes. `name` may be dotted."""
    location, file, name = _parse_reference(reference)
    if location.endswith(".py") and not file.is_file():
        raise ValueError(f"there is no file {file}")
    if not file.is_file() and Path(location.partition(".")[0]).is_dir():
        # A package in the working directory, which the `arena` script leaves off `sys.path`.
        sys.path += {str(Path.cwd())} - {*sys.path}
    try:
        module = import_plugin_file(file) if file.is_file() else importlib.import_module(location)
    except (Exception, SystemExit) as error:
        raise ValueError(f"{location} failed to import: {format_plugin_error(error)}") from None
    try:
        return attrgetter(name)(module)
    except AttributeError:
        raise ValueError(f"{location} defines no '{name}'") from None
