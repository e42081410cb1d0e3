"""Write pivot tables as Markdown, LaTeX and CSV."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from arena.report.elements import NumericCell
from arena.report.formats import latex
from arena.report.formats.csv_writer import render_csv_rows
from arena.report.formats.markdown import escape_markdown, escape_paragraph, join_pipe_table
from arena.report.paper.labels import rename_label
from arena.report.paper.pivot import (
    LABEL_METRICS,
    Layout,
    PivotTable,
    format_column_header,
    list_columns,
)
from arena.report.paper.selection import Selection
from arena.scoring.intervals import Estimate

HEADER_WIDTH = 12
"""A LaTeX header of more characters breaks between words, stages and parameter lists."""


def _list_numeric_columns(table: PivotTable) -> list[bool]:
    return [False] * len(table.key_headers) + [
        not any(isinstance(cells[index].formatted, str) for _, cells in table.rows)
        for index in range(len(table.columns))
    ]


def render_markdown_tables(tables: Sequence[PivotTable]) -> str:
    blocks = []
    for table in tables:
        rows = []
        for labels, (_, cells) in zip(table.row_labels, table.rows, strict=True):
            rows.append(list(map(escape_markdown, labels)))
            for _, cell, is_best in cells:
                text = escape_markdown(cell)
                if is_best and isinstance(cell, NumericCell):
                    text = f"**{escape_markdown(cell.text)}** {cell.interval_text}".rstrip()
                rows[-1].append(text)
        headers = [*table.key_headers, *map(" / ".join, table.column_headers)]
        blocks.append(escape_paragraph(table.caption))
        blocks.append(join_pipe_table(headers, _list_numeric_columns(table), rows))
    return "\n\n".join(blocks) + "\n"


def render_latex_tables(tables: Sequence[PivotTable], label: str) -> list[str]:
    """Return the floats of `tables`, labelled `tab:LABEL`, `tab:LABEL-2` and so on."""
    floats = []
    for number, table in enumerate(tables, 1):
        suffix = f"-{number}" if number > 1 else ""
        caption = rf"\caption{{{latex.escape_latex(table.caption)}}}\label{{tab:{label}{suffix}}}"
        lines = []
        for labels, (_, cells) in zip(table.row_labels, table.rows, strict=True):
            texts = [latex.render_cell(cell.formatted, is_bold=cell.is_best) for cell in cells]
            lines.append(" & ".join([*map(latex.escape_latex, labels), *texts]) + r" \\")
        alignment = "".join("r" if numeric else "l" for numeric in _list_numeric_columns(table))
        header = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", *_render_latex_header(table)]
        for start in range(0, len(lines), latex.MAX_LINES_PER_FLOAT):
            body = lines[start : start + latex.MAX_LINES_PER_FLOAT]
            tabular = "\n".join([*header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])
            floats.append(latex.render_float(caption, tabular))
            caption = rf"\caption{{Table~\ref{{tab:{label}{suffix}}}, continued.}}"
    return floats


def _render_latex_header(table: PivotTable) -> list[str]:
    """Return a line for each header level. An upper level spans the columns that it groups."""
    lines, key_count = [], len(table.key_headers)
    for level in range(len(table.column_headers[0]) - 1):
        cells, rules, start = [""] * key_count, "", key_count + 1
        spans = itertools.groupby(
            zip(table.columns, table.column_headers, strict=True),
            key=lambda item: (item[0].key_values[: level + 1], item[1][level]),
        )
        for (_, text), members in spans:
            width = len(list(members))
            cells.append(rf"\multicolumn{{{width}}}{{c}}{{{latex.escape_latex(text)}}}")
            rules += rf"\cmidrule(lr){{{start}-{start + width - 1}}}"
            start += width
        lines.append(" & ".join(cells) + rf" \\ {rules}")
    cells = list(map(latex.escape_latex, table.key_headers))
    cells += [_break_header(levels[-1]) for levels in table.column_headers]
    return [*lines, " & ".join(cells) + r" \\"]


def _break_header(text: str) -> str:
    lines = [""]
    for word in re.split(r"(?<=\s)|(?=\[)|(?=\+\D)", text):
        if lines[-1].strip() and len((lines[-1] + word).rstrip()) > HEADER_WIDTH:
            lines.append("")
        lines[-1] += word
    escaped = r"\\".join(latex.escape_latex(line.strip()) for line in lines)
    return rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{escaped}\end{{tabular}}" if lines[1:] else escaped


def render_csv_table(selection: Selection, layout: Layout, tables: Sequence[PivotTable]) -> str:
    """Return all `tables` as one, at full precision, with every key as a column."""
    columns = list_columns(selection, layout, [table.facet for table in tables])
    keys = [*tables[0].facet.keys, *layout.row_keys]
    suffixes = ("", "_low", "_high") if layout.intervals else ("",)
    titles = [" / ".join(format_column_header(selection, layout, column)) for column in columns]
    rows: list[list[Any]] = [list(map(selection.format_title, keys))]
    rows[0] += [title + suffix for title in titles for suffix in suffixes]
    for table in tables:
        for row_values, cells in table.rows:
            row = [
                selection.format_key_value(key, value) if isinstance(value, str) else value
                for key, value in zip(keys, [*table.facet.keys.values(), *row_values], strict=True)
            ]
            values = {c: cell.value for c, cell in zip(table.columns, cells, strict=True)}
            for column in columns:
                value = values.get(column)
                if isinstance(value, str) and column.metric in LABEL_METRICS:
                    value = rename_label(value, selection.names)
                parts = list(value) if isinstance(value, Estimate) else [value, None, None]
                row += parts[: len(suffixes)]
            rows.append(row)
    return render_csv_rows(rows)
