"""Build the report tables of the metrics that plugins logged."""

from arena.report.elements import Cell, ReportTable
from arena.report.formatting import format_key_cell, format_number
from arena.report.paper.metric_styles import format_value
from arena.report.paper.sources import METRIC_LOG_TABLES, Metric, Source, build_sources
from arena.results.results import Results

MAX_EXPANDED_ROWS = 40
"""A longer table is a detail table."""
SUBJECTS = {
    ("deployments", None): "Defenses",
    ("thefts", None): "Attacks",
    ("judges", "verifier"): "Prepared verifiers",
    ("judges", "monitor"): "Prepared monitors",
    ("scores", "verifier"): "Verifiers' scores",
    ("scores", "monitor"): "Monitors' scores",
}


def build_plugin_metric_tables(results: Results) -> list[ReportTable]:
    """Return a table for each kind of row in which a plugin logged a metric."""
    if not any(row.get("metrics") for table in METRIC_LOG_TABLES for row in results[table]):
        return []
    return [_build_table(source) for source in build_sources(results) if source.logged_names]


def _build_table(source: Source) -> ReportTable:
    all_keys = source.list_keys()
    entries = [
        (keys, Metric(source, name, is_logged=True))
        for keys in all_keys
        for name in sorted({n for row in source.get_rows(keys) for n in row.get("metrics") or ()})
    ]
    key_columns = [
        column
        for column in source.key_columns
        if any(keys[column] is not None for keys, _ in entries)
        if column in ("defense", "verifier", "monitor", "attack", "role")
        or len({keys[column] for keys in all_keys} - {None}) > 1
    ]
    rows: list[list[Cell]] = [
        [
            *(
                format_key_cell(column, keys[column] and str(keys[column]))
                for column in key_columns
            ),
            metric.column,
            format_value(metric, metric.compute_value(keys), digits=None, with_interval=True),
            format_number(len(metric.list_seed_values(source.get_rows(keys))), ","),
        ]
        for keys, metric in entries
    ]
    return ReportTable(
        SUBJECTS[source.table, source.rows[0].get("kind")],
        [*key_columns, "metric", "mean", "seeds"],
        rows,
        "Means over seeds, with Student's 95% intervals.",
        is_detail=len(rows) > MAX_EXPANDED_ROWS,
    )
