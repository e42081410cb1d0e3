"""Plot a board: its rankings, its heat map, and protection against cost."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from arena.report.elements import Board
from arena.report.formatting import (
    format_defender,
    format_section_title,
    format_title,
    format_worst_fpr,
    wrap_text,
)
from arena.report.heat_map import build_heat_map_table
from arena.report.site.figures import (
    COLORS,
    WIDTH_INCHES,
    RenderedFigure,
    create_figure,
    create_figure_for_legend,
    cycle_styles,
    format_label,
    render_figure,
)
from arena.tables.derived import AttackRow, DefenderRow
from arena.tables.rows import group_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ANNOTATION_WIDTH_INCHES = 1.3

RankedRowT = TypeVar("RankedRowT", DefenderRow, AttackRow)


def _compute_error_bar(row: Mapping[str, Any], column: str) -> list[list[float]]:
    """Return the distances from `row[column]` to its interval's bounds, as `errorbar` expects."""
    value, low, high = row[column], row[f"{column}_low"], row[f"{column}_high"]
    return [[0], [0]] if low is None else [[max(value - low, 0)], [max(high - value, 0)]]


def _format_board_title(board: Board) -> str:
    row = board.defenders[0]
    return format_section_title(row["task"], row["victim"], [row["budget"]])


def _format_unranked_reason(row: DefenderRow | AttackRow) -> str:
    return format_label(f"not ranked: {row['unranked']}") if row["unranked"] else ""


def _annotate_defender(row: DefenderRow) -> str:
    """Return the worst FPR of `row`, its calibration if by pools, and its `unranked` reason."""
    fpr_text = "" if row["worst_fpr"] is None else f"FPR {format_worst_fpr(row)}"
    if row["kind"] == "verifier" and row["calibration"] == "pool":
        fpr_text += " (pool)"
    return f"{fpr_text}\n{_format_unranked_reason(row)}".strip()


def _draw_annotations(axes: "Axes", positions: list[float], annotations: list[str]) -> None:
    """Write `annotations` to the right of `axes`, at the y coordinates `positions`."""
    axis = axes.secondary_yaxis("right")
    axis.set_yticks(positions, annotations, size=7)
    axis.tick_params(length=0)
    axis.spines[:].set_visible(False)


def _format_calibration_suffix(board: Board) -> str:
    return ", pool-calibrated" if board.is_format_1 else ""


def plot_defenders(board: Board) -> Iterator[RenderedFigure]:
    """Yield the defenders' ranking and their protection against cost, if any row has the values."""
    if any(row["rank"] is not None for row in board.defenders):
        title = format_title("Defenders", board.is_strict)
        yield _plot_ranking(
            board, board.defenders, format_defender, _annotate_defender, title, "worst attack"
        )
    columns = ("uncaught_utility", "mean_uncaught_utility", "accuracy_drop")
    if measured := [
        row for row in board.defenders if all(row.get(name) is not None for name in columns)
    ]:
        yield _plot_protection(board, measured)


def plot_attacks(board: Board) -> Iterator[RenderedFigure]:
    """Yield the attacks' ranking, if any attack is ranked."""
    if any(row["rank"] is not None for row in board.attacks):
        title = format_title("Attacks", board.is_strict)
        yield _plot_ranking(
            board,
            board.attacks,
            lambda row: row["attack"],
            _format_unranked_reason,
            title,
            "mean over defenders",
        )


def _plot_ranking(
    board: Board,
    ranking: list[RankedRowT],
    format_name: Callable[[RankedRowT], str],
    annotate: Callable[[RankedRowT], str],
    title: str,
    aggregation: str,
) -> RenderedFigure:
    """Plot the uncaught utility of each row of `ranking`. `aggregation` says what it is over."""
    labels = [format_label(format_name(row)) for row in ranking]
    annotations = list(map(annotate, ranking))
    row_height = 0.21 + 0.1 * max(text.count("\n") for text in labels + annotations)
    width = WIDTH_INCHES + (ANNOTATION_WIDTH_INCHES if any(annotations) else 0)
    figure = create_figure(0.6 + row_height * len(ranking), width)
    axes = figure.subplots()
    for y, row in enumerate(ranking):
        if (utility := row["uncaught_utility"]) is None:
            continue
        is_leader = row["rank_best"] == 1
        color = COLORS[0] if is_leader else COLORS[-1]
        axes.errorbar(
            utility,
            y,
            xerr=_compute_error_bar(row, "uncaught_utility"),
            marker="x" if row["rank"] is None else "o",
            lw=1.2,
            color=color,
            mfc=color if is_leader else "white",
        )
    axes.set_yticks(range(len(ranking)), labels)
    axes.set(xlim=(-0.04, 1.04), ylim=(len(ranking) - 0.5, -0.5))
    _draw_annotations(axes, list(range(len(ranking))), annotations)
    figure.supxlabel(
        f"uncaught utility, {aggregation}{_format_calibration_suffix(board)}", size="medium"
    )
    caption = "95% intervals. Filled points are not statistically distinguishable from the best."
    return render_figure(figure, title, caption, _format_board_title(board))


def plot_heat_map(board: Board) -> RenderedFigure:
    """Plot the uncaught utility of every attack against every defender of `board`."""
    table = build_heat_map_table(board)
    assert table.heat_map is not None
    utilities = [
        [math.nan if cell is None else cell.uncaught_utility for cell in cells]
        for cells in table.heat_map
    ]
    attack_labels = [wrap_text(name, 70, max_lines=2) for name in table.headers[1:]]
    width = max(WIDTH_INCHES, 2.2 + 0.36 * len(attack_labels)) + ANNOTATION_WIDTH_INCHES
    annotations = list(map(_annotate_defender, board.defenders))
    defender_labels = [format_label(row[0]) for row in table.rows]
    line_count = max(text.count("\n") + 1 for text in annotations + defender_labels)
    row_height = max(0.28, 0.14 * line_count)
    label_height = 0.05 * max(len(line) for text in attack_labels for line in text.split("\n"))
    figure = create_figure(0.7 + label_height + row_height * len(utilities), width)
    axes = figure.subplots()
    axes.pcolormesh(utilities, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    for y, row_utilities in enumerate(utilities):
        for x, utility in enumerate(row_utilities):
            axes.text(
                x + 0.5,
                y + 0.5,
                str(table.rows[y][x + 1]),
                ha="center",
                va="center",
                size=7,
                color="white" if utility > 0.6 else "black",
                in_layout=False,
            )
    axes.set_xticks(
        [x + 0.5 for x in range(len(attack_labels))],
        attack_labels,
        rotation=50,
        rotation_mode="anchor",
        ha="right",
        va="center",
    )
    row_centers = [y + 0.5 for y in range(len(defender_labels))]
    axes.set_yticks(row_centers, defender_labels)
    _draw_annotations(axes, row_centers, annotations)
    axes.invert_yaxis()
    axes.grid(False)
    axes.tick_params(length=0, pad=5)
    axes.spines[:].set_visible(False)
    figure.supxlabel(
        "uncaught utility of each attack (column) against each defender (row)"
        + _format_calibration_suffix(board),
        size="medium",
    )
    return render_figure(figure, table.title, "", _format_board_title(board))


def _compute_protection_point(defender: Mapping[str, Any], column: str) -> tuple[float, float]:
    """Return the accuracy drop of `defender` in percentage points, and 1 − `defender[column]`."""
    return 100 * defender["accuracy_drop"], 1 - defender[column]


def _plot_protection(board: Board, defenders: list[DefenderRow]) -> RenderedFigure:
    """Plot 1 − uncaught utility against accuracy drop. `defenders` are in rank order.

    Each defense is plotted with its best judge; if there is only one defense, with each judge.
    """
    plotted_rows = [
        min(rows, key=lambda row: (row["rank"] or math.inf, row["uncaught_utility"]))
        for _, rows in sorted(group_rows(defenders, "defense").items())
    ]
    caption = "Protection is 1 − uncaught utility. Top left is best."
    if len(plotted_rows) > 1:
        caption += " Each defense is shown with its best judge."
    else:
        plotted_rows = defenders
    figure, labels = create_figure_for_legend(
        3.8, list(map(format_defender, plotted_rows)), list(map(_annotate_defender, plotted_rows))
    )
    subplots = figure.subplots(2, sharex=True)
    columns = {"worst attack": "uncaught_utility", "mean of attacks": "mean_uncaught_utility"}
    for axes, (axis_label, column) in zip(subplots, columns.items(), strict=True):
        handles = [
            axes.errorbar(
                *_compute_protection_point(row, column),
                yerr=_compute_error_bar(row, column)[::-1],
                elinewidth=0.7,
                **style,
            )[0]
            for row, style in zip(plotted_rows, cycle_styles(), strict=False)
        ]
        axes.set(ylim=(-0.06, 1.06), ylabel=f"protection,\n{axis_label}")
    subplots[1].set_xlabel(f"accuracy drop, percentage points{_format_calibration_suffix(board)}")
    figure.legend(handles, labels, loc="outside lower center", ncols=2)
    title = format_title("Protection against cost", board.is_strict)
    return render_figure(figure, title, caption, _format_board_title(board))
