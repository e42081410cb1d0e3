"""`render_table` and `render_figure`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from arena.contracts.errors import InputError, make_unknown_name_error
from arena.io.output_directory import FileContents
from arena.report.formats import latex
from arena.report.paper import curves, table_formats
from arena.report.paper.citations import render_cited_bibliography
from arena.report.paper.filters import Filters
from arena.report.paper.metric_styles import Direction
from arena.report.paper.pivot import Layout, build_pivot_tables, choose_row_keys, list_table_facets
from arena.report.paper.selection import Selection, select_records, set_display_names
from arena.report.paper.sources import build_sources
from arena.report.paper.splitting import validate_facet_count
from arena.report.render import ResultsSource, load_results
from arena.report.results_backup import BIBLIOGRAPHY_FILE_NAME, write_report_files
from arena.report.site.figures import serialize_figure, use_figure_style

TABLE_FORMATS = ("md", "latex", "csv", "bib")
FIGURE_FORMATS = ("pdf", "svg", "png", "latex", "bib")
MAX_DIGITS = 15


def render_table(
    results: ResultsSource | Sequence[ResultsSource],
    format: str = "md",
    out: str | Path | None = None,
    *,
    metrics: str | Sequence[str] = (),
    rows: str | Sequence[str] = (),
    columns: str | Sequence[str] = (),
    where: Filters | None = None,
    names: Mapping[str, str] | None = None,
    table: str | None = None,
    intervals: bool = False,
    digits: int | None = None,
    bold: bool = True,
    highest: str | Sequence[str] = (),
    lowest: str | Sequence[str] = (),
    stem: str = "table",
) -> FileContents:
    """Render a table of chosen rows and metrics, and return each file's content by name.

    Keys that vary and are in neither `rows` nor `columns` give separate tables, never a mean.

    Args:
        results: Results or their path. Several are merged.
        format: `md`, `latex` (with a preview document and `references.bib`), `csv` or `bib`.
        out: A directory to write the files to.
        metrics: Columns of the results, or names that plugins logged.
        rows: The key columns or parameters of a row; by default those that vary within a board.
        columns: The key columns or parameters to pivot on.
        where: The values to keep, in display order, by key column or parameter.
        names: Display names, by label, method, metric or key column.
        table: The results table to read; by default the first that has the metrics and keys.
        intervals: Whether to show 95% intervals.
        digits: The number of decimals; by default it depends on the metric.
        bold: Whether the best values are bold.
        highest: Metrics whose highest value is the best.
        lowest: Metrics whose lowest value is the best.
        stem: The file name without its extension, and the LaTeX label.
    """
    _validate_output("table", format, TABLE_FORMATS, stem)
    if digits is not None and (type(digits) is not int or not 0 <= digits <= MAX_DIGITS):
        raise InputError(f"digits must be an integer from 0 to {MAX_DIGITS}, got {digits=}.")
    row_keys, column_keys = _to_list(rows), _to_list(columns)
    selection = _select_rows(
        results, _to_list(metrics), row_keys + column_keys, where, names, table
    )
    directions = _validate_directions(selection, _to_list(highest), _to_list(lowest))
    row_keys = row_keys or choose_row_keys(selection, column_keys)
    layout = Layout(row_keys, column_keys, directions, bold, intervals, digits)
    facets, files = list_table_facets(selection, layout), {}
    if format != "bib":
        tables = build_pivot_tables(selection, layout, facets)
        if format == "md":
            files[f"{stem}.md"] = table_formats.render_markdown_tables(tables)
        elif format == "csv":
            files[f"{stem}.csv"] = table_formats.render_csv_table(selection, layout, tables)
        else:
            floats = table_formats.render_latex_tables(tables, stem)
            files[f"{stem}.tex"] = "\n".join(floats)
            files[f"{stem}-preview.tex"] = latex.render_document(["\\clearpage\n".join(floats)])
    if format in ("latex", "bib"):
        files[BIBLIOGRAPHY_FILE_NAME] = render_cited_bibliography(selection.results, facets)
    return _write_output(files, out)


def render_figure(
    results: ResultsSource | Sequence[ResultsSource],
    format: str = "pdf",
    out: str | Path | None = None,
    *,
    metric: str,
    x: str,
    series: str | Sequence[str] = (),
    where: Filters | None = None,
    names: Mapping[str, str] | None = None,
    table: str | None = None,
    stem: str = "figure",
) -> FileContents:
    """Plot `metric` against `x` with 95% intervals, and return each file's content by name.

    Keys that vary and are neither `x` nor in `series` give separate panels, never a mean. The
    other arguments are those of `render_table`.

    Args:
        format: `pdf`, `svg`, `png`, `latex` (the PDF and its float) or `bib`.
        x: A swept parameter, `budget`, or another key column.
        series: The key columns or parameters of a line; by default one entrant column that varies.
    """
    _validate_output("figure", format, FIGURE_FORMATS, stem)
    for argument, value in (("metric", metric), ("x", x)):
        if not isinstance(value, str):
            raise InputError(f"{argument} must be one name, got {argument}={value!r}.")
    selection = _select_rows(results, [metric], [x, *_to_list(series)], where, names, table)
    plot = curves.lay_out_plot(selection, x, _to_list(series))
    if not plot.panels:
        raise InputError(f"No selected row has a value of both '{metric}' and '{x}'.")
    validate_facet_count(plot.panels, curves.MAX_PANELS, "panel")
    if (series_count := len(plot.list_series())) > curves.MAX_SERIES:
        raise InputError(
            f"The figure would have {series_count} lines; the limit is {curves.MAX_SERIES}. "
            f"Narrow the selection with --where {plot.series_keys[0]}=VALUE."
        )
    files: dict[str, str | bytes] = {}
    if format == "latex":
        title, caption = curves.describe_plot(plot)
        files[f"{stem}.tex"] = latex.render_figure_float(stem, f"{title}. {caption}")
    if format != "bib":
        extension = "pdf" if format == "latex" else format
        with use_figure_style():
            files[f"{stem}.{extension}"] = serialize_figure(curves.draw_plot(plot), extension)
    else:
        files[BIBLIOGRAPHY_FILE_NAME] = render_cited_bibliography(selection.results, plot.panels)
    return _write_output(files, out)


def _to_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))


def _validate_output(noun: str, format: str, formats: Sequence[str], stem: str) -> None:
    if format not in formats:
        raise make_unknown_name_error(f"format of a {noun}:", format, formats)
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,79}", stem, re.ASCII):
        raise InputError(f"stem must be 1 to 80 ASCII letters, digits, - and _, got {stem=}.")


def _select_rows(
    results: ResultsSource | Sequence[ResultsSource],
    metric_names: list[str],
    shown_keys: list[str],
    where: Filters | None,
    names: Mapping[str, str] | None,
    table: str | None,
) -> Selection:
    for argument, value in (("where", where), ("names", names)):
        if not isinstance(value, Mapping | None):
            raise InputError(f"{argument} must be a mapping, got {argument}={value!r}.")
    loaded = load_results(results)
    sources = build_sources(loaded)
    selection = select_records(loaded, sources, metric_names, shown_keys, where or {}, table)
    set_display_names(selection, sources, names or {})
    return selection


def _validate_directions(
    selection: Selection, highest: list[str], lowest: list[str]
) -> dict[str, Direction]:
    """Return the best value of each metric in `highest` and `lowest`."""
    for name in highest + lowest:
        if name not in selection.metrics:
            raise make_unknown_name_error("metric of this table:", name, selection.metrics)
        if name in highest and name in lowest:
            raise InputError(f"The metric '{name}' is in both highest and lowest.")
    return {name: "highest" if name in highest else "lowest" for name in highest + lowest}


def _write_output(files: FileContents, out: str | Path | None) -> FileContents:
    if out is not None:
        write_report_files(Path(out), files, is_standalone=True)
    return files
