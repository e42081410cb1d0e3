"""Ranks merged results, in which an added entrant may lack matches against some opponents.

A defender is ranked by its worst attack and an attack by its mean over defenders, so either could
gain from a missing match. Of the two, the one that was added later is listed without a rank, and
its matches are excluded from the other rankings: a partial addition cannot change the published
order.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from arena.scoring.matches import Defender
from arena.scoring.ranking import NULL_RANK_COLUMNS, strip_parameters
from arena.scoring.tables import score_tables
from arena.tables.derived import ResultTables
from arena.tables.raw import RawTables, ScoreRow, SkippedRow, TheftRow
from arena.tables.rows import RowT, group_rows

Entrant: TypeAlias = str | Defender
"""An attack's label, or a defender."""


def score_merged_tables(raw: RawTables, specs: Sequence[dict[str, Any]]) -> ResultTables:
    """Score the merged tables `raw`. `specs` has the spec of each run, the published one first."""
    alpha, max_accuracy_drop = specs[0]["alpha"], specs[0]["max_accuracy_drop"]
    tables = score_tables(raw, alpha, max_accuracy_drop)
    scores = group_rows(raw["scores"], "task", "victim")
    skipped = group_rows(raw["skipped"], "task", "victim")
    reasons_by_victim = {
        key: _find_incomplete_entrants(thefts, scores.get(key, []), skipped.get(key, []), specs)
        for key, thefts in group_rows(raw["thefts"], "task", "victim").items()
    }
    if not any(reasons_by_victim.values()):
        return tables

    def get_unranked_reason(row: Mapping[str, Any]) -> str | None:
        reasons: Mapping[Any, str] = reasons_by_victim.get((row["task"], row["victim"]), {})
        entrants = row.get("attack"), _get_defender(row), (row.get("defense"), None, None)
        return next((reasons[entrant] for entrant in entrants if entrant in reasons), None)

    def select_complete_rows(rows: list[RowT]) -> list[RowT]:
        return [row for row in rows if get_unranked_reason(row) is None]

    def append_unranked_rows(ranked_rows: list[RowT], all_rows: list[Any]) -> list[RowT]:
        unranked_rows = [
            row | NULL_RANK_COLUMNS | {"unranked": reason}
            for row in all_rows
            if (reason := get_unranked_reason(row))
        ]
        boards = group_rows(ranked_rows + unranked_rows, "task", "victim", "budget", "board")
        return [row for rows in boards.values() for row in rows]

    complete_raw: RawTables = {
        **raw,
        "deployments": select_complete_rows(raw["deployments"]),
        "thefts": select_complete_rows(raw["thefts"]),
        "judges": select_complete_rows(raw["judges"]),
        "scores": select_complete_rows(raw["scores"]),
    }
    complete_tables = score_tables(complete_raw, alpha, max_accuracy_drop)
    tables["defenders"] = append_unranked_rows(complete_tables["defenders"], tables["defenders"])
    tables["attacks"] = append_unranked_rows(complete_tables["attacks"], tables["attacks"])
    return tables


def _get_defender(row: Mapping[str, Any]) -> Any:
    """Return (`defense`, `kind`, `judge`) of `row`, with `None` for a column that it lacks."""
    return row.get("defense"), row.get("kind"), row.get("judge")


def _find_incomplete_entrants(
    thefts: list[TheftRow],
    scores: list[ScoreRow],
    skipped: list[SkippedRow],
    specs: Sequence[dict[str, Any]],
) -> dict[Entrant, str]:
    """Return the `unranked` reason of each added entrant that lacks a match, for one victim."""
    match_rows: list[Mapping[str, Any]] = [*thefts]
    match_rows += [row for row in scores if row["role"] == "stolen"]
    evaluated_pairs = {(_get_defender(row), row["attack"]) for row in match_rows}
    exempt_pairs = {
        (row["defense"], row["attack"])
        for row in skipped
        if row["attack"] is not None
        and not _is_excluded_by_later_run(row["attack"], row["defense"], specs)
    }

    def is_missing(defender: Defender, attack: str) -> bool:
        is_exempt = (defender[0], attack) in exempt_pairs
        return not is_exempt and (defender, attack) not in evaluated_pairs

    first_runs: dict[Entrant, int] = {}
    for row in sorted(match_rows, key=lambda row: row["run"]):
        first_runs.setdefault(row["attack"], row["run"])
        first_runs.setdefault(_get_defender(row), row["run"])
    ranked_attacks: list[str] = []
    ranked_defenders: list[Defender] = []
    reasons: dict[Entrant, str] = {}
    # Within one run, attacks are processed before defenders.
    for entrant in sorted(first_runs, key=lambda key: (first_runs[key], not isinstance(key, str))):
        if isinstance(entrant, str):
            missing_opponents = [
                _format_defender(defender)
                for defender in ranked_defenders
                if is_missing(defender, entrant)
            ]
        else:
            missing_opponents = [attack for attack in ranked_attacks if is_missing(entrant, attack)]
        if missing_opponents and first_runs[entrant] > 0:
            first_opponent, *others = missing_opponents
            suffix = f" and {len(others)} more" if others else ""
            reasons[entrant] = f"has not met {first_opponent}{suffix}"
        elif isinstance(entrant, str):
            ranked_attacks.append(entrant)
        else:
            ranked_defenders.append(entrant)
    return reasons


def _format_defender(defender: Defender) -> str:
    defense, _, judge = defender
    return f"{defense} / {judge}" if judge else defense


def _is_excluded_by_later_run(
    attack: str, defense: str | None, specs: Sequence[dict[str, Any]]
) -> bool:
    """Return whether `[only]` excludes the pair in a later spec but not in the published one."""
    attack_names, defense_names = _get_label_variants(attack), _get_label_variants(defense)
    excluded_in_first, *excluded_in_later = (
        any(
            name in attack_names and defense_names.isdisjoint(allowed_defenses)
            for name, allowed_defenses in spec["only"].items()
        )
        for spec in specs
    )
    return any(excluded_in_later) and not excluded_in_first


def _get_label_variants(label: str | None) -> set[str]:
    """Return `label` with and without its bracketed parameters; an empty set for `None`."""
    if label is None:
        return set()
    return {label, strip_parameters(label)}
