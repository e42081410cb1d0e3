"""Parses selectors: `name[param=value,...]`, with an attack's stages joined by `+`."""

from typing import Any

from arena.contracts.errors import InputError
from arena.registry.sweeps import has_sweep

QUOTES = "'\""


def split_selector(text: str, separator: str) -> list[str]:
    """Split `text` at each `separator` that is outside brackets and quotes."""
    parts, start, depth, quote, previous = [], 0, 0, "", ""
    for index, char in enumerate(text):
        if quote:
            quote = "" if char == quote else quote
        elif char in QUOTES and previous in "=[,":
            quote = char
        elif char in "[]":
            depth += 1 if char == "[" else -1
            if depth < 0:
                break
        elif char == separator and depth == 0:
            parts.append(text[start:index].strip())
            start = index + 1
        previous = previous if char.isspace() else char
    if depth or quote:
        raise InputError(f"Unbalanced {'quotes' if quote else 'brackets'} in '{text}'.")
    return [*parts, text[start:].strip()]


def parse_selector(selector: str) -> tuple[str, dict[str, Any]]:
    """Return the name and parameters. Values stay strings, for the component to convert."""
    if has_sweep(selector):
        raise InputError(
            f"Expected one component, got the sweep '{selector}'. A sweep is valid only in the "
            "lists of a tournament's spec; quote the value if it is literal text."
        )
    name, bracket, remainder = selector.strip().partition("[")
    if not name or (bracket and not remainder.endswith("]")):
        raise InputError(f"Cannot parse '{selector}': expected name or name[param=value,...].")
    parameters: dict[str, Any] = {}
    for item in filter(None, split_selector(remainder[:-1], ",")):
        key, equals, value = (part.strip() for part in item.partition("="))
        if not (key and equals):
            raise InputError(f"In '{selector}', '{item}' is not param=value.")
        if key in parameters:
            raise InputError(f"In '{selector}', '{key}' is given twice.")
        parameters[key] = _parse_value(value)
    return name.strip(), parameters


def _parse_value(text: str) -> str | list[Any]:
    if len(text) > 1 and text[0] in QUOTES and text[-1] == text[0]:
        return text[1:-1]
    if text.startswith("[") and text.endswith("]"):
        return [_parse_value(item) for item in split_selector(text[1:-1], ",") if item]
    return text
