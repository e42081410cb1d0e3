"""Removes the directories of absolute paths from results, which are meant to be published."""

import dataclasses
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import Any

from arena.results.results import Results
from arena.tables.spec_keys import DESCRIPTION_KEYS

SELECTOR_PATH = re.compile(r"""[=\[,(]\s*(?:'(~?/[^']+)'|"(~?/[^"]+)"|(~?/[^,\]]*[^,\]\s]))""")
"""An absolute path as a value in a selector, with or without quotes."""
MESSAGE_DIRECTORY = re.compile(
    r"""(?<![\w.:/~)\]])~?/(?:[^/\s'"(),\[\]]+(?: [^/\s'"(),\[\]]+)*/)+"""
)
"""The directory part of an absolute path in free text."""
MESSAGE_KEYS = frozenset({"reason", "notes", "rule_remark", "partial"})


def _map_paths(spec: dict[str, Any]) -> dict[str, str]:
    """Return the last component of each absolute path in `spec`.

    Different paths that end alike become `1/NAME`, `2/NAME`, so that labels stay distinct.
    """
    paths_by_name: defaultdict[str, list[str]] = defaultdict(list)
    values = [value for key, value in spec.items() if key not in DESCRIPTION_KEYS]
    for path in dict.fromkeys(_iter_selector_paths(values)):
        paths_by_name[PurePosixPath(path).name].append(path)
    return {
        path: name if len(paths) == 1 else f"{number}/{name}"
        for name, paths in paths_by_name.items()
        for number, path in enumerate(paths, 1)
    }


def _make_replacer(replacements: dict[str, str], template: str) -> Callable[[str], str]:
    """Return a function that applies `replacements` where the pattern `template` matches one."""
    if not replacements:
        return str
    alternatives = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    pattern = re.compile(template.format(alternatives))
    return functools.cache(lambda text: pattern.sub(lambda match: replacements[match[0]], text))


def make_path_redactor(spec: dict[str, Any]) -> Callable[[str], str]:
    """Return a function that shortens the absolute paths of `spec` in a text."""
    return _make_replacer(_map_paths(spec), r"(?<![\w.])(?:{})")


def make_path_restorer(spec: dict[str, Any]) -> Callable[[str], str]:
    """Return the inverse of `make_path_redactor(spec)`, for selectors."""
    paths = {name: path for path, name in _map_paths(spec).items()}
    return _make_replacer(paths, r"""(?<=[=\[,('"\s])(?:{})(?=[,\])'"\s])""")


def remove_directories(results: Results) -> Results:
    """Return `results` with each absolute path reduced to its last component."""
    redact_paths = make_path_redactor(results.spec)

    def redact_text(text: str, is_message: bool) -> str:
        text = redact_paths(text)
        return MESSAGE_DIRECTORY.sub("", text) if is_message else text

    def redact_value(value: Any, key: str = "") -> Any:
        if isinstance(value, str):
            return redact_text(value, key in MESSAGE_KEYS) if "/" in value else value
        if isinstance(value, dict):
            return {redact_value(name): redact_value(item, name) for name, item in value.items()}
        return [redact_value(item) for item in value] if isinstance(value, list) else value

    # Without a path in the spec, only the tables of messages can hold one.
    names = results.tables if _map_paths(results.spec) else ("tasks", "skipped", "failed")
    return dataclasses.replace(
        results,
        spec=redact_value(results.spec),
        tables=results.tables | {name: redact_value(results.tables[name]) for name in names},
        partial=redact_value(results.partial, "partial"),
    )


def _iter_selector_paths(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from ("".join(groups) for groups in SELECTOR_PATH.findall(value))
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _iter_selector_paths(item)
