"""The three plots of the CREDIT paper's Figure 1."""

import textwrap
from typing import TYPE_CHECKING

from arena_plugins.credit.noise import SigmaSearchResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MIN_ERROR_RATE = 1e-16


def figure_1(search: SigmaSearchResult) -> "Figure":
    """Plot γ₁ and γ₂, the objective, and β and τ against σ, with σ*'s `faults` as caption."""
    from matplotlib.figure import Figure

    certificates, best = search.certificates, search.best
    panels = {
        f"(a) Claimed error rates, from {_MIN_ERROR_RATE:g}": {
            "γ₁, false alarm": [max(entry.gamma1, _MIN_ERROR_RATE) for entry in certificates],
            "γ₂, missed copy": [max(entry.gamma2, _MIN_ERROR_RATE) for entry in certificates],
        },
        "(b) Weighted, standardised entropies": {
            "utility": search.utility.tolist(),
            "verification": search.verification.tolist(),
            "objective": search.objective.tolist(),
        },
        "(c) Information, in nats": {
            "bound β": [entry.beta for entry in certificates],
            "threshold τ": [entry.tau for entry in certificates],
            "a perfect copy": [entry.surrogate_mi for entry in certificates],
        },
    }
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    scales = ("log", "linear", "log")
    for axes, scale, (title, curves) in zip(
        figure.subplots(1, 3), scales, panels.items(), strict=True
    ):
        for label, values in curves.items():
            axes.plot([entry.sigma for entry in certificates], values, label=label)
        edge_suffix = " (end of grid)" if search.at_edge else ""
        axes.axvline(
            best.sigma, color="grey", linestyle=":", label=f"σ* = {best.sigma:g}{edge_suffix}"
        )
        axes.set(title=title, xlabel="σ", yscale=scale)
        axes.legend(fontsize="small")
    if best.faults:
        caption = f"Not a guarantee at σ*: {'; '.join(best.faults)}."
        figure.supxlabel(textwrap.fill(caption, 170), fontsize="small")
    return figure
