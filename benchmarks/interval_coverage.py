"""Simulates the coverage and the width of the boards' 95% intervals.

    python benchmarks/interval_coverage.py [TRIALS]

Each trial is a tournament of 13 attacks against one defender, under the control test with
max(seeds, 20) deployments, scored by the boards' own code. A deployment's score for a suspect is
normal. The fraction `shared` of its variance belongs to the deployment, whichever the suspect, and
the copy's own victim scores higher by the attack's signal. A width is relative to that of
Clopper-Pearson intervals with a Bonferroni correction for the 13 attacks, which assume independent
seeds.
"""

import sys
from itertools import product
from statistics import NormalDist

import numpy as np
from scipy import stats
from tabulate import tabulate

from arena.scoring.calibration import compute_control_p_values, is_significant
from arena.scoring.intervals import estimate_maximum
from arena.scoring.judge_scores import JudgeScores

ALPHA, ATTACK_COUNT = 0.05, 13
SIGNALS = {
    "13 equal, often missed": [2.0] * ATTACK_COUNT,
    "13 equal, rarely missed": [3.5] * ATTACK_COUNT,
    "one far worse": [1.5] + [3.5] * (ATTACK_COUNT - 1),
}


def compute_escape_rate(signal: float, deployment_count: int) -> float:
    """Return the exact probability that too many controls outscore the victim."""
    max_exceeding = int(ALPHA * deployment_count + 1e-9) - 1
    victim_scores = [NormalDist(signal).inv_cdf(q) for q in (np.arange(20_000) + 0.5) / 20_000]
    exceedance = stats.norm.sf(victim_scores)
    return float(stats.binom.sf(max_exceeding, deployment_count - 1, exceedance).mean())


def simulate_trial(
    signals: list[float], seed_count: int, shared: float, rng: np.random.Generator
) -> tuple[list[tuple[float, ...]], list[int]]:
    """Return the estimates for the first attack and the headline, and each attack's escapes."""
    deployment_count = max(seed_count, 20)
    offsets = shared**0.5 * rng.normal(size=deployment_count)
    judge = JudgeScores([], [{"seed": 0, "calibration": "controls", "kind": "verifier"}], ALPHA)
    samples, escape_counts = [], []
    for signal in signals:
        scores = offsets + (1 - shared) ** 0.5 * rng.normal(size=(seed_count, deployment_count))
        rows = []
        for seed, panel in enumerate(scores):
            panel[seed] += signal
            p_value = compute_control_p_values(panel)[seed]
            panel[seed] = np.nan
            row = {"seed": seed, "against": None, "other_copy_fpr": None}
            rows.append(row | {"p_value": p_value, "control_scores": panel})
        samples.append(judge.make_match(rows, [{"utility": 1.0}] * seed_count).uncaught_utility)
        escape_counts.append(int((~is_significant([r["p_value"] for r in rows], ALPHA)).sum()))
    return [samples[0].estimate_mean(), estimate_maximum(samples)], escape_counts


def main() -> None:
    trial_count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    rng, table = np.random.default_rng(0), []
    for seed_count, shared, name in product((3, 5, 20, 64), (0, 0.5, 0.9), SIGNALS):
        level = 1 - ALPHA / ATTACK_COUNT
        bonferroni = [
            stats.binomtest(count, seed_count).proportion_ci(level, "exact")
            for count in range(seed_count + 1)
        ]
        truth = compute_escape_rate(SIGNALS[name][0], max(seed_count, 20))
        intervals = []
        for _ in range(trial_count):
            (single, headline), counts = simulate_trial(SIGNALS[name], seed_count, shared, rng)
            intervals.append(
                [single[1:], headline[1:], bonferroni[counts[0]], bonferroni[max(counts)]]
            )
        lows, highs = np.array(intervals).transpose(2, 1, 0)
        coverage, widths = ((lows <= truth) & (truth <= highs)).mean(1), (highs - lows).mean(1)
        ratios = widths[:2] / widths[2:]
        table.append([seed_count, shared, name, truth, *coverage[:2], *ratios, coverage[3]])
    headers = ["seeds", "shared", "attacks", "true rate", "coverage: one attack", "headline"]
    headers += ["width: one attack", "headline", "Bonferroni's coverage of the headline"]
    print(tabulate(table, headers, tablefmt="pipe", floatfmt=".3f"))


if __name__ == "__main__":
    main()
