"""Render a report's summary as plain text for the terminal."""

import functools

from tabulate import tabulate

from arena.report.elements import ReportTable
from arena.report.formatting import strip_control_characters, wrap_text
from arena.report.sections import build_sections
from arena.results.results import Results

MAX_LINE_WIDTH = 110
MAX_SUMMARY_ROWS = 12


def format_grid(table: ReportTable, max_rows: int | None = None) -> str:
    """Return the first `max_rows` rows of `table` as aligned text, without its optional columns.

    The widest columns wrap until the grid fits `MAX_LINE_WIDTH`. The unranked rows of a ranking
    follow the grid, by reason, and are never truncated.
    """
    grid_rows = table.rows[: len(table.rows) - sum(map(len, table.unranked_labels.values()))]
    column_indices = [
        index for index, header in enumerate(table.headers) if header not in table.optional_headers
    ]
    rows = [
        [strip_control_characters(row[index]) for index in column_indices]
        for row in [table.headers, *grid_rows[:max_rows]]
    ]
    widths = [min(max(1, *map(len, column)), MAX_LINE_WIDTH) for column in zip(*rows, strict=True)]
    available_width = MAX_LINE_WIDTH - 2 * (len(widths) - 1)
    if sum(widths) > available_width:
        # Wrap the headers that are much wider than their cells before wrapping any cell.
        for index, (header, *cells) in enumerate(zip(*rows, strict=True)):
            cell_width = max(map(len, ["-", *header.split(), *cells]))
            if len(header) > 1.5 * cell_width:
                widths[index] = cell_width
    while sum(widths) > available_width and max(widths) > 1:
        widths[widths.index(max(widths))] -= 1
    header_row, *body_rows = (list(map(wrap_text, row, widths)) for row in rows)
    separator_row = ["-" * width for width in widths]
    grid = tabulate(
        [header_row, separator_row, *body_rows], tablefmt="plain", disable_numparse=True
    )
    lines = [grid] if grid_rows or not table.unranked_labels else []
    if omitted_count := len(grid_rows) - len(body_rows):
        lines.append(f"… and {omitted_count} more")
    for reason, labels in table.unranked_labels.items():
        lines.append(wrap_text(f"Not ranked ({reason}): {'; '.join(labels)}", MAX_LINE_WIDTH))
    return "\n".join(lines)


def render_terminal(results: Results) -> str:
    """Return the summary that `arena run` prints: every table of `results` but the detail ones."""
    wrap_line = functools.partial(wrap_text, width=MAX_LINE_WIDTH)
    lines = [wrap_line(f"PARTIAL: {results.partial}.")] if results.partial else []
    for section in build_sections(results):
        if summary_tables := [table for table in section.report_tables if not table.is_detail]:
            lines += ["", wrap_line(f"══ {section.title} ══"), *map(wrap_line, section.notes)]
        for table in summary_tables:
            heading = wrap_line(f"{table.title}. {table.description}")
            lines += ["", heading, format_grid(table, MAX_SUMMARY_ROWS)]
    return "\n".join(lines).strip()
