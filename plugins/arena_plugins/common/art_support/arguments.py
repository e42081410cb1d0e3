"""The constructor arguments of an ART class: their names, and their form in a selector."""

import ast
import inspect
import re
from typing import Any

import numpy as np

_KEYWORD_VALUES = {"true": True, "false": False, "none": None}


def list_constructor_defaults(cls: type) -> dict[str, Any]:
    """Return each parameter's default, or `Parameter.empty`. `**kwargs` adds those of the bases."""
    defaults: dict[str, Any] = {}
    for base in cls.__mro__[:-1]:
        if "__init__" not in vars(base):
            continue
        _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                defaults.setdefault(parameter.name, parameter.default)
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            break
    return defaults


def convert_argument(value: Any, default: Any) -> Any:
    """Return `value` as a Python value. Text is a literal, unless `default` is a string."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list):
        return [convert_argument(item, None) if isinstance(item, str) else item for item in value]
    if isinstance(value, str) and not isinstance(default, str):
        try:
            value = _KEYWORD_VALUES[value.lower()] if value.isalpha() else ast.literal_eval(value)
        except (KeyError, ValueError, SyntaxError):
            return value
    return float(value) if type(value) is int and type(default) is float else value


def is_selector_value(value: Any, default: Any) -> bool:
    """Return whether `value` is a scalar that a selector holds without quotes and without loss."""
    return (
        isinstance(value, str | int | float | np.number | None)
        and re.fullmatch(r"[\w.+-]+", str(value)) is not None
        and bool(convert_argument(str(value), default) == value)
    )
