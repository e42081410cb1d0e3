"""Pickles code that a worker cannot import: that of plugin files, scripts and notebooks.

cloudpickle serializes such code by value. `Pickler` handles the cases that cloudpickle does not.
"""

import functools
import importlib
import io
import marshal
import sys
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

import cloudpickle

_CACHED_FUNCTION_TYPE = type(functools.cache(len))
_ID_BY_CLASS: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_CLASS_BY_ID: WeakValueDictionary[str, type] = WeakValueDictionary()
_LOCAL_CLASSES: WeakSet[type] = WeakSet()
"""The registered classes that this process defined, as opposed to unpickled."""


def register_class_id(cls: type, class_id: str) -> None:
    """Make every pickle of a class with `class_id` load as `cls`, also one from another run.

    cloudpickle's own identifiers are random, so `isinstance` would fail on a cached object.
    """
    _ID_BY_CLASS[cls], _CLASS_BY_ID[class_id] = class_id, cls
    _LOCAL_CLASSES.add(cls)
    # pydantic keeps the locals of the function that defines a model; they must not be pickled.
    if vars(cls).get("__pydantic_parent_namespace__"):
        cls.__pydantic_parent_namespace__ = None  # type: ignore[attr-defined]


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A cloudpickle pickler whose output the standard `pickle.loads` reads."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:
            # marshal keeps the file name, which tracebacks need, in every cloudpickle version.
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is _CACHED_FUNCTION_TYPE:
            return _reduce_cached_function(value)
        if issubclass(type(value), ModuleType) and type(value) is not ModuleType:
            return _reduce_module_subclass(value)
        reduction = super().reducer_override(value)
        if reduction is not NotImplemented and isinstance(value, type) and value in _ID_BY_CLASS:
            create, (*arguments, _, extra), state, _, _, set_state = reduction
            # The dropped argument is cloudpickle's random class identifier.
            restore_arguments = _ID_BY_CLASS[value], create, (*arguments, None, extra)
            return _restore_class, restore_arguments, (set_state, state), None, None, _set_state
        return reduction


def pickle_value(value: Any) -> bytes:
    """Return `value` as pickled by `Pickler`."""
    stream = io.BytesIO()
    Pickler(stream).dump(value)
    return stream.getvalue()


def _restore_class(class_id: str, create: Callable[..., type], arguments: tuple[Any, ...]) -> type:
    cls = _CLASS_BY_ID.get(class_id)
    if cls is None:
        cls = _CLASS_BY_ID[class_id] = create(*arguments)
        _ID_BY_CLASS[cls] = class_id
    return cls


def _set_state(cls: type, setter_and_state: tuple[Callable[[type, Any], Any], Any]) -> None:
    """Fill in an unpickled class. A local class keeps its methods, which see the live globals."""
    set_state, state = setter_and_state
    if cls not in _LOCAL_CLASSES:
        set_state(cls, state)


def _restore_cached_function(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _reduce_cached_function(function: Any) -> Any:
    """Pickle a `functools.cache` wrapper by value if a worker could not import it by name."""
    module = function.__module__
    by_value = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    if module in sys.modules and module not in by_value and "<" not in function.__qualname__:
        return NotImplemented
    return _restore_cached_function, (function.__wrapped__, function.cache_parameters())


def _reduce_module_subclass(module: ModuleType) -> Any:
    """Pickle by name a module such as `torch.classes`, whose own class is not picklable.

    cloudpickle includes that module with any function that uses the names `torch` and `classes`.
    """
    for name, loaded in sys.modules.copy().items():
        if loaded is module:
            return importlib.import_module, (name,)
    return NotImplemented
