"""Derives the rates and rankings from the raw tables, so that a results file can be rescored."""

from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from arena.scoring.detection_metrics import (
    compute_monitoring_columns,
    compute_ownership_columns,
    compute_rule_columns,
)
from arena.scoring.judge_scores import JudgeScores
from arena.scoring.matches import Defender, Match
from arena.scoring.ranking import RankingRules, rank_attacks, rank_defenders
from arena.tables.derived import DerivedTables, ResultTables
from arena.tables.raw import DeploymentRow, FailedRow, JudgeRow, RawTables, ScoreRow, TheftRow
from arena.tables.rows import Row, RowT, Tables, average_column, group_rows

Boards: TypeAlias = defaultdict[int, defaultdict[Defender, dict[tuple[str, str | None], Match]]]
"""Matches by budget, then by defender, then by attack and thief."""

_get_theft_key = itemgetter("defense", "attack", "thief", "budget", "seed")


class _VictimRows(NamedTuple):
    """The raw rows of one task and victim."""

    deployments: list[DeploymentRow]
    thefts: list[TheftRow]
    judges: list[JudgeRow]
    scores: list[ScoreRow]
    failed: list[FailedRow]


def score_tables(raw: RawTables, alpha: float, max_accuracy_drop: float) -> ResultTables:
    """Return the `raw` tables and the tables derived from them.

    `alpha` is the significance level. A defense above `max_accuracy_drop` is not ranked.
    """
    groups = [group_rows(cast(Tables, raw)[name], "task", "victim") for name in _VictimRows._fields]
    label_budgets = {row["task"]: row["label_budget"] for row in raw["tasks"]}
    derived: Tables = {"ownership": [], "monitoring": [], "defenders": [], "attacks": []}
    victims = {(row["task"], row["victim"]) for row in (*raw["deployments"], *raw["failed"])}
    for task, victim in sorted(victims, key=str):
        rows = _VictimRows._make(group.get((task, victim), []) for group in groups)
        rules = RankingRules(alpha, max_accuracy_drop, label_budgets.get(task or ""))
        for table_name, columns in _score_victim(rows, rules):
            derived[table_name].append({"task": task, "victim": victim} | columns)
    # The names of the interval columns are built at run time, so mypy cannot check these rows.
    return {**raw, **cast(DerivedTables, derived)}


def _score_victim(rows: _VictimRows, rules: RankingRules) -> Iterator[tuple[str, Row]]:
    """Yield the name of a derived table with each of its rows for one task and victim."""
    boards: Boards = defaultdict(lambda: defaultdict(dict))
    # Only merged results have a `run` column.
    for run in sorted({row.get("run", 0) for row in rows.thefts}):
        thefts, judges = _select_run(rows.thefts, run), _select_run(rows.judges, run)
        yield from _score_run(thefts, judges, _select_run(rows.scores, run), rules.alpha, boards)
    failed_budgets = {row["budget"] for row in rows.failed if row["budget"] is not None}
    for budget in sorted({*boards, *failed_budgets}):
        matches = {defender: list(own.values()) for defender, own in boards[budget].items()}
        failed = [row for row in rows.failed if row["budget"] in (None, budget)]
        defenders = rank_defenders(matches, rows.deployments, failed, rules)
        board = {"budget": budget, "board": "standard"}
        yield from (("defenders", board | row) for row in defenders.values())
        yield from (
            ("attacks", board | row) for row in rank_attacks(matches, defenders, failed, rules)
        )


def _select_run(rows: list[RowT], run: int) -> list[RowT]:
    return [row for row in rows if row.get("run", 0) == run]


def _score_run(
    thefts: list[TheftRow],
    judges: list[JudgeRow],
    scores: list[ScoreRow],
    alpha: float,
    boards: Boards,
) -> Iterator[tuple[str, Row]]:
    """Add one run's matches to `boards`, and yield their `ownership` and `monitoring` rows."""
    theft_groups = group_rows(thefts, "defense", "attack", "thief", "budget")
    for (defense, attack, thief, budget), group in theft_groups.items():
        unjudged = Match(group, np.zeros(len(group), dtype=bool))
        boards[budget][defense, None, None].setdefault((attack, thief), unjudged)
    thefts_by_key = {_get_theft_key(row): row for row in thefts}
    judges_by_defender = group_rows(judges, "defense", "kind", "judge")
    for defender, rows in group_rows(scores, "defense", "kind", "judge").items():
        defense, kind, name = defender
        judge = JudgeScores(rows, judges_by_defender[defender], alpha)
        stolen_rows = [
            row
            for row in rows
            if row["role"] == "stolen" and row["p_value"] is not None
            if _get_theft_key(row) in thefts_by_key
        ]
        stolen_groups = group_rows(stolen_rows, "attack", "thief", "budget")
        for (attack, thief, budget), stolen in stolen_groups.items():
            match = judge.make_match(stolen, [thefts_by_key[_get_theft_key(row)] for row in stolen])
            boards[budget][defender][attack, thief] = match
            compute_columns = (
                compute_monitoring_columns if judge.is_monitor else compute_ownership_columns
            )
            yield (
                "monitoring" if judge.is_monitor else "ownership",
                {"defense": defense, kind: name, "attack": attack, "thief": thief, "budget": budget}
                | {"calibration": judge.calibration}
                | compute_columns(match, stolen, judge)
                | match.make_utility_columns()
                | {
                    "prepare_seconds": average_column(
                        judges_by_defender[defender], "prepare_seconds"
                    )
                }
                | compute_rule_columns(stolen, judge),
            )
