"""Expands sweeps: `name[param=sweep(a,b)]` stands for `name[param=a]` and `name[param=b]`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from arena.contracts.errors import InputError

MAX_SWEEP_POINTS = 1000
"""The limit on the selectors that all sweeps of one list expand to."""
QUOTED_VALUE = re.compile(r"""(?:(?<=[=\[,])|(?<=sweep\())\s*(?:'[^']*'|"[^"]*")""")
SWEEP_START = re.compile(r"(?<=[=\[,])\s*(sweep\s*\()")
VALUE_END = re.compile(r"\s*[,\]]")


class _Sweep(NamedTuple):
    """The text `sweep(...)` at `selector[start:stop]`, and its values as written."""

    start: int
    stop: int
    values: list[str]


def has_sweep(selector: str) -> bool:
    """Return whether `selector` has an unquoted `sweep(...)` value."""
    return _find_sweep(selector) is not None


def expand_sweeps(selectors: Iterable[str]) -> list[str]:
    """Return the distinct `selectors` in order, with each sweep replaced by its points."""
    expanded, point_count = [], 0
    for selector in selectors:
        for point in _iterate_points(selector):
            point_count += point != selector
            if point_count > MAX_SWEEP_POINTS:
                raise InputError(
                    f"The sweeps of one list may have at most {MAX_SWEEP_POINTS:,} points in "
                    f"total; '{selector:.200}' exceeds that. Swept parameters multiply."
                )
            expanded.append(point)
    return list(dict.fromkeys(expanded))


def expand_only_table(only: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Return the spec's `[only]` table with the sweeps in its keys and values expanded."""
    expand_sweeps(only)  # The limit applies to all keys together.
    expanded: dict[str, list[str]] = {}
    for selector, defense_selectors in only.items():
        defenses = expand_sweeps(defense_selectors)
        for point in expand_sweeps([selector]):
            if set(expanded.setdefault(point, defenses)) != set(defenses):
                raise InputError(
                    f"In [only], '{point}' is given twice, with the defenses {expanded[point]} "
                    f"and {defenses}."
                )
    return expanded


def _iterate_points(selector: str) -> Iterator[str]:
    """Yield the product of the sweeps in `selector`. The last sweep varies fastest."""
    if selector.count("sweep") > MAX_SWEEP_POINTS:
        raise InputError(f"'{selector:.200}' has more than {MAX_SWEEP_POINTS:,} sweeps.")
    pending = [selector]
    while pending:
        text = pending.pop()
        if (sweep := _find_sweep(text)) is None:
            yield text
            continue
        _validate_values(sweep.values, selector)
        # One value beyond the limit suffices for the caller to raise.
        values = sweep.values[: MAX_SWEEP_POINTS + 1]
        pending += [text[: sweep.start] + value + text[sweep.stop :] for value in reversed(values)]


def _find_sweep(selector: str) -> _Sweep | None:
    """Return the first sweep that is a whole value, unlike the file name `sweep(1).csv`."""
    if "sweep" not in selector:
        return None
    masked = QUOTED_VALUE.sub(lambda match: "_" * len(match[0]), selector)
    for match in SWEEP_START.finditer(masked):
        values, value_start, depth = [], match.end(), 0
        for index in range(match.end(), len(masked)):
            char = masked[index]
            if depth == 0 and char in ",)]":
                values.append(selector[value_start:index].strip())
                value_start = index + 1
                if char != ",":
                    break
            else:
                depth += (char in "([") - (char in ")]")
        if not values or masked[value_start - 1] != ")" or value_start == len(masked):
            raise InputError(
                f"Cannot parse the sweep in '{selector:.200}': expected name[param=sweep(a,b,...)]."
            )
        if VALUE_END.match(masked, value_start):
            return _Sweep(match.start(1), value_start, values)
    return None


def _validate_values(values: list[str], selector: str) -> None:
    if not all(values):
        problem = "no values" if len(values) == 1 else "an empty value"
        raise InputError(f"A sweep in '{selector:.200}' has {problem}: expected sweep(a,b,...).")
    seen_values: set[object] = set()
    for value in values:
        if (normalized := normalize_value(value)) in seen_values:
            raise InputError(f"A sweep in '{selector:.200}' has the value {value} twice.")
        seen_values.add(normalized)


def normalize_value(text: str) -> Decimal | str:
    """Return the number that `text` denotes, or else `text` without quotes and list spacing."""
    if len(text) > 1 and text[0] in "'\"" and text[-1] == text[0]:
        return text[1:-1]
    try:
        number = Decimal(text)
    except InvalidOperation:
        return re.sub(r"\s*([\[\],=])\s*", r"\1", text)
    return number if number.is_finite() else text
