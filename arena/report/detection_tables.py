"""Build the report tables of verifiers, monitors and their papers' decision rules."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from arena.report.elements import Board, Cell, NumericCell, ReportTable
from arena.report.formatting import (
    FPR_FORMAT,
    MISSING_TEXT,
    format_defender,
    format_fraction,
    format_interval,
    format_labels,
    format_number,
    format_optional_label,
    format_percent,
    format_title,
)
from arena.report.method_links import format_text, join_text, link_label
from arena.report.rounding import format_rounded
from arena.scoring.detection_metrics import FPR_COLUMNS
from arena.scoring.judge_scores import format_client_kind
from arena.scoring.ranking import average_by_method
from arena.tables.derived import DetectionRow, MonitoringRow, OwnershipRow
from arena.tables.raw import ClientKind
from arena.tables.rows import group_rows

FPR_COLUMNS_BY_HEADER = {f"{kind} FPR": column for kind, column in FPR_COLUMNS.items()}
ACCEPTANCE_COLUMNS_BY_HEADER = {f"{kind} accepted": f"{kind}_accepted" for kind in ClientKind}


def select_measured_columns(
    columns_by_header: Mapping[str, str], matches: Sequence[Mapping[str, Any]]
) -> dict[str, str]:
    """Return the items of `columns_by_header` whose column has a value in any of `matches`."""
    return {
        header: column
        for header, column in columns_by_header.items()
        if any(match.get(column) is not None for match in matches)
    }


def build_false_accusation_table(board: Board) -> ReportTable:
    """Return each judge's mean false-accusation rate on each kind of innocent, in rank order."""
    verifier_matches, monitor_matches = board.tables["ownership"], board.tables["monitoring"]
    fpr_columns = select_measured_columns(
        {kind: board.column_prefix + column for kind, column in FPR_COLUMNS.items()},
        verifier_matches,
    )
    acceptance_columns = select_measured_columns(
        {format_client_kind(kind): f"{kind}_accepted" for kind in ClientKind}, monitor_matches
    )
    rates: dict[tuple[str, str | None, str | None], dict[str, float | None]] = {}
    for (defense, verifier), matches in group_rows(verifier_matches, "defense", "verifier").items():
        rates[defense, "verifier", verifier] = {
            kind: average_by_method(matches, column, "attack")
            for kind, column in fpr_columns.items()
        }
    for (defense, monitor), group in group_rows(monitor_matches, "defense", "monitor").items():
        rates[defense, "monitor", monitor] = {
            kind: 1 - accepted
            for kind, column in acceptance_columns.items()
            if (accepted := average_by_method(group, column, "attack")) is not None
        }
    kinds = [*fpr_columns, *acceptance_columns]
    rows: list[list[Cell]] = [
        [format_defender(row), *(format_number(own_rates.get(kind), FPR_FORMAT) for kind in kinds)]
        for row in board.defenders
        if (own_rates := rates.get((row["defense"], row["kind"], row["judge"]))) is not None
    ]
    return ReportTable(
        format_title("False accusations", board.is_strict),
        ["defense / judge", *kinds],
        rows,
        "The fraction accused of each kind of innocent, as a mean over attacks.",
        is_detail=True,
    )


def build_monitor_table(matches: list[MonitoringRow]) -> ReportTable:
    """Return a row for each monitor and defense, at the match with the lowest soundness."""
    acceptance_columns = select_measured_columns(ACCEPTANCE_COLUMNS_BY_HEADER, matches)
    keyed_rows = []
    for (monitor, defense), monitor_matches in group_rows(matches, "monitor", "defense").items():
        useful_matches = [row for row in monitor_matches if row["soundness"] is not None]
        weakest_match = min(
            useful_matches,
            key=lambda row: (row["soundness"], -row["n_useful"]),
            default=monitor_matches[0],
        )
        matches_by_attack = group_rows(monitor_matches, "attack")
        rejected_attacks = [
            attack
            for attack, rows in matches_by_attack.items()
            if all(row["rejected"] > 0.5 for row in rows)
        ]
        accepted_attacks = [name for name in matches_by_attack if name not in rejected_attacks]
        rejected_fraction = len(rejected_attacks) / len(matches_by_attack)
        cells: list[Cell] = [
            link_label("monitor", monitor),
            link_label("defense", defense),
            format_percent(weakest_match, "benign_accepted"),
            format_percent(weakest_match, "soundness"),
            link_label("attack", weakest_match["attack"]) if useful_matches else MISSING_TEXT,
            format_fraction(len(rejected_attacks), len(matches_by_attack), rejected_fraction),
            _format_rejected_attacks(rejected_attacks, accepted_attacks),
            *(format_percent(weakest_match, column) for column in acceptance_columns.values()),
        ]
        sort_key = -(weakest_match["soundness"] or 0), -rejected_fraction, monitor, defense
        keyed_rows.append((sort_key, cells))
    headers = ["monitor", "defense", "completeness", "soundness", "worst attack"]
    headers += ["rejected", "rejected attacks", *acceptance_columns]
    description = (
        "Completeness is the fraction of benign clients accepted. Soundness is the fraction "
        "rejected of the thieves with a useful copy, for the attack where it is lowest. An attack "
        "counts as rejected if most of its thieves are, with every backbone."
    )
    rows = [cells for _, cells in sorted(keyed_rows, key=lambda item: item[0])]
    optional_headers = {"rejected", *acceptance_columns}
    return ReportTable("Monitors", headers, rows, description, optional_headers=optional_headers)


def _format_rejected_attacks(rejected_attacks: list[str], accepted_attacks: list[str]) -> str:
    """List `rejected_attacks`, or their complement `accepted_attacks` if that is shorter."""
    if len(accepted_attacks) < len(rejected_attacks):
        names = format_labels("attack", accepted_attacks)
        return format_text("all but {names}", names=names) if names else "all"
    return format_labels("attack", rejected_attacks) or "none"


def _format_attack_cells(match: DetectionRow, show_thief: bool) -> list[Cell]:
    attack = link_label("attack", match["attack"])
    return [attack, format_optional_label("backbone", match["thief"])] if show_thief else [attack]


def build_monitor_match_table(matches: list[MonitoringRow], show_thief: bool) -> ReportTable:
    """Return a row for each of `matches`, by descending rejection rate."""
    headers = ["monitor", "defense", *(["attack", "thief"] if show_thief else ["attack"])]
    headers += ["completeness", "rejected", "soundness", "escape rate", "first alarm"]
    headers += ["thieves", "clients"]
    rate_columns = ("benign_accepted", "rejected", "soundness", "escape_rate")
    rows: list[list[Cell]] = [
        [
            link_label("monitor", match["monitor"]),
            link_label("defense", match["defense"]),
            *_format_attack_cells(match, show_thief),
            *(format_percent(match, column) for column in rate_columns),
            format_number(match["queries_to_alarm"], ","),
            format_number(match["n_stolen"], ","),
            format_number(match["n_clients"], ","),
        ]
        for match in sorted(matches, key=lambda row: (-row["rejected"], row["monitor"]))
    ]
    description = "The first alarm is the median thief's query count when the monitor raises it."
    return ReportTable("Monitors, by attack", headers, rows, description, is_detail=True)


def build_verifier_match_table(matches: list[OwnershipRow], show_thief: bool) -> ReportTable:
    """Return a row for each of `matches`."""
    rate_columns = {"TPR": "tpr"} | select_measured_columns(FPR_COLUMNS_BY_HEADER, matches)
    headers = ["defense / judge", *(["attack", "thief"] if show_thief else ["attack"])]
    headers += ["score", "strangers' score", "AUC", *rate_columns, "n"]
    rows: list[list[Cell]] = [
        [
            format_defender(match),
            *_format_attack_cells(match, show_thief),
            format_number(match["score"], "z.3f"),
            format_number(match["stranger_score"], "z.3f"),
            format_interval(match, "auc"),
            *(format_percent(match, column) for column in rate_columns.values()),
            f"{match['n_stolen']}, {match['n_held_out']}, {match['n_twins']}, {match['n_decoys']}",
        ]
        for match in matches
    ]
    description = (
        "TPR is the fraction of stolen models accused; AUC is against strangers. "
        "n counts the stolen models, held-out strangers, twins and decoys."
    )
    return ReportTable("Verifiers, by attack", headers, rows, description, is_detail=True)


def build_rule_table(matches: list[OwnershipRow | MonitoringRow]) -> ReportTable:
    """Return each paper's decision rule with its measured and claimed error rates.

    The measured rates are means over all attacks in `matches`.
    """
    matches_by_defender: dict[str, list[OwnershipRow | MonitoringRow]] = {}
    for match in matches:
        matches_by_defender.setdefault(format_defender(match), []).append(match)
    rows: list[list[Cell]] = []
    for defender, defender_matches in matches_by_defender.items():
        first_match = defender_matches[0]
        tpr = average_by_method(defender_matches, "rule_tpr", "attack")
        rows.append(
            [
                defender,
                first_match["rule"] or MISSING_TEXT,
                format_number(first_match["rule_threshold"], ".4g"),
                format_number(
                    average_by_method(defender_matches, "rule_fpr", "attack"), FPR_FORMAT
                ),
                _format_claimed_bound(first_match["claimed_fpr"]),
                format_number(None if tpr is None else 1 - tpr, ".0%"),
                _format_claimed_bound(first_match["claimed_fnr"]),
                _format_rule_statuses(defender_matches),
            ]
        )
    headers = ["defense / judge", "rule", "threshold", "FPR", "claimed FPR", "FNR"]
    headers += ["claimed FNR", "claim status"]
    sentences = ["Error rates measured over all attacks, and the bounds that each paper claims."]
    sentences += dict.fromkeys(
        format_text(
            "{defender}, on its first seed: {remark}.",
            defender=format_defender(match),
            remark=match["rule_remark"].rstrip("."),
        )
        for match in matches
        if match["rule_remark"]
    )
    description = join_text(" ", sentences)
    return ReportTable("The papers' own rules", headers, rows, description, is_detail=True)


def _format_claimed_bound(bound: float | None) -> NumericCell:
    text = MISSING_TEXT if bound is None else f"≤ {format_rounded(100 * bound, '.3g')}%"
    return NumericCell(text, bound)


def _format_rule_statuses(matches: Sequence[DetectionRow]) -> str:
    """List each `rule_status` in `matches`, with its count unless all matches have it."""
    status_counts = Counter(match["rule_status"] or MISSING_TEXT for match in matches)
    return "; ".join(
        status if count == len(matches) else f"{status} in {count} of {len(matches)}"
        for status, count in status_counts.items()
    )
