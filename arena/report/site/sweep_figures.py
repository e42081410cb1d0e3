"""Plot the main metrics against each parameter that has several values in a tournament."""

from collections.abc import Iterator, Sequence

from arena.registry.sweeps import normalize_value
from arena.report.formatting import format_key_cell
from arena.report.method_links import LinkedText, get_text_parts, join_text
from arena.report.paper import curves
from arena.report.paper.labels import Parameter, extract_parameter, list_parameters
from arena.report.paper.selection import select_records
from arena.report.paper.sources import Source, build_sources
from arena.report.site.figures import RenderedFigure, render_figure
from arena.results.results import Results

MAX_FIGURES = 12
"""No further plot starts after this many figures."""
MAX_PANELS = 6
"""A plot with more panels continues in another figure."""
PLOTTED_METRICS = {
    "defense": [("defenders", "uncaught_utility"), ("deployments", "accuracy_drop")],
    "verifier": [("ownership", "tpr"), ("ownership", "auc")],
    "monitor": [("monitoring", "rejected"), ("monitoring", "benign_accepted")],
    "attack": [("attacks", "uncaught_utility"), ("thefts", "fidelity")],
    "thief": [("thefts", "fidelity")],
    "victim": [("thefts", "fidelity")],
    "task": [("thefts", "fidelity")],
}
"""The (table, metric) pairs to plot, by the key column of the swept method."""


def plot_sweeps(results: Results) -> tuple[list[RenderedFigure], list[str]]:
    """Return the figures of the sweeps in `results`, and notes on what they omit."""
    figures: list[RenderedFigure] = []
    notes = ["To plot another metric or selection: arena report --metric METRIC --x PARAMETER"]
    for method, plot in _iterate_plots(results, build_sources(results)):
        if len(figures) >= MAX_FIGURES:
            return figures, ["The tournament has more sweeps than are plotted here.", *notes]
        figures += _render_plot(method, plot)
    return figures, notes


def _iterate_plots(
    results: Results, sources: Sequence[Source]
) -> Iterator[tuple[str, curves.Plot]]:
    """Yield the name of each swept method, with each of its plots."""
    for column, metrics in PLOTTED_METRICS.items():
        for table, metric in metrics:
            source = next((source for source in sources if source.table == table), None)
            for parameter, labels in _find_sweeps(source, column).items() if source else ():
                x_key, filters = parameter.list_names()[-1], {column: labels}
                selection = select_records(results, sources, [metric], [x_key], filters, table)
                selection.names = {x_key: parameter.name}
                plot = curves.lay_out_plot(selection, x_key)
                if plot.panels and len(plot.list_series()) <= curves.MAX_SERIES:
                    yield _link_method(parameter, labels[0]), plot


def _link_method(parameter: Parameter, label: str) -> LinkedText:
    """Return the name of the method of `parameter`, marked with the kind that it has in `label`."""
    parts = get_text_parts(format_key_cell(parameter.column, label))
    return LinkedText.from_parts([part for part in parts if part.text == parameter.method][:1])


def _find_sweeps(source: Source, column: str) -> dict[Parameter, list[str]]:
    """Return the labels in `column` that differ from another only in one parameter's value."""
    settings: dict[tuple[Parameter, str], dict[object, str]] = {}
    for label in dict.fromkeys(row[column] for row in source.rows):
        for parameter in list_parameters(column, label or ""):
            remainder, value = extract_parameter(label, parameter)
            settings.setdefault((parameter, remainder), {}).setdefault(
                normalize_value(value), label
            )
    sweeps: dict[Parameter, list[str]] = {}
    for (parameter, _), labels_by_value in settings.items():
        if len(labels_by_value) > 1:
            sweeps.setdefault(parameter, []).extend(labels_by_value.values())
    return sweeps


def _render_plot(method: str, plot: curves.Plot) -> Iterator[RenderedFigure]:
    """Yield the figures of `plot`, each with at most `MAX_PANELS` of its panels."""
    starts = range(0, len(plot.panels), MAX_PANELS)
    for number, start in enumerate(starts, 1):
        part = plot._replace(panels=plot.panels[start : start + MAX_PANELS])
        title, caption = curves.describe_plot(part)
        if len(starts) > 1:
            title += f" ({number} of {len(starts)})"
        full_title = join_text(": ", [method, title])
        yield render_figure(curves.draw_plot(part), full_title, caption, caption)
