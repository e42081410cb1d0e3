"""Build the heat map of a board: the uncaught utility of each attack against each defender."""

from collections.abc import Iterator, Mapping
from typing import Any

from arena.report.elements import Board, Cell, HeatMapCell, ReportTable
from arena.report.format_1 import has_thief_rows, is_averaged_over_thieves
from arena.report.formatting import format_defender, format_number, format_title
from arena.report.method_links import link_label
from arena.tables.rows import average_column, group_rows


def build_heat_map_table(board: Board) -> ReportTable:
    """Return each match's uncaught utility, with defenders as rows and attacks as columns."""
    # Of the cells with one key, that of the worst thief backbone is the last, and so remains.
    matches = {
        (cell.row["defense"], cell.judge_kind, cell.judge, cell.row["attack"]): cell
        for cell in sorted(_iterate_matches(board), key=lambda cell: cell.uncaught_utility)
    }
    attack_names = [row["attack"] for row in board.attacks]
    heat_map = [
        [matches.get((row["defense"], row["kind"], row["judge"], name)) for name in attack_names]
        for row in board.defenders
    ]
    rows: list[list[Cell]] = [
        [
            format_defender(defender),
            *(format_number(None if cell is None else cell.uncaught_utility) for cell in cells),
        ]
        for defender, cells in zip(board.defenders, heat_map, strict=True)
    ]
    description = "Uncaught utility, from 0 (best for the defender) to 1"
    if has_thief_rows(board.tables):
        description += ", with the worst thief backbone"
    return ReportTable(
        format_title("Every match", board.is_strict),
        ["defense / judge", *(link_label("attack", name) for name in attack_names)],
        rows,
        f"{description}. A dash marks a pairing that was not evaluated.",
        is_detail=True,
        heat_map=heat_map,
        is_strict=board.is_strict,
    )


def _iterate_matches(board: Board) -> Iterator[HeatMapCell]:
    """Yield each match of `board` that has an uncaught utility, once for each thief backbone."""
    tables = board.tables
    is_averaged = is_averaged_over_thieves(tables)
    key_columns = ("defense", "attack") if is_averaged else ("defense", "attack", "thief")
    for thefts in group_rows(tables["thefts"], *key_columns).values():
        if (utility := average_column(thefts, "utility")) is not None:
            thief = None if is_averaged else thefts[0]["thief"]
            yield HeatMapCell(utility, None, None, thefts[0], thief)
    for match in tables["ownership"]:
        columns: Mapping[str, Any] = match
        if (utility := columns[f"{board.column_prefix}uncaught_utility"]) is not None:
            yield HeatMapCell(utility, "verifier", match["verifier"], match, match["thief"])
    for row in tables["monitoring"]:
        if (utility := row["uncaught_utility"]) is not None:
            yield HeatMapCell(utility, "monitor", row["monitor"], row, row["thief"])
