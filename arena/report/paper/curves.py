"""Plot a metric against a parameter or the budget, with its 95% intervals."""

import math
from collections.abc import Sequence, Set
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from arena.contracts.errors import InputError
from arena.registry.sweeps import normalize_value
from arena.report.formatting import wrap_text
from arena.report.paper.metric_styles import is_percentage
from arena.report.paper.selection import Selection
from arena.report.paper.splitting import Facet, describe_context, list_split_keys, split_selection
from arena.report.site.figures import WIDTH_INCHES, create_figure, cycle_styles
from arena.scoring.intervals import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_PANELS = 12
MAX_SERIES = 40
MAX_PANEL_COLUMNS = 3
MAX_LABELLED_VALUES = 8
"""With more numeric values, the axis has regular ticks instead of one at each value."""
MIN_LOG_RATIO = 16
"""The axis is logarithmic if the largest value is this many times the smallest positive one."""
SERIES_KEYS = ("verifier", "monitor", "judge", "attack", "defense", "thief")


class Plot(NamedTuple):
    """The panels of a figure of the one metric of `selection`."""

    selection: Selection
    x_key: str
    series_keys: Sequence[str]
    panels: Sequence[Facet]

    def list_series(self) -> list[tuple[Any, ...]]:
        combinations = (key[1:] for panel in self.panels for key in panel.records)
        return self.selection.sort_values(self.series_keys, combinations)


def lay_out_plot(selection: Selection, x_key: str, series_keys: Sequence[str] = ()) -> Plot:
    """Split `selection` into panels, and keep those that have a value at some `x_key`."""
    (name,) = selection.metrics
    if any(isinstance(record.values[name], str) for record in selection.records):
        raise InputError(f"A figure needs a numeric metric, and '{name}' is text.")
    if not series_keys:
        varying_keys = [key for key in selection.list_varying_keys() if key != x_key]
        preferred_keys = selection.parameter_columns.get(x_key, ""), *SERIES_KEYS
        series_keys = [key for key in preferred_keys if key in varying_keys][:1]
    panels = []
    for facet in split_selection(selection, [x_key, *series_keys]):
        records = {key: record for key, record in facet.records.items() if record.values[name]}
        if any(key[0] is not None for key in records):
            panels.append(Facet(facet.keys, records))
    return Plot(selection, x_key, series_keys, panels)


def describe_plot(plot: Plot) -> tuple[str, str]:
    """Return the title of `plot`, and the rest of its caption."""
    selection, split_keys = plot.selection, list_split_keys(plot.panels)
    records = [record for panel in plot.panels for record in panel.records.values()]
    shared_keys = {k: value for k, value in plot.panels[0].keys.items() if k not in split_keys}
    sentences = [*describe_context(selection, shared_keys, records), "Bars are 95% intervals."]
    x_title = selection.format_title(plot.x_key)
    if any(record.keys[plot.x_key] is None for record in records):
        sentences.append(f"A dashed line is an entrant that does not set {x_title}.")
    return f"{selection.describe_metrics()} against {x_title}", " ".join(sentences)


def draw_plot(plot: Plot) -> "Figure":
    """Draw `plot`. Call this inside `use_figure_style`."""
    from matplotlib.ticker import PercentFormatter

    selection, all_series = plot.selection, plot.list_series()
    ((name, metric),) = selection.metrics.items()
    row_count = math.ceil(len(plot.panels) / MAX_PANEL_COLUMNS)
    column_count = math.ceil(len(plot.panels) / row_count)
    split_keys, legend_columns = list_split_keys(plot.panels), max(2, column_count)
    legend_height = 0.2 * math.ceil(len(all_series) / legend_columns) + 0.2
    figure = create_figure(
        0.4 + (2 + 0.15 * len(split_keys)) * row_count + legend_height * bool(plot.series_keys),
        max(WIDTH_INCHES, 0.4 + 2.3 * column_count),
    )
    x_values = selection.sort_values(
        [plot.x_key], (key[:1] for panel in plot.panels for key in panel.records)
    )
    x_axis = _XAxis.from_values([value for (value,) in x_values if value is not None])
    styles = dict(zip(all_series, cycle_styles(), strict=False))
    handles: dict[tuple[tuple[Any, ...], bool], Any] = {}
    for index, panel in enumerate(plot.panels):
        first_axes = figure.axes[0] if index else None
        axes = figure.add_subplot(row_count, column_count, index + 1, sharey=first_axes)
        x_axis.configure_axes(axes, [selection.format_key_value(plot.x_key, v) for v in x_axis.x])
        handles |= _draw_panel(axes, panel, name, x_axis, styles)
        titles = selection.describe_keys({key: panel.keys[key] for key in split_keys})
        axes.set_title("\n".join(wrap_text(title, 36, 3) for title in titles), size="medium")
        if index + column_count >= len(plot.panels):
            axes.set_xlabel(wrap_text(selection.format_title(plot.x_key), 36, 3))
        if index % column_count == 0:
            axes.set_ylabel(wrap_text(selection.format_title(name), 30, 3))
        else:
            axes.tick_params(labelleft=False)
    if is_percentage(metric):
        figure.axes[0].yaxis.set_major_formatter(PercentFormatter(1))
    if plot.series_keys:
        entries = [(s, flat) for s in all_series for flat in (False, True) if (s, flat) in handles]
        labels = [
            " / ".join(map(selection.format_key_value, plot.series_keys, series))
            + (" (default)" if is_flat and (series, False) in handles else "")
            for series, is_flat in entries
        ]
        figure.legend(
            [handles[entry] for entry in entries],
            [wrap_text(label, 30, 3) for label in labels],
            title=" / ".join(map(selection.format_title, plot.series_keys)),
            loc="outside lower center",
            ncols=legend_columns if len(entries) > 3 or max(map(len, labels)) > 16 else 3,
        )
    return figure


class _XAxis(NamedTuple):
    x: dict[Any, float]
    """The coordinate of each value: its number, or its index if some value is no number."""
    is_numeric: bool

    @classmethod
    def from_values(cls, values: Sequence[Any]) -> "_XAxis":
        numbers = [normalize_value(str(value)) for value in values]
        if all(isinstance(number, Decimal) and math.isfinite(number) for number in numbers):
            x = zip(values, map(float, numbers), strict=True)
            return cls(dict(sorted(x, key=lambda item: item[1])), is_numeric=True)
        return cls({value: index for index, value in enumerate(values)}, is_numeric=False)

    def configure_axes(self, axes: "Axes", labels: Sequence[str]) -> None:
        """Set the scale and the ticks of `axes`. `labels` has the text of each value."""
        coordinates = list(self.x.values())
        positive = [x for x in coordinates if x > 0]
        if self.is_numeric and positive and positive[-1] >= MIN_LOG_RATIO * positive[0]:
            if coordinates[0] > 0:
                axes.set_xscale("log")
            elif coordinates[0] == 0:
                axes.set_xscale("symlog", linthresh=positive[0], linscale=0.5)
        if not self.is_numeric or len(coordinates) <= MAX_LABELLED_VALUES:
            axes.set_xticks(coordinates, [wrap_text(label, 20, 2) for label in labels])
            axes.minorticks_off()
            scaled = axes.xaxis.get_transform().transform(coordinates).ravel()
            min_gap = min(scaled[1:] - scaled[:-1], default=1) / ((scaled[-1] - scaled[0]) or 1)
            if max(map(len, labels)) > 26 * min_gap:
                axes.tick_params("x", labelrotation=90 if min_gap < 0.1 else 45)
        axes.margins(x=0.08)


def _draw_panel(
    axes: "Axes", panel: Facet, name: str, x_axis: _XAxis, styles: dict[tuple[Any, ...], Any]
) -> dict[tuple[tuple[Any, ...], bool], Any]:
    """Draw the metric `name`. Return the legend handles by series and by whether they are flat."""
    from matplotlib.transforms import offset_copy

    handles, figure = {}, cast("Figure", axes.figure)
    flat_series = {key[1:] for key in panel.records if key[0] is None}
    curve_series = {key[1:] for key in panel.records if key[0] is not None}

    def compute_offset(series: tuple[Any, ...], group: Set[tuple[Any, ...]]) -> float:
        """Return a horizontal offset in points, because the intervals of `group` often overlap."""
        index = [other for other in styles if other in group].index(series)
        return min(3, 12 / len(group)) * (index - (len(group) - 1) / 2)

    for series, style in styles.items():
        estimates: dict[Any, Estimate] = {
            x: estimate
            for value, x in (*x_axis.x.items(), (None, None))
            if (record := panel.records.get((value, *series)))
            if isinstance(estimate := record.values[name], Estimate)
        }
        if flat := estimates.pop(None, None):
            handles[series, True] = axes.axhline(flat.value, ls="--", lw=1, color=style["color"])
            offset = compute_offset(series, flat_series)
            edge = offset_copy(axes.get_yaxis_transform(), figure, offset, units="points")
            bounds = _get_bounds(flat)
            axes.plot([1, 1], bounds, transform=edge, lw=0.7, color=style["color"], clip_on=False)
            axes.update_datalim([(0, bound) for bound in bounds], updatex=False)
        if estimates:
            offset = compute_offset(series, curve_series)
            shifted = offset_copy(axes.transData, figure, offset, units="points")
            lows, highs = zip(*map(_get_bounds, estimates.values()), strict=True)
            xs, means = list(estimates), [estimate.value for estimate in estimates.values()]
            line_style = {"ls": "-" if x_axis.is_numeric else "", "lw": 1, "ms": 4} | style
            (handles[series, False],) = axes.plot(xs, means, **line_style)
            bars = axes.vlines(xs, lows, highs, lw=0.7, color=style["color"], alpha=0.7)
            # The data limits are taken from the artists before their transform is replaced.
            handles[series, False].set_transform(shifted)
            bars.set_transform(shifted)
    axes.autoscale_view()
    return handles


def _get_bounds(estimate: Estimate) -> tuple[float, float]:
    if estimate.low is None or estimate.high is None:
        return estimate.value, estimate.value
    return estimate.low, estimate.high
