"""Removes file paths from parameter values, because where a file is kept must not change a seed."""

import os
import re
from typing import Any

from arena.contracts.errors import InputError
from arena.registry.selectors import parse_selector

FILE_NAME_PATTERN = re.compile(r"[^\[]*(/[^\[]*|\.[A-Za-z]\w*)")
"""Text with a directory separator or a file extension."""


def is_path(value: Any) -> bool:
    """Return whether `value` is a path object, an absolute path, or a sequence of such."""
    if isinstance(value, list | tuple):
        return bool(value) and all(map(is_path, value))
    return isinstance(value, os.PathLike) or (
        isinstance(value, str) and value.startswith(("/", "~/"))
    )


def remove_paths(value: Any) -> Any:
    """Return `value`; or, for a selector that names files, its other contents."""
    if not (isinstance(value, str) and value.endswith("]")):
        return value
    try:
        name, parameters = parse_selector(value)
    except InputError:
        return value
    # A nested selector is untyped text. Dropping another value by mistake only shares a seed.
    kept = {
        key: remove_paths(item)
        for key, item in parameters.items()
        if not (key == "path" or is_path(item) or FILE_NAME_PATTERN.fullmatch(str(item)))
    }
    return value if kept == parameters else (name, sorted(kept.items()))
