"""Collect, for each method, its ranks and its best and worst matches on one board."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from arena.report.elements import Board, Cell, NumericCell
from arena.report.formatting import format_defender, format_interval, format_number
from arena.report.heat_map import build_heat_map_table
from arena.report.method_links import MethodKey, format_match_fragment, get_text_parts, link_label
from arena.report.ranking_tables import build_attack_table, build_defender_table
from arena.report.rounding import STORED_DECIMALS
from arena.tables.derived import DefenderRow, RankingRow, UnrankedReason


@dataclass(frozen=True)
class Opponent:
    """An entrant's opponent in one match."""

    label: str
    uncaught_utility: NumericCell
    fragment: str
    """The URL fragment that opens the match on the board's page."""
    tie_count: int
    """The number of other opponents with the same uncaught utility."""


@dataclass(frozen=True)
class Standing:
    """The result of one defender or attack on a board."""

    row: RankingRow
    label: str
    rank: Cell
    rank_range: Cell
    """For an unranked entrant, the reason."""
    ranked_count: int
    """The number of ranked entrants on its side of the board."""
    uncaught_utility: NumericCell
    worst_opponent: Opponent | None
    """The opponent against which it does worst; None if it met no opponent that counts."""
    best_opponent: Opponent | None


Match = tuple[float, DefenderRow, str]
"""The uncaught utility of a match, its defender and its attack's label."""


def group_standings(board: Board) -> dict[MethodKey, list[Standing]]:
    """Return, in rank order, the standings of the entrants whose labels name each method."""
    standings: defaultdict[MethodKey, list[Standing]] = defaultdict(list)
    for standing in _iterate_standings(board):
        for method in list_mentioned_methods(standing.label):
            standings[method].append(standing)
    return standings


def list_mentioned_methods(text: str) -> list[MethodKey]:
    return list(dict.fromkeys(part.method for part in get_text_parts(text) if part.method))


def _iterate_standings(board: Board) -> Iterator[Standing]:
    """Yield the standing of each defender, then of each attack.

    The opponents are those that the rankings count: for a defender the attacks within the label
    budget, and for an attack the ranked defenders.
    """
    defender_matches: list[list[Match]] = [[] for _ in board.defenders]
    attack_matches: list[list[Match]] = [[] for _ in board.attacks]
    for defender_index, cells in enumerate(build_heat_map_table(board).heat_map or ()):
        defender = board.defenders[defender_index]
        for attack_index, (attack, cell) in enumerate(zip(board.attacks, cells, strict=True)):
            if cell is None:
                continue
            # Only the matches with a judge are stored rounded, which would hide ties.
            match = (round(cell.uncaught_utility, STORED_DECIMALS), defender, attack["attack"])
            if attack["unranked"] != UnrankedReason.OVER_LABEL_BUDGET:
                defender_matches[defender_index].append(match)
            if defender["rank"] is not None:
                attack_matches[attack_index].append(match)
    for row, matches in zip(board.defenders, defender_matches, strict=True):
        # Of equally strong attacks, the one that the ranking names comes first.
        matches.sort(key=lambda match: match[2] != row["worst_attack"])
    yield from _build_standings(board, defender_matches, is_defender=True)
    yield from _build_standings(board, attack_matches, is_defender=False)


def _build_standings(
    board: Board, matches_by_row: list[list[Match]], *, is_defender: bool
) -> Iterator[Standing]:
    """Yield the standings of one side of `board`, given the matches of each of its rows."""
    rows: Sequence[RankingRow]
    if is_defender:
        rows, table = board.defenders, build_defender_table(board)
        labels = list(map(format_defender, board.defenders))
    else:
        rows, table = board.attacks, build_attack_table(board)
        labels = [link_label("attack", row["attack"]) for row in board.attacks]
    ranked_count = sum(row["rank"] is not None for row in rows)
    for row, label, cells, matches in zip(rows, labels, table.rows, matches_by_row, strict=True):
        utilities = [match[0] for match in matches]
        lowest, highest = (
            _select_opponent(matches, extreme(utilities), is_defender) if matches else None
            for extreme in (min, max)
        )
        worst, best = (highest, lowest) if is_defender else (lowest, highest)
        utility = format_interval(row, "uncaught_utility")
        yield Standing(row, label, cells[0], cells[1], ranked_count, utility, worst, best)


def _select_opponent(matches: list[Match], utility: float, is_defender: bool) -> Opponent:
    """Return the opponent in the first of `matches` whose uncaught utility is `utility`."""
    (_, defender, attack), *ties = (match for match in matches if match[0] == utility)
    label = link_label("attack", attack) if is_defender else format_defender(defender)
    fragment = format_match_fragment(defender, attack)
    return Opponent(label, format_number(utility), fragment, len(ties))
