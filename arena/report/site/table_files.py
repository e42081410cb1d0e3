"""Build the files that accompany a board's tables: downloads, and data that loads on demand."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field

from arena.report.elements import Cell, NumericCell, ReportTable, Section
from arena.report.formats.csv_writer import render_csv_rows
from arena.report.formats.latex import render_floats
from arena.report.formatting import MISSING_TEXT, make_slug
from arena.report.method_links import format_match_fragment
from arena.report.site.match_details import MatchDetails

MAX_INLINE_ROWS = 60
"""The rows of a longer collapsed table load when it is opened."""


@dataclass
class PublishedTable:
    """A table of a board's page, with the relative URLs of its files."""

    table: ReportTable
    slug: str
    """Its element ID, and the stem of its downloads in `tables/`."""
    rows_url: str = ""
    """The script with the HTML of its rows, unless the page contains them."""
    match_urls: list[str] = field(default_factory=list)
    """For a heat map, the script with the matches of each row."""
    match_fragments: list[list[str]] = field(default_factory=list)
    """For a heat map, the URL fragment of each match."""

    @property
    def is_collapsed(self) -> bool:
        return self.table.is_detail and (self.table.is_strict or not self.table.heat_map)


class TablePublisher:
    """Collects the `files` of a page's tables. `render_rows` returns a table's body as HTML."""

    def __init__(
        self, match_details: MatchDetails, render_rows: Callable[[ReportTable], str]
    ) -> None:
        self.files: dict[str, str] = {}
        self._match_details, self._render_rows = match_details, render_rows

    def add_table(
        self, table: ReportTable, section: Section, section_number: int
    ) -> PublishedTable:
        """Add the files of `table`. Its LaTeX file equals that of the `latex` format."""
        slug = make_slug(section_number, table.title)
        published = PublishedTable(table, slug)
        self.files[f"tables/{slug}.csv"] = render_table_csv(table)
        self.files[f"tables/{slug}.tex"] = "\n".join(render_floats(table, section.title, slug))
        if table.heat_map:
            board = next(board for board in section.boards if board.is_strict == table.is_strict)
            for defender, cells in zip(board.defenders, table.heat_map, strict=True):
                records = self._match_details.build_row(cells, table.is_strict)
                published.match_urls.append(self._add_script(records))
                published.match_fragments.append(
                    [format_match_fragment(defender, row["attack"]) for row in board.attacks]
                )
        elif published.is_collapsed and len(table.rows) > MAX_INLINE_ROWS:
            published.rows_url = self._add_script(self._render_rows(table))
        return published

    def _add_script(self, data: object) -> str:
        """Add a script that passes `data` to `templates/load.js`, and return its path.

        A page at a `file:` URL can load a script but cannot fetch JSON. The path has the content's
        hash, so a browser's cache never combines a new page with old data.
        """
        script = f"receiveData({json.dumps(data, separators=(',', ':'))});\n"
        path = f"data/{hashlib.sha256(script.encode()).hexdigest()[:16]}.js"
        self.files[path] = script
        return path


def render_table_csv(table: ReportTable) -> str:
    """Return `table` as CSV, with unrounded values and a column for each bound of an interval."""
    columns: list[list[object]] = []
    for index, header in enumerate(table.headers):
        cells, name = [row[index] for row in table.rows], header.rstrip(" ↑↓")
        columns.append([name, *map(_get_csv_value, cells)])
        intervals = [cell.interval if isinstance(cell, NumericCell) else None for cell in cells]
        if any(intervals):
            lows, highs = zip(*(interval or (None, None) for interval in intervals), strict=True)
            columns += [[f"{name} low", *lows], [f"{name} high", *highs]]
    return render_csv_rows(zip(*columns, strict=True))


def _get_csv_value(cell: Cell) -> object:
    if isinstance(cell, NumericCell):
        return cell.text if cell.is_composite else cell.value
    return None if cell == MISSING_TEXT else cell
