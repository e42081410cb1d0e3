"""A user's prediction function as a component parameter."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic_core import core_schema

from arena.cache.hashing import hash_file_contents, hash_values
from arena.cache.pickle_compat import pickle_value
from arena.cache.row_cache import get_active_store
from arena.cache.store import CorruptEntryError
from arena.contracts.errors import ExternalModelError, InputError
from arena.external.onnx_function import OnnxFunction, list_onnx_files
from arena.external.state_hashing import StateHasher
from arena.registry.factory import (
    convert_definition,
    get_reference_name,
    import_definition,
    resolve_reference,
)

_LOADED_FUNCTIONS: dict[tuple[str, str | None], Callable[..., Any]] = {}
"""The functions that this process has loaded, by `Predictor.state_hash` and version."""
MAX_LOADED_FUNCTIONS = 4


@dataclass(frozen=True)
class Predictor:
    """A callable. `name` enters labels and seeds; `state_hash` enters job keys and caches.

    A pickled predictor does not contain the callable. A worker imports it from `location`, or
    reads the copy that `save_function` wrote to the store.
    """

    name: str
    state_hash: str
    unhashed_types: tuple[str, ...] = ()
    """The types of the objects that the callable uses and that `state_hash` cannot cover."""
    location: str | Path | None = field(default=None, repr=False, compare=False)
    """A `module:name` reference, the path of an ONNX file, or `None` for an object."""
    function: Callable[..., Any] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def from_value(cls, value: Any) -> "Predictor":
        """Create a predictor from `module:name`, `file.py:name`, or any callable."""
        if isinstance(value, cls):
            return value
        if not isinstance(value, str):
            return cls._from_callable(_get_callable_name(value), value, None)
        name, location = get_reference_name(value), resolve_reference(value)
        return convert_definition(location, partial(cls._from_callable, name, location=location))

    @classmethod
    def from_onnx(cls, path: Path) -> "Predictor":
        """Create a predictor that runs the ONNX file `path`."""
        path = path.expanduser().resolve()
        return cls(path.name, hash_file_contents(list_onnx_files(path)), location=path)

    @classmethod
    def _from_callable(cls, name: str, function: Any, location: str | None) -> "Predictor":
        if not callable(function) or isinstance(function, type):
            raise ValueError(
                "expected a function from a batch of inputs to outputs, such as "
                f"model.predict_proba, got a {type(function).__name__} object"
            )
        hasher = StateHasher()
        state_hash = hasher.hash_callable(function)
        return cls(name, state_hash, tuple(sorted(hasher.unhashed_types)), location, function)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        by_name = core_schema.plain_serializer_function_ser_schema(lambda value: value.name)
        return core_schema.no_info_plain_validator_function(cls.from_value, serialization=by_name)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"function": None}

    def capture_state(self) -> "Predictor":
        """Return a predictor with the callable's present state, which a refit may have changed."""
        if isinstance(self.location, Path):
            return self.from_onnx(self.location)
        source = self.location or self.function
        return replace(self.from_value(source), name=self.name) if source else self

    def save_function(self) -> None:
        """Write a callable without a `location` to the store, once for all jobs."""
        store = get_active_store()
        if store is None or self.location is not None or self.function is None:
            return
        if store.read_record(self._entry_key) is None:
            try:
                content = pickle_value(self.function)
            except Exception as error:
                raise InputError(
                    f"{self.name} cannot be pickled for the workers ({error}). Define it in a "
                    "module, and pass 'module:function' instead of the object."
                ) from None
            store.write_entry(self._entry_key, None, {"function": memoryview(content)})

    def load_function(self, version: str | None) -> Callable[..., Any]:
        """Return the callable. In a tournament, an object is a copy, so calls do not modify it.

        Each `version` has its own copy, because a call may load and retain a model.
        """
        is_stored = self.location is None and get_active_store() is not None
        if self.function is not None and not is_stored:
            return _set_eval_mode(self.function)
        if (key := (self.state_hash, version)) not in _LOADED_FUNCTIONS:
            if len(_LOADED_FUNCTIONS) >= MAX_LOADED_FUNCTIONS:
                _LOADED_FUNCTIONS.clear()
            _LOADED_FUNCTIONS[key] = _set_eval_mode(self._read_function())
        return _LOADED_FUNCTIONS[key]

    @property
    def _entry_key(self) -> str:
        return hash_values("predictor", self.state_hash)

    def _read_function(self) -> Callable[..., Any]:
        if isinstance(self.location, Path):
            return OnnxFunction(self.location)
        if self.location is not None:
            return import_definition(self.location)
        self.save_function()
        try:
            if store := get_active_store():
                return pickle.loads(store.read_artifact(self._entry_key, "function"))
        except CorruptEntryError:
            pass
        raise ExternalModelError(f"the store has no copy of {self.name}; run the tournament again")


def _set_eval_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.eval() if isinstance(function, torch.nn.Module) else function


def _get_callable_name(function: Any) -> str:
    name = getattr(function, "__name__", type(function).__name__).strip("<>")
    return f"{type(function.__self__).__name__}.{name}" if hasattr(function, "__self__") else name
