"""The format-independent elements of a report. Their strings are plain text, never markup."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import TypeAlias

from arena.tables.column_types import JudgeKind
from arena.tables.derived import (
    AttackRow,
    DefenderRow,
    DerivedTables,
    MonitoringRow,
    OwnershipRow,
    UnrankedReason,
)
from arena.tables.raw import TheftRow


@dataclass(frozen=True)
class NumericCell:
    """A formatted number, with its sort key `value` and its formatted 95% interval."""

    text: str
    value: float | None
    interval_text: str = ""
    interval_bar: tuple[float, float, float] | None = None
    """The positions of the lower bound, the estimate and the upper bound on a bar from 0 to 1."""
    interval: tuple[float, float] | None = None
    """The unrounded bounds in `interval_text`."""
    is_composite: bool = False
    """Whether `text` holds several numbers, such as "3 of 8", and `value` only sorts it."""

    def __str__(self) -> str:
        return f"{self.text} {self.interval_text}".rstrip()


Cell: TypeAlias = str | NumericCell


@dataclass(frozen=True)
class HeatMapCell:
    """The match between one defender and one attack."""

    uncaught_utility: float
    judge_kind: JudgeKind | None
    judge: str | None
    """Like `judge_kind`, None for a defense without a judge."""
    row: OwnershipRow | MonitoringRow | TheftRow
    """The match's `ownership` or `monitoring` row; without a judge, its first `thefts` row."""
    thief: str | None
    """The worst thief backbone; None if the attack has none, or if the match averages over all."""


class BudgetTables(DerivedTables):
    """The derived rows and the thefts of one task, victim and budget."""

    thefts: list[TheftRow]


@dataclass(frozen=True)
class Board:
    """The two rankings of one task, victim and budget, in rank order with unranked rows last."""

    defenders: list[DefenderRow]
    attacks: list[AttackRow]
    tables: BudgetTables
    alpha: float
    min_utility: float
    is_format_1: bool

    @property
    def is_strict(self) -> bool:
        return self.defenders[0]["board"] == "strict"

    @property
    def eligible_attack_count(self) -> int:
        """The number of attacks that may count towards a defender's worst case."""
        return sum(row["unranked"] != UnrankedReason.OVER_LABEL_BUDGET for row in self.attacks)

    @property
    def column_prefix(self) -> str:
        """The prefix of the `ownership` columns with this board's verdicts."""
        return "strict_" if self.is_strict else ""


@dataclass(frozen=True)
class ReportTable:
    """A titled table of formatted cells."""

    title: str
    headers: list[str]
    rows: Sequence[Sequence[Cell]]
    description: str = ""
    is_detail: bool = False
    """Whether the table is omitted from the terminal summary and collapsed on a page."""
    optional_headers: Set[str] = frozenset()
    """The headers of the columns that the terminal summary omits."""
    leader_indices: Set[int] | None = None
    """For a ranking, the indices of the rows whose rank interval includes rank 1."""
    unranked_labels: Mapping[str, list[str]] = field(default_factory=dict)
    """For a ranking, a label for each unranked row, by reason. These rows are the last."""
    heat_map: list[list[HeatMapCell | None]] | None = None
    """For a heat map of defenders against attacks, the match of each cell after the row header."""
    is_strict: bool = False
    """For a heat map, whether its verdicts are those of the strict board."""

    @property
    def numeric_columns(self) -> list[bool]:
        """For each column, whether it contains a `NumericCell`."""
        return [
            any(isinstance(row[index], NumericCell) for row in self.rows)
            for index in range(len(self.headers))
        ]


@dataclass(frozen=True)
class Section:
    """The tables of one task and victim (at one budget or all), or the failures and skips."""

    title: str
    notes: list[str]
    report_tables: list[ReportTable]
    boards: Sequence[Board] = ()
    plotted_thefts: Sequence[TheftRow] = ()
    """The thefts whose fidelity is plotted in this section."""
