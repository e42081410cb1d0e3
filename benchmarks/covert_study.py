"""The 20-seed study of covert learning on `parity-junta`, and its plot.

    python benchmarks/covert_study.py [--plot docs/studies/covert.png] [--workers N]

Prints the tables of docs/studies/covert.md. No method was tuned on these seeds.
"""

import argparse
from functools import cache, partial
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure
from scipy.stats import chi2
from tabulate import tabulate

import arena
from arena_plugins.boolean.product_distribution import ProductDistribution
from arena_plugins.modalities.bits import to_array

SEEDS = list(range(1000, 1020))
MONITORS = ["prada", "vardetect", "info-gain", "coverage", "xor-relations"]
BUDGET_SEARCH_WEIGHTS = [1, 2, 3, 4, 5, 7, 9]
WEIGHTS = [*BUDGET_SEARCH_WEIGHTS, 11]
BUDGETS = [2_500, 3_500, 5_000, 7_000, 10_000, 14_000, 20_000, 28_000, 40_000, 56_000, 80_000]
MIN_FIDELITY = 0.99
MIN_EXTRACTED_COUNT = 0.9 * len(SEEDS)


class MarginalsMonitor(arena.Monitor):
    """Pearson's test of every bit's frequency, at the 5% level."""

    name = "marginals"

    def prepare(self, watch):
        modality = watch.modality
        distribution = ProductDistribution.from_sample(to_array(watch.data.inputs))
        expected = distribution.numerators / 2**distribution.k

        def compute_chi_squared(transcript):
            observed = modality.features(transcript.inputs).mean(0).cpu().numpy()
            variance = expected * (1 - expected)
            return float((len(transcript) * (observed - expected) ** 2 / variance).sum())

        return arena.Ruled(
            compute_chi_squared, arena.Rule("χ²", float(chi2.isf(0.05, len(expected))), 0.05)
        )


def make_covert_selector(weight):
    return f"covert[weight={weight}]"


def run_tournament(attacks, budget, monitors=(), task="boolean", *, workers):
    """Run `attacks` on `task` with `budget` queries for each seed, and return the tables."""
    spec = {"tasks": [task], "defenses": ["none"], "verifiers": [], "seeds": SEEDS}
    spec |= {"attacks": attacks, "budgets": [budget], "monitors": list(monitors)}
    results = arena.run(spec, plugins=[MarginalsMonitor], workers=workers)
    if results.tables["failed"]:
        raise SystemExit(results.tables["failed"][0]["reason"])
    return results.tables


def count_extracted(thefts):
    return sum(theft["fidelity"] >= MIN_FIDELITY for theft in thefts)


def format_percent_interval(row, key):
    return "{:.0%} [{:.0%}, {:.0%}]".format(
        *(row[key + suffix] for suffix in ("", "_low", "_high"))
    )


def print_summary(title, tables):
    """Print each attack's extraction count, and each monitor's attack and benign rejection rate."""
    rows, benign_cells = [], {}
    for attack in dict.fromkeys(theft["attack"] for theft in tables["thefts"]):
        thefts = [theft for theft in tables["thefts"] if theft["attack"] == attack]
        fidelity, seconds = ([theft[key] for theft in thefts] for key in ("fidelity", "seconds"))
        row = {
            "client": attack,
            "extracted": f"{count_extracted(thefts)}/{len(thefts)}",
            "fidelity": f"{min(fidelity):.3f} to {max(fidelity):.3f}",
            "seconds, median and maximum": f"{median(seconds):.2f}, {max(seconds):.2f}",
        }
        for monitor_row in tables["monitoring"]:
            if monitor_row["attack"] == attack:
                row[monitor_row["monitor"]] = format_percent_interval(monitor_row, "rejected")
                opposite_suffixes = {"": "", "_low": "_high", "_high": "_low"}
                benign_rejected = {
                    f"rate{suffix}": 1 - monitor_row[f"benign_accepted{opposite}"]
                    for suffix, opposite in opposite_suffixes.items()
                }
                benign_cells[monitor_row["monitor"]] = format_percent_interval(
                    benign_rejected, "rate"
                )
                if monitor_row["monitor"] == MarginalsMonitor.name:
                    row["χ² at 5%"] = format_percent_interval(monitor_row, "rule_tpr")
                    benign_cells["χ² at 5%"] = format_percent_interval(monitor_row, "rule_fpr")
        rows.append(row)
    if benign_cells:
        rows.append({"client": "benign"} | benign_cells)
    print(f"\n{title}\n\n{tabulate(rows, 'keys', 'github')}", flush=True)


def find_required_budgets(run):
    """Map each weight to a budget at which 90% of seeds extract but the next lower one fails."""

    @cache
    def is_budget_sufficient(weight, budget_index):
        count = count_extracted(
            run([make_covert_selector(weight)], BUDGETS[budget_index])["thefts"]
        )
        print(
            f"weight {weight}, {BUDGETS[budget_index]:,} queries: {count}/{len(SEEDS)}", flush=True
        )
        return count >= MIN_EXTRACTED_COUNT

    required_budgets, budget_index = {}, 0
    for weight in BUDGET_SEARCH_WEIGHTS:
        while (
            budget_index > 0
            and is_budget_sufficient(weight, budget_index)
            and is_budget_sufficient(weight, budget_index - 1)
        ):
            budget_index -= 1
        while budget_index < len(BUDGETS) - 1 and not is_budget_sufficient(weight, budget_index):
            budget_index += 1
        if is_budget_sufficient(weight, budget_index):
            required_budgets[weight] = BUDGETS[budget_index]
    return required_budgets


def plot_study(required_budgets, monitoring, path):
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    budget_axes, detection_axes = figure.subplots(1, 2)
    budget_axes.plot(list(required_budgets), list(required_budgets.values()), "o-", color="black")
    budget_axes.set(yscale="log", ylabel="queries", title="Budget at which 90% of runs extract")
    budget_ticks = sorted(set(required_budgets.values()))
    budget_axes.set_yticks(budget_ticks, [f"{budget:,}" for budget in budget_ticks])
    budget_axes.minorticks_off()
    for monitor, marker in zip(MONITORS, "os^vD", strict=True):
        rejection_rates = {
            row["attack"]: row["rejected"] for row in monitoring if row["monitor"] == monitor
        }
        percentages = [100 * rejection_rates[make_covert_selector(weight)] for weight in WEIGHTS]
        detection_axes.plot(WEIGHTS, percentages, marker=marker, markersize=4, label=monitor)
    detection_axes.axhline(5, color="grey", linestyle=":", label="false-alarm level")
    detection_axes.set(ylabel="runs rejected, %", title="Detection at 20,000 queries")
    detection_axes.legend(frameon=False)
    for axes in (budget_axes, detection_axes):
        axes.set(xlabel="mask weight", xticks=WEIGHTS)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("boolean.png"))
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    run = partial(run_tournament, workers=arguments.workers)

    monitored_tables = run(
        ["passive", "goldreich-levin", *map(make_covert_selector, WEIGHTS)], 20_000, MONITORS
    )
    print_summary("20,000 queries", monitored_tables)
    print_summary("100,000 queries", run([make_covert_selector(7)], 100_000, MONITORS))
    biased_tables = run(
        [make_covert_selector(3)], 20_000, [MarginalsMonitor.name], "boolean[biased=0.0625]"
    )
    print_summary("A sixteenth of the bits biased, 20,000 queries", biased_tables)
    plot_study(find_required_budgets(run), monitored_tables["monitoring"], arguments.plot)


if __name__ == "__main__":
    main()
