"""Ranks the defenders and the attacks of one task, victim and budget."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar

import numpy as np

from arena.scoring.intervals import (
    Estimate,
    estimate_maximum,
    estimate_student_mean,
    is_significantly_below,
    make_interval_columns,
)
from arena.scoring.matches import Defender, Match, average_matches, concatenate_verdicts
from arena.tables.derived import UnrankedReason
from arena.tables.raw import DeploymentRow, FailedRow
from arena.tables.rows import Row, average_column, group_rows

NULL_RANK_COLUMNS = dict.fromkeys(("rank", "rank_best", "rank_worst"))
OpponentT = TypeVar("OpponentT", bound=Hashable)


@dataclass(frozen=True)
class RankingRules:
    """The limits beyond which an entrant is listed without a rank."""

    alpha: float
    max_accuracy_drop: float
    label_budget: int | None

    def is_within_label_budget(self, match: Match) -> bool:
        label_count = match.thefts[0]["true_labels"]
        return label_count is None or self.label_budget is None or label_count <= self.label_budget


def strip_parameters(label: str) -> str:
    """Return the method names in `label`, without their bracketed parameters."""
    return re.sub(r"\[.*?\](?=\+|$)", "", label)


def average_by_method(
    rows: Iterable[Mapping[str, Any]], column: str, label_column: str
) -> float | None:
    """Return the mean over methods of each one's mean of `column`, or `None` if it is all null.

    `label_column` holds the methods' labels. The points of a sweep are one method.
    """
    values_by_method: defaultdict[str, list[float]] = defaultdict(list)
    for row in rows:
        if row[column] is not None:
            values_by_method[strip_parameters(row[label_column])].append(row[column])
    return fmean(map(fmean, values_by_method.values())) if values_by_method else None


def read_estimate(row: Mapping[str, Any], column: str = "uncaught_utility") -> Estimate:
    """Return the estimate in `column` of a derived table's `row`."""
    return Estimate(row[column], row[f"{column}_low"], row[f"{column}_high"])


def rank_defenders(
    matches: Mapping[Defender, list[Match]],
    deployments: list[DeploymentRow],
    failed: list[FailedRow],
    rules: RankingRules,
) -> dict[Defender, Row]:
    """Return each defender's row, best first. The lowest worst-case uncaught utility is best."""
    deployments_by_defense = group_rows(deployments, "defense")
    incomplete = {_get_failed_defender(row) for row in failed if row["defense"] is not None}
    defenses_alone = {(defense, None, None) for defense in deployments_by_defense}
    rows: dict[Defender, Row] = {}
    eligible: dict[Defender, list[Match]] = {}
    for defender in sorted({*matches, *incomplete, *defenses_alone}, key=str):
        defense, kind, judge = defender
        all_matches = matches.get(defender, [])
        eligible[defender] = list(filter(rules.is_within_label_budget, all_matches))
        cost = _compute_cost_columns(deployments_by_defense.get(defense, []))
        fpr_columns, exceeds_alpha = _compute_worst_fpr(all_matches, rules.alpha)
        unranked = None
        if defender in incomplete or (defense, None, None) in incomplete:
            unranked = UnrankedReason.INCOMPLETE.value
        elif cost["accuracy_drop"] > rules.max_accuracy_drop:
            unranked = UnrankedReason.TOO_COSTLY.value
        elif not eligible[defender]:
            unranked = UnrankedReason.NO_ATTACK.value
        elif exceeds_alpha:
            unranked = UnrankedReason.FALSE_ACCUSATIONS.value
        calibration = all_matches[0].calibration if all_matches else None
        rows[defender] = (
            {"defense": defense, "kind": kind, "judge": judge, "calibration": calibration}
            | {"unranked": unranked}
            | _compute_worst_case_columns(eligible[defender])
            | fpr_columns
            | cost
        )
    common_attacks = _intersect_sets(
        {match.attack for match in eligible[defender]}
        for defender, row in rows.items()
        if row["unranked"] is None
    )
    weights = _weigh_methods_equally(
        {name: strip_parameters(name) for name in sorted(common_attacks)}
    )
    for defender, row in rows.items():
        worst_matches = {
            match.attack: match for match in sorted(eligible[defender], key=_get_severity)
        }
        mean = None
        if weights and weights.keys() <= worst_matches.keys():
            mean, _ = average_matches(
                (worst_matches[name], weight) for name, weight in weights.items()
            )
        row |= make_interval_columns("mean_uncaught_utility", mean)
    return _assign_ranks(rows, ("uncaught_utility", "mean_uncaught_utility"), is_lower_better=True)


def rank_attacks(
    matches: Mapping[Defender, list[Match]],
    defenders: Mapping[Defender, Row],
    failed: list[FailedRow],
    rules: RankingRules,
) -> list[Row]:
    """Return the attacks' rows, best first, by their mean over the defenders that all have met."""
    by_attack: defaultdict[str, defaultdict[Defender, list[Match]]]
    by_attack = defaultdict(lambda: defaultdict(list))
    for defender, defender_matches in matches.items():
        for match in defender_matches:
            by_attack[match.attack][defender].append(match)
    # A failure that names a defense and no attack removes an opponent of every attack.
    failed_attacks = {row["attack"] for row in failed if row["defense"] is not None}
    unranked: dict[str, UnrankedReason | None] = {}
    for attack in sorted({*by_attack, *filter(None, failed_attacks)}):
        unranked[attack] = None
        if not failed_attacks.isdisjoint({attack, None}):
            unranked[attack] = UnrankedReason.INCOMPLETE
        elif not rules.is_within_label_budget(next(iter(by_attack[attack].values()))[0]):
            unranked[attack] = UnrankedReason.OVER_LABEL_BUDGET
    candidates = [attack for attack, reason in unranked.items() if reason is None]
    opponents = {
        defender: tuple(strip_parameters(name or "") for name in defender)
        for defender, row in defenders.items()
        if row["unranked"] in (None, UnrankedReason.INCOMPLETE)
        if all(defender in by_attack[attack] for attack in candidates)
    }
    weights = _weigh_methods_equally(opponents)
    rows = {}
    for attack, reason in unranked.items():
        if reason is None and not opponents:
            reason = UnrankedReason.NO_COMMON_OPPONENT
        labels = {"attack": attack, "unranked": reason.value if reason else None}
        rows[attack] = labels | _compute_attack_columns(by_attack[attack], weights)
    return list(_assign_ranks(rows, ("uncaught_utility",), is_lower_better=False).values())


def _get_failed_defender(row: FailedRow) -> Any:
    if row["verifier"] is not None:
        return row["defense"], "verifier", row["verifier"]
    return row["defense"], None if row["monitor"] is None else "monitor", row["monitor"]


def _intersect_sets(sets: Iterable[set[str]]) -> set[str]:
    first, *others = list(sets) or [set()]
    return first.intersection(*others)


def _weigh_methods_equally(methods: Mapping[OpponentT, Hashable]) -> dict[OpponentT, float]:
    """Give each method a total weight of 1, however many settings of it are among the keys."""
    setting_counts = Counter(methods.values())
    return {opponent: 1 / setting_counts[method] for opponent, method in methods.items()}


def _get_severity(match: Match) -> tuple[float, float]:
    return match.uncaught_utility.mean, fmean(theft["utility"] for theft in match.thefts)


def _compute_cost_columns(deployments: list[DeploymentRow]) -> Row:
    drops = np.array([row["accuracy_drop"] for row in deployments])
    drop = estimate_student_mean(drops) if deployments else None
    return make_interval_columns("accuracy_drop", drop) | {
        "accuracy": average_column(deployments, "accuracy"),
        "serves": deployments[0]["serves"] if deployments else None,
        "fine_tuned": any(row["fine_tuned"] for row in deployments),
    }


def _compute_worst_case_columns(matches: list[Match]) -> Row:
    utility = escape_rate = worst = None
    if matches:
        utility = estimate_maximum([match.uncaught_utility for match in matches])
        escape_rate = estimate_maximum([match.escapes for match in matches])
        worst = max(matches, key=_get_severity)
    return (
        make_interval_columns("uncaught_utility", utility)
        | make_interval_columns("escape_rate", escape_rate)
        | {
            "worst_attack": worst.attack if worst else None,
            "worst_thief": worst.thief if worst else None,
            "n_attacks": len({match.attack for match in matches}),
            "n_seeds": min((len(match.thefts) for match in matches), default=0),
        }
    )


def _compute_worst_fpr(matches: list[Match], alpha: float) -> tuple[Row, bool]:
    """Return the `worst_fpr` columns, and whether that rate is significantly above `alpha`."""
    kinds = dict.fromkeys(kind for match in matches for kind in match.false_accusations)
    samples = {
        kind: concatenate_verdicts(
            [match.false_accusations[kind] for match in matches if kind in match.false_accusations]
        ).to_sample()
        for kind in kinds
    }
    if not samples:
        return make_interval_columns("worst_fpr", None) | {"worst_fpr_kind": None}, False
    worst = estimate_maximum(list(samples.values()))
    worst_kind = max(samples, key=lambda kind: samples[kind].mean)
    exceeds_alpha = worst.low is not None and worst.low > alpha
    return make_interval_columns("worst_fpr", worst) | {"worst_fpr_kind": worst_kind}, exceeds_alpha


def _compute_attack_columns(
    matches: Mapping[Defender, list[Match]], weights: Mapping[Defender, float]
) -> Row:
    """Return an attack's means over the defenders in `weights`, with its best thief backbone."""
    by_thief: defaultdict[str | None, list[tuple[Match, float]]] = defaultdict(list)
    for defender, weight in weights.items():
        for match in matches.get(defender, []):
            by_thief[match.thief].append((match, weight))
    means = {thief: average_matches(weighted) for thief, weighted in by_thief.items()}
    utility = escape_rate = None
    best_matches = [match for own in matches.values() for match in own]
    if means:
        utility, escape_rate = (
            estimate_maximum(samples) for samples in zip(*means.values(), strict=True)
        )
        best_thief = max(means, key=lambda thief: means[thief][0].mean)
        best_matches = [match for match, _ in by_thief[best_thief]]
    thefts = list({id(theft): theft for match in best_matches for theft in match.thefts}.values())
    return (
        make_interval_columns("uncaught_utility", utility)
        | make_interval_columns("escape_rate", escape_rate)
        | {
            column: average_by_method(thefts, column, "defense")
            for column in ("utility", "accuracy", "fidelity")
        }
        | {
            "true_labels": thefts[0]["true_labels"] if thefts else None,
            "n_defenders": len(matches.keys() & weights.keys()),
            "n_stolen": len(thefts),
            "n_seeds": len({theft["seed"] for theft in thefts}),
        }
    )


def _assign_ranks(
    rows: Mapping[OpponentT, Row], columns: tuple[str, ...], is_lower_better: bool
) -> dict[OpponentT, Row]:
    """Sort `rows` by `columns`, and add the rank and the range of ranks that the data allow.

    An incomplete entrant may be the best, so one rank is reserved for each.
    """
    reserved_count = sum(row["unranked"] == UnrankedReason.INCOMPLETE for row in rows.values())
    sign = 1 if is_lower_better else -1
    sort_keys = {
        entrant: tuple(sign * (row[column] or 0) for column in columns)
        for entrant, row in rows.items()
        if row["unranked"] is None
    }
    estimates = {entrant: read_estimate(rows[entrant]) for entrant in sort_keys}
    ranked = {}
    for entrant in sorted(sort_keys, key=sort_keys.__getitem__):
        estimate = estimates[entrant]
        lower_count = sum(is_significantly_below(other, estimate) for other in estimates.values())
        higher_count = sum(is_significantly_below(estimate, other) for other in estimates.values())
        better_count, worse_count = (lower_count, higher_count)[::sign]
        ranked[entrant] = {
            "rank": 1
            + reserved_count
            + sum(key < sort_keys[entrant] for key in sort_keys.values()),
            "rank_best": 1 + better_count,
            "rank_worst": len(sort_keys) + reserved_count - worse_count,
        } | rows[entrant]
    return ranked | {key: NULL_RANK_COLUMNS | row for key, row in rows.items() if key not in ranked}
