"""Plot the stolen models' fidelity to the deployed model."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean

from arena.report.formatting import format_section_title, list_thief_backbones
from arena.report.method_links import join_text, link_label
from arena.report.site.figures import (
    RenderedFigure,
    create_figure_for_legend,
    cycle_styles,
    format_label,
    render_figure,
)
from arena.tables.raw import TheftRow
from arena.tables.rows import group_rows


def plot_fidelity(thefts: Sequence[TheftRow]) -> Iterator[RenderedFigure]:
    """Yield a line plot for each defense, or with one budget a dot plot for each thief backbone."""
    if len(group_rows(thefts, "budget")) > 1:
        for defense in group_rows(thefts, "defense"):
            yield _plot_fidelity_curves(thefts, defense)
    elif thefts:
        for backbone_label, backbone_thefts in _group_by_backbone(thefts).items():
            yield _plot_fidelity_dots(backbone_thefts, backbone_label)


def _group_by_backbone(thefts: Sequence[TheftRow]) -> dict[str, Sequence[TheftRow]]:
    """Group `thefts` by a label for their `thief`; the label is empty if there is one group.

    A theft that trains no network (`thief` is null) belongs to every group.
    """
    if len(backbones := list_thief_backbones(thefts)) < 2:
        return {"": thefts}
    return {
        join_text(" ", ["thief", link_label("backbone", backbone)]): [
            row for row in thefts if row["thief"] in (backbone, None)
        ]
        for backbone in backbones
    }


def _format_context(thefts: Sequence[TheftRow]) -> str:
    budgets = list(group_rows(thefts, "budget"))
    return format_section_title(thefts[0]["task"], thefts[0]["victim"], budgets)


def _average_fidelity(thefts: Sequence[TheftRow]) -> float:
    return fmean(row["fidelity"] for row in thefts)


def _plot_fidelity_curves(thefts: Sequence[TheftRow], defense: str) -> RenderedFigure:
    """Plot fidelity against budget for `defense`, with a subplot for each thief backbone.

    The axis limits and the attacks' styles come from all `thefts`, so they match across defenses.
    """
    budgets = sorted(group_rows(thefts, "budget"))
    styles = dict(zip(group_rows(thefts, "attack"), cycle_styles(), strict=False))
    defense_thefts = group_rows(thefts, "defense")[defense]
    thefts_by_attack = group_rows(defense_thefts, "attack")
    attacks = sorted(thefts_by_attack, key=lambda name: -_average_fidelity(thefts_by_attack[name]))
    thefts_by_backbone = _group_by_backbone(defense_thefts)
    # Attacks often differ by less than the marker size, so each gets its own horizontal offset.
    min_log_gap = min(math.log(larger / smaller) for smaller, larger in pairwise(budgets))
    log_offset_step = min_log_gap * min(0.04, 0.36 / len(attacks))
    offset_factors = {
        name: math.exp(log_offset_step * (index - (len(attacks) - 1) / 2))
        for index, name in enumerate(attacks)
    }
    fidelities = [row["fidelity"] for row in thefts]
    y_margin = max(0.05 * (max(fidelities) - min(fidelities)), 0.01)
    y_limits = min(fidelities) - y_margin, max(fidelities) + y_margin

    figure, labels = create_figure_for_legend(0.5 + 2.2 * len(thefts_by_backbone), attacks)
    subplots, handles = figure.subplots(len(thefts_by_backbone), sharex=True, squeeze=False), {}
    for axes, (backbone_label, rows) in zip(subplots.flat, thefts_by_backbone.items(), strict=True):
        for attack, attack_thefts in group_rows(rows, "attack").items():
            attack_budgets, groups = zip(
                *sorted(group_rows(attack_thefts, "budget").items()), strict=True
            )
            x = [budget * offset_factors[attack] for budget in attack_budgets]
            means = list(map(_average_fidelity, groups))
            (handles[attack],) = axes.plot(x, means, lw=0.7, ms=4, **styles[attack])
            minima = [min(row["fidelity"] for row in group) for group in groups]
            maxima = [max(row["fidelity"] for row in group) for group in groups]
            axes.vlines(x, minima, maxima, lw=0.7, color=styles[attack]["color"])
        axes.set(xscale="log", ylabel="fidelity", ylim=y_limits)
        axes.set_title(format_label(backbone_label), size="medium")
    x_margin_factor = math.exp(0.25 * min_log_gap)
    axes.set_xlim(budgets[0] / x_margin_factor, budgets[-1] * x_margin_factor)
    axes.set_xticks(budgets, [f"{budget:,}" for budget in budgets])
    axes.set_xlabel("budget, queries")
    axes.minorticks_off()
    figure.legend([handles[name] for name in attacks], labels, loc="outside lower center", ncols=2)
    caption = "Means and ranges. At each budget, attacks are offset horizontally in legend order."
    title = join_text(": ", ["Fidelity against budget", link_label("defense", defense)])
    return render_figure(figure, title, caption, _format_context(thefts))


def _plot_fidelity_dots(thefts: Sequence[TheftRow], backbone_label: str) -> RenderedFigure:
    """Plot each attack's mean fidelity against each defense. `thefts` all have one budget."""
    thefts_by_attack = group_rows(thefts, "attack")
    attacks = sorted(thefts_by_attack, key=lambda name: _average_fidelity(thefts_by_attack[name]))
    defenses = sorted(group_rows(thefts, "defense"))
    figure, labels = create_figure_for_legend(
        0.7 + max(0.3, 0.03 * len(defenses)) * len(attacks), defenses
    )
    axes, handles = figure.subplots(), []
    for index, (defense, style) in enumerate(zip(defenses, cycle_styles(), strict=False)):
        y_offset = 0.6 * (0.5 - (index + 0.5) / len(defenses))
        points = [
            (_average_fidelity(rows), y + y_offset)
            for y, attack in enumerate(attacks)
            if (rows := [row for row in thefts_by_attack[attack] if row["defense"] == defense])
        ]
        handles += axes.plot(*zip(*points, strict=True), ls="", ms=4, **style)
    axes.set_yticks(range(len(attacks)), [format_label(name) for name in attacks])
    axes.set(xlabel="fidelity to the deployed model", ylim=(-0.5, len(attacks) - 0.5))
    figure.legend(handles, labels, loc="outside lower center", ncols=2)
    title = join_text(": ", ["Fidelity", backbone_label]) if backbone_label else "Fidelity"
    caption = "The tournament has one budget. Each point is one defense's mean."
    return render_figure(figure, title, caption, _format_context(thefts))
