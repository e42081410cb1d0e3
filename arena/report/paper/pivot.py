"""Lay out a selection as tables, and mark the best values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from arena.contracts.errors import InputError
from arena.report.elements import Cell, NumericCell
from arena.report.paper.labels import rename_label
from arena.report.paper.metric_styles import SIDES, Direction, format_value, get_directions
from arena.report.paper.selection import Selection
from arena.report.paper.sources import RANKING_TABLES, Value
from arena.report.paper.splitting import (
    Facet,
    describe_context,
    get_unranked_reason,
    split_selection,
    validate_facet_count,
)

MAX_TABLES = 100
MAX_COLUMNS = 200
BOARD_KEYS = ("task", "victim", "budget", "board")
LABEL_METRICS = ("worst_attack", "worst_thief")
"""The metrics whose values are entrants' labels."""


class Layout(NamedTuple):
    """The keys on each axis of a table, and how its cells are written."""

    row_keys: Sequence[str]
    column_keys: Sequence[str]
    directions: Mapping[str, Direction]
    """The best value of a metric, where the user chose it."""
    bold: bool
    intervals: bool
    digits: int | None


class PivotColumn(NamedTuple):
    key_values: tuple[Any, ...]
    metric: str


class PivotCell(NamedTuple):
    value: Value
    formatted: Cell
    is_best: bool


@dataclass(frozen=True)
class PivotTable:
    """A table whose strings are plain text."""

    facet: Facet
    caption: str
    key_headers: list[str]
    columns: list[PivotColumn]
    column_headers: list[tuple[str, ...]]
    """For each column, its header at each level: the column keys, then the metric if needed."""
    rows: list[tuple[tuple[Any, ...], list[PivotCell]]]
    """Each row's key values and cells."""
    row_labels: list[list[str]]


def choose_row_keys(selection: Selection, column_keys: Sequence[str]) -> list[str]:
    """Return the default row keys: those that vary within a board, or else the entrant's."""
    varying = [key for key in selection.list_varying_keys() if key not in column_keys]
    entrant_keys: list[str] = [
        key
        for key in ("verifier", "monitor", "attack", "defense", "task")
        if key in selection.orders and key not in column_keys
    ]
    return [key for key in varying if key not in BOARD_KEYS] or varying or entrant_keys[:1]


def list_table_facets(selection: Selection, layout: Layout) -> list[Facet]:
    """Return a facet for each combination of the keys that `layout` omits, if it has a value."""
    facets = [
        facet
        for facet in split_selection(selection, [*layout.row_keys, *layout.column_keys])
        if any(v is not None for record in facet.records.values() for v in record.values.values())
    ]
    if not facets:
        raise InputError(f"No selected row has a value of {', '.join(selection.metrics)}.")
    return facets


def build_pivot_tables(
    selection: Selection, layout: Layout, facets: Sequence[Facet]
) -> list[PivotTable]:
    validate_facet_count(facets, MAX_TABLES, "table")
    return [_build_table(selection, layout, facet) for facet in facets]


def list_columns(
    selection: Selection, layout: Layout, facets: Sequence[Facet]
) -> list[PivotColumn]:
    """Return the value columns of `facets`, in display order."""
    combinations = (key[len(layout.row_keys) :] for facet in facets for key in facet.records)
    columns = [
        PivotColumn(values, metric)
        for values in selection.sort_values(layout.column_keys, combinations)
        for metric in selection.metrics
    ]
    if len(columns) > MAX_COLUMNS:
        raise InputError(
            f"The table would have {len(columns):,} columns; the limit is {MAX_COLUMNS}. "
            f"Filter {' or '.join(layout.column_keys) or 'the metrics'}, or move it to the rows."
        )
    return columns


def format_column_header(
    selection: Selection, layout: Layout, column: PivotColumn
) -> tuple[str, ...]:
    levels = [
        f"{selection.format_title(key)} = {text}"
        if key in selection.parameter_columns and value is not None
        else text
        for key, value in zip(layout.column_keys, column.key_values, strict=True)
        for text in [selection.format_key_value(key, value)]
    ]
    if len(selection.metrics) > 1 or not levels:
        levels.append(selection.format_title(column.metric))
    return tuple(levels)


def _build_table(selection: Selection, layout: Layout, facet: Facet) -> PivotTable:
    columns = list_columns(selection, layout, [facet])
    row_values = list(dict.fromkeys(key[: len(layout.row_keys)] for key in facet.records))
    if selection.source.table not in RANKING_TABLES or layout.column_keys:
        row_values = selection.sort_values(layout.row_keys, row_values)
    records = list(facet.records.values())
    varying_keys = selection.list_varying_keys(records)
    cells: dict[tuple[tuple[Any, ...], str], PivotCell] = {}
    titles_by_rule: dict[tuple[str, str], list[str]] = {}
    for name in selection.metrics:
        formatted = {
            key: _format_cell(selection, layout, name, record.values[name])
            for key, record in facet.records.items()
        }
        best_keys: set[tuple[Any, ...]] = set()
        if layout.bold and (
            comparison := _choose_comparison(selection, layout, name, varying_keys)
        ):
            best_keys = _find_best_keys(selection, layout, facet, formatted, *comparison)
            compared = " and ".join(map(selection.format_title, comparison[0]))
            rule = comparison[1], compared
            if best_keys:
                titles_by_rule.setdefault(rule, []).append(selection.format_title(name))
        for key, record in facet.records.items():
            cells[key, name] = PivotCell(record.values[name], formatted[key], key in best_keys)
    missing_cell = PivotCell(None, _format_cell(selection, layout, columns[0].metric, None), False)
    rows = [
        (values, [cells.get((values + key, name), missing_cell) for key, name in columns])
        for values in row_values
    ]
    key_titles = [selection.format_title(k) for k in (*layout.row_keys, *layout.column_keys)]
    sentences = [f"{selection.describe_metrics()} by {' × '.join(key_titles)}."]
    sentences += describe_context(selection, facet.keys, records)
    if rules := [
        f"the {direction} {', '.join(titles)} across {compared}"
        for (direction, compared), titles in titles_by_rule.items()
    ]:
        sentences.append(f"Bold: {'; '.join(rules)}.")
    if any(getattr(cell.formatted, "interval_text", "") for cell in cells.values()):
        sentences.append("Brackets are 95% intervals.")
    return PivotTable(
        facet,
        " ".join(sentences),
        key_titles[: len(layout.row_keys)],
        columns,
        [format_column_header(selection, layout, column) for column in columns],
        rows,
        [list(map(selection.format_key_value, layout.row_keys, values)) for values in row_values],
    )


def _format_cell(selection: Selection, layout: Layout, name: str, value: Value) -> Cell:
    if name in LABEL_METRICS and isinstance(value, str):
        return rename_label(value, selection.names)
    return format_value(selection.metrics[name], value, layout.digits, layout.intervals)


def _choose_comparison(
    selection: Selection, layout: Layout, name: str, varying_keys: Sequence[str]
) -> tuple[list[str], Direction] | None:
    """Return the keys over which the metric `name` is compared, and its best value.

    They are the keys of the first side that the metric compares, in the rows or else the columns.
    """
    directions, chosen = get_directions(selection.metrics[name]), layout.directions.get(name)
    for axis in (layout.row_keys, layout.column_keys):
        sides = {
            key: SIDES.get(selection.parameter_columns.get(key, key))
            for key in axis
            if key in varying_keys
        }
        for side in filter(None, sides.values()):
            if direction := chosen or directions.get(side):
                return [key for key in sides if sides[key] == side], direction
    return (list(layout.row_keys), chosen) if chosen else None


def _find_best_keys(
    selection: Selection,
    layout: Layout,
    facet: Facet,
    cells: Mapping[tuple[Any, ...], Cell],
    compared_keys: Sequence[str],
    direction: Direction,
) -> set[tuple[Any, ...]]:
    """Return the keys of the cells that print as the best among those that they compete with.

    Cells compete if they differ only in `compared_keys`. An unranked entrant does not compete.
    """
    groups: dict[tuple[Any, ...], dict[tuple[Any, ...], NumericCell]] = {}
    fixed_keys = [k for k in (*layout.row_keys, *layout.column_keys) if k not in compared_keys]
    for key, record in facet.records.items():
        cell = cells[key]
        if isinstance(cell, str) or cell.value is None or get_unranked_reason(selection, record):
            continue
        groups.setdefault(tuple(record.keys[k] for k in fixed_keys), {})[key] = cell
    choose = max if direction == "highest" else min
    return {
        key
        for group in groups.values()
        if len(group) > 1
        for best in [choose(group.values(), key=lambda cell: cell.value or 0)]
        for key, cell in group.items()
        if cell.text == best.text
    }
