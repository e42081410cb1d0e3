"""The classes whose instances a guard's files may contain."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

ClassT = TypeVar("ClassT", bound=type)
EXPORTABLE_CLASSES: dict[str, type] = {}


def exportable(name: str) -> Callable[[ClassT], ClassT]:
    """Return a decorator that lets a guard store a dataclass or named tuple under `name`.

    A guard holds `name` and the fields' names and values, so keep those stable.
    """

    def register_class(cls: ClassT) -> ClassT:
        if not (dataclasses.is_dataclass(cls) or hasattr(cls, "_fields")):
            raise TypeError(f"exportable requires a dataclass or named tuple, got {cls.__name__}.")
        registered = EXPORTABLE_CLASSES.get(name, cls)
        # An edited plugin file is imported again.
        if registered.__qualname__ != cls.__qualname__:
            raise ValueError(
                f"The name '{name}' is already registered by {registered.__qualname__}."
            )
        setattr(cls, "_export_name", name)  # noqa: B010
        EXPORTABLE_CLASSES[name] = cls
        return cls

    return register_class


def get_export_name(cls: type) -> str | None:
    """Return the name under which `cls` itself, not a base class, was declared exportable."""
    return vars(cls).get("_export_name")
