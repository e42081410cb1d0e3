"""Build the ranking tables of defenders and attacks."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from arena.report.elements import Board, Cell, NumericCell, ReportTable
from arena.report.format_1 import has_thief_rows
from arena.report.formatting import (
    MISSING_TEXT,
    format_count,
    format_defender,
    format_interval,
    format_number,
    format_optional_label,
    format_percent,
    format_title,
    format_worst_fpr,
)
from arena.report.headline import build_headline, count_incomplete_rows, describe_lead
from arena.report.method_links import format_text, join_text, link_label
from arena.report.notes import list_pool_calibrated_verifiers
from arena.tables.derived import DefenderRow, RankingRow
from arena.tables.rows import group_rows

RankingRowT = TypeVar("RankingRowT", bound=RankingRow)


def _find_leader_indices(ranking: Sequence[RankingRow]) -> set[int]:
    """Return the indices of the rows in `ranking` whose rank interval includes rank 1."""
    return {index for index, row in enumerate(ranking) if row["rank_best"] == 1}


def _format_rank_cells(row: RankingRow, ranking: Sequence[RankingRow]) -> list[Cell]:
    """Return the rank of `row` (with `=` for a tie), and its rank interval or `unranked` reason."""
    rank, best_rank, worst_rank = row["rank"], row["rank_best"], row["rank_worst"]
    if rank is None or best_rank is None or worst_rank is None:
        return [format_number(None), row["unranked"] or MISSING_TEXT]
    is_tied = sum(other["rank"] == rank for other in ranking) > 1
    max_rank = max(other["rank_worst"] or 0 for other in ranking)
    interval_bar = (best_rank - 1) / max_rank, (rank - 0.5) / max_rank, worst_rank / max_rank
    range_text = str(best_rank) if best_rank == worst_rank else f"{best_rank}–{worst_rank}"
    return [
        NumericCell(f"{rank}=" if is_tied else str(rank), rank),
        NumericCell(
            range_text, best_rank + worst_rank, interval_bar=interval_bar, is_composite=True
        ),
    ]


def _group_unranked_labels(
    ranking: list[RankingRowT], format_label: Callable[[RankingRowT], str]
) -> dict[str, list[str]]:
    """Return the labels of the rows of `ranking` that have no rank, by `unranked` reason."""
    groups = group_rows((row for row in ranking if row["rank"] is None), "unranked")
    return {reason: list(map(format_label, rows)) for reason, rows in groups.items()}


def _format_defender_with_fpr(row: DefenderRow) -> str:
    name, fpr_text = format_defender(row), f"(worst FPR {format_worst_fpr(row)})"
    return name if row["worst_fpr"] is None else join_text(" ", [name, fpr_text])


def build_defender_table(board: Board) -> ReportTable:
    """Return the ranking of the defenders of `board`, with its headline as the description."""
    defenders = board.defenders
    headers = ["rank", "rank range", "defense / judge", "uncaught utility ↓", "worst attack"]
    headers += ["worst FPR", "FPR kind", "calibration", "accuracy drop", "mean", "escape rate"]
    headers += ["serves", "attacks"]
    rows: list[list[Cell]] = [
        [
            *_format_rank_cells(row, defenders),
            format_defender(row),
            format_interval(row, "uncaught_utility"),
            format_optional_label("attack", row["worst_attack"]),
            format_percent(row, "worst_fpr"),
            row["worst_fpr_kind"] or MISSING_TEXT,
            row["calibration"] or MISSING_TEXT,
            format_number(row["accuracy_drop"], "z.3f"),
            format_number(row["mean_uncaught_utility"]),
            format_percent(row, "escape_rate"),
            _format_served_fields(row["serves"]),
            format_number(row["n_attacks"], "d"),
        ]
        for row in defenders
    ]
    if has_thief_rows(board.tables):
        headers.append("worst thief")
        for cells, row in zip(rows, defenders, strict=True):
            cells.append(format_optional_label("backbone", row["worst_thief"]))
    optional_headers = {"mean", "escape rate", "serves", "attacks", "worst thief"}
    if board.is_format_1 or not list_pool_calibrated_verifiers(board):
        optional_headers.add("calibration")  # The headline gives it for all verifiers.
    return ReportTable(
        format_title("Defenders", board.is_strict),
        headers,
        rows,
        build_headline(board).text,
        optional_headers=optional_headers,
        leader_indices=_find_leader_indices(defenders),
        unranked_labels=_group_unranked_labels(defenders, _format_defender_with_fpr),
    )


def _format_served_fields(served_fields: str | None) -> str:
    """Return the `+`-separated `served_fields`, or "all" if it names all three answer fields."""
    if not served_fields:
        return MISSING_TEXT
    return "all" if served_fields.count("+") == 2 else served_fields


def describe_top_attacks(board: Board) -> str:
    """Return a sentence that names the best attacks of `board`, if any is better than the rest."""
    ranked = [row for row in board.attacks if row["rank"] is not None]
    labels: list[str] = [link_label("attack", row["attack"]) for row in ranked]
    leaders = labels[: sum(row["rank"] == ranked[0]["rank"] for row in ranked)]
    if not ranked:
        return "No attack is ranked."
    if not ranked[0]["uncaught_utility"]:
        text = "No ranked attack has any uncaught utility."
    elif len(ranked) == 1:
        text = format_text("Only {attack} is ranked.", attack=leaders[0])
    elif len(leaders) == len(ranked):
        text = f"All {len(ranked)} ranked attacks tie."
    else:
        rivals = [
            labels[i] for i in range(len(leaders), len(ranked)) if ranked[i]["rank_best"] == 1
        ]
        text = describe_lead(leaders, rivals, "attack")
    if incomplete_count := count_incomplete_rows(board.attacks):
        count = format_count(incomplete_count, "incomplete attack")
        text = format_text("{text} This is provisional, with {count}.", text=text, count=count)
    return text


def build_attack_table(board: Board) -> ReportTable:
    """Return the ranking of the attacks of `board`."""
    attacks = board.attacks
    headers = ["rank", "rank range", "attack", "uncaught utility ↑", "escape rate", "utility"]
    headers += ["fidelity", "defenders"]
    rows: list[list[Cell]] = [
        [
            *_format_rank_cells(row, attacks),
            link_label("attack", row["attack"]),
            format_interval(row, "uncaught_utility"),
            format_percent(row, "escape_rate"),
            format_number(row["utility"]),
            format_number(row["fidelity"], "z.3f"),
            format_number(row["n_defenders"], "d"),
        ]
        for row in attacks
    ]
    description = describe_top_attacks(board)
    if board.is_format_1:
        description = join_text(" ", [description, "Pool-calibrated (results format 1)."])
    else:
        headers.append("true labels")
        for cells, row in zip(rows, attacks, strict=True):
            cells.append(format_number(row["true_labels"], ","))
    return ReportTable(
        format_title("Attacks", board.is_strict),
        headers,
        rows,
        description,
        is_detail=board.is_strict,
        optional_headers={"defenders"},
        leader_indices=_find_leader_indices(attacks),
        unranked_labels=_group_unranked_labels(attacks, lambda row: row["attack"]),
    )
