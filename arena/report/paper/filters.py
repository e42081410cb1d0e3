"""Select a source's rows by their key columns and their parameters."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

from arena.contracts.errors import InputError, make_unknown_name_error
from arena.registry.selectors import split_selector
from arena.registry.sweeps import expand_sweeps, normalize_value
from arena.report.paper.labels import (
    LABEL_COLUMNS,
    Parameter,
    extract_parameter,
    format_methods,
    list_parameters,
)
from arena.report.paper.sources import Source
from arena.tables.rows import Row

FilterValue: TypeAlias = str | float | None
Filters: TypeAlias = Mapping[str, FilterValue | Sequence[FilterValue]]


class ParameterSplit(NamedTuple):
    """A parameter of the labels in the key column `column`."""

    column: str
    parts: dict[str, tuple[str, str]]
    """For each label that has the parameter: the label without it, and its value."""


def split_parameter(name: str, source: Source, keys: Sequence[Row]) -> ParameterSplit:
    """Find the parameter `name` in the labels of `keys`. A swept one precedes a constant one."""
    columns = dict.fromkeys(p.column for p in source.parameters if name in p.list_names())
    parts_by_parameter: dict[Parameter, dict[str, tuple[str, str]]] = {}
    for column in columns:
        for label in dict.fromkeys(key[column] for key in keys):
            for parameter in list_parameters(column, label or ""):
                if name in parameter.list_names():
                    parts = parts_by_parameter.setdefault(parameter, {})
                    parts[label] = extract_parameter(label, parameter)
    if not parts_by_parameter:
        raise InputError(f"No row that the filters keep has the parameter '{name}'.")
    swept = [
        parameter
        for parameter, parts in parts_by_parameter.items()
        if len({value for _, value in parts.values()}) > 1
    ]
    candidates = swept or list(parts_by_parameter)
    labels = [label for parameter in candidates for label in parts_by_parameter[parameter]]
    if len({parameter.column for parameter in candidates}) > 1 or len(set(labels)) < len(labels):
        choices = " or ".join(parameter.list_names()[-1] for parameter in candidates)
        raise InputError(f"The parameter '{name}' is ambiguous: write {choices}.")
    # Another method that has the parameter at one value is then drawn at that value.
    column = candidates[0].column
    others = [p for p in parts_by_parameter if p.column == column and p not in candidates]
    return ParameterSplit(
        column,
        {
            label: part
            for parameter in (*others, *candidates)
            for label, part in parts_by_parameter[parameter].items()
        },
    )


def filter_keys(source: Source, filters: Filters) -> tuple[list[Row], dict[str, list[Any]]]:
    """Return the keys of `source` that pass `filters`, and each filter's values in its order."""
    all_keys = keys = source.list_keys()
    selected_values = {}
    for column in filter(filters.__contains__, source.key_columns):
        known_values = list(dict.fromkeys(key[column] for key in all_keys))
        selected_values[column] = [
            value
            for text in _list_filter_texts(column, filters[column], known_values)
            for value in _match_values(text, column, known_values, source.table)
        ]
        # An attack that trains no network has the same result with every thief backbone.
        allowed = {*selected_values[column], *([None] if column == "thief" else [])}
        keys = [key for key in keys if key[column] in allowed]
    if not keys:
        conditions = ", ".join(f"{name}={value}" for name, value in filters.items())
        raise InputError(f"No row of {source.table} passes all the filters: {conditions}.")
    for name in filters:
        if name not in source.key_columns:
            keys = _filter_by_parameter(name, filters[name], source, keys)
    return keys, selected_values


def _list_filter_texts(
    name: str, values: FilterValue | Sequence[FilterValue], known_values: Iterable[Any]
) -> list[str]:
    """Return `values` as text, split at commas and with sweeps expanded. Null is empty text."""
    texts, known_texts = [], set(map(str, known_values))
    for value in (
        values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    ):
        text = "" if value is None else str(value)
        texts += [text] if text in known_texts else expand_sweeps(split_selector(text, ","))
    if not texts:
        raise InputError(f"The filter on '{name}' must have at least one value, got {values!r}.")
    return texts


def _match_values(text: str, column: str, known_values: list[Any], table: str) -> list[Any]:
    """Return the value that is written `text`; if there is none, every setting of that method."""
    texts = {value: "" if value is None else str(value) for value in known_values}
    methods = {value: format_methods(texts[value]) for value in texts if column in LABEL_COLUMNS}
    for names in (texts, methods):
        if matches := [value for value, name in names.items() if name == text]:
            return matches
    known_names = {*texts.values(), *methods.values()} - {""}
    raise make_unknown_name_error(f"{column} in {table}:", text, known_names)


def _filter_by_parameter(
    name: str, values: FilterValue | Sequence[FilterValue], source: Source, keys: list[Row]
) -> list[Row]:
    """Return the `keys` whose parameter `name` is among `values`, and those that lack it."""
    column, parts = split_parameter(name, source, keys)
    known_texts = {value for _, value in parts.values()}
    known_values = set(map(normalize_value, known_texts))
    allowed: set[Decimal | str] = set()
    for text in _list_filter_texts(name, values, known_texts):
        if normalize_value(text) not in known_values:
            raise make_unknown_name_error(f"value of {name}:", text, known_texts)
        allowed.add(normalize_value(text))
    return [
        key
        for key in keys
        if key[column] not in parts or normalize_value(parts[key[column]][1]) in allowed
    ]
