"""Render the result tables as CSV."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from arena.report.headline import build_headline
from arena.report.sections import build_sections
from arena.results.results import Results


def render_csv_files(results: Results) -> dict[str, str]:
    """Return a CSV file for each non-empty table of `results` and for the headlines, by name."""
    tables = results.tables | {"headlines": _build_headline_rows(results)}
    return {f"{name}.csv": _render_table(rows) for name, rows in tables.items() if rows}


def _build_headline_rows(results: Results) -> list[dict[str, object]]:
    return [
        {column: board.defenders[0].get(column) for column in ("task", "victim", "budget", "board")}
        | {"outcome": headline.outcome.value, "headline": str(headline)}
        for section in build_sections(results)
        for board in section.boards
        for headline in [build_headline(board)]
    ]


def _render_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return `rows` as CSV with a header line, and a column `metrics.NAME` for a logged metric."""
    columns = list(dict.fromkeys(column for row in rows for column in row if column != "metrics"))
    metric_names = sorted({name for row in rows for name in row.get("metrics") or ()})
    body = (
        [*map(row.get, columns), *map((row.get("metrics") or {}).get, metric_names)] for row in rows
    )
    return render_csv_rows([[*columns, *(f"metrics.{name}" for name in metric_names)], *body])


def render_csv_rows(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as CSV. Nulls become empty fields."""
    stream = io.StringIO()
    csv.writer(stream).writerows(map(_format_cell, row) for row in rows)
    return stream.getvalue()


def _format_cell(value: object) -> object:
    """Return a list as JSON, and prefix text that a spreadsheet would evaluate with `'`."""
    if isinstance(value, list):
        return json.dumps(value, separators=(",", ":"))
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
