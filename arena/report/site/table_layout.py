"""Decide which columns of an HTML table name its rows, and which filters apply to it."""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from arena.report.elements import Cell, ReportTable
from arena.report.method_links import MethodKey, format_method_path, get_text_parts

FILTERS_BY_KIND = {
    "defense": "defense",
    "verifier": "judge",
    "monitor": "judge",
    "attack": "attack",
    "evasion": "attack",
}
"""The filter that selects the methods of each kind."""
FILTERS_BY_HEADER = {
    "defense / judge": ("defense", "judge"),
    "defense": ("defense",),
    "verifier": ("judge",),
    "monitor": ("judge",),
    "attack": ("attack",),
    "thief": (),
}
"""The filters that apply to each column that names a row."""


class TableLayout(NamedTuple):
    """The roles of a table's columns."""

    name_indices: list[int]
    """The columns that identify a row. The first stays visible when the table scrolls sideways."""
    filters: list[str]
    """The filters that hide rows."""

    def get_names(self, row: Sequence[Cell]) -> list[Cell]:
        return [row[index] for index in self.name_indices]


def lay_out_table(table: ReportTable) -> TableLayout:
    """Return the layout of `table`. Without a column of labels, the first names the rows."""
    headers = table.headers[:1] if table.heat_map else table.headers
    indices = [index for index, header in enumerate(headers) if header in FILTERS_BY_HEADER]
    filters = [name for index in indices for name in FILTERS_BY_HEADER[headers[index]]]
    return TableLayout(indices or [0], filters)


def format_method_id(method: MethodKey) -> str:
    """Return the value that selects `method` in a filter and in a URL. It has no whitespace."""
    return PurePosixPath(format_method_path(*method)).stem


def list_methods(cells: Iterable[Cell]) -> list[MethodKey]:
    """Return the methods that `cells` mention, if a filter selects their kind."""
    methods = (part.method for cell in cells for part in get_text_parts(cell))
    return [method for method in methods if method and method.kind in FILTERS_BY_KIND]


def format_method_ids(cells: Iterable[Cell]) -> str:
    return " ".join(map(format_method_id, list_methods(cells)))


def list_filter_options(tables: Iterable[ReportTable]) -> dict[str, dict[str, str]]:
    """Return, for each filter, the option's text by method ID, for the methods in `tables`."""
    methods: set[MethodKey] = set()
    for table in tables:
        if (layout := lay_out_table(table)).filters:
            methods.update(*(list_methods(layout.get_names(row)) for row in table.rows))
    options: dict[str, dict[str, str]] = {name: {} for name in FILTERS_BY_KIND.values()}
    for method in sorted(methods):
        text = {"evasion": "+{}", "monitor": "{} (monitor)"}.get(method.kind, "{}")
        options[FILTERS_BY_KIND[method.kind]][format_method_id(method)] = text.format(method.name)
    return options
