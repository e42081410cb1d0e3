"""State what a board shows. Every format takes its headlines from this module."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from arena.report.elements import Board
from arena.report.formatting import (
    format_count,
    format_defender,
    format_interval,
    format_names,
    format_number,
    format_optional_label,
    format_percent,
    format_worst_fpr,
)
from arena.report.method_links import (
    LinkedText,
    TextPart,
    format_text,
    get_text_parts,
    join_text,
)
from arena.report.notes import describe_calibration
from arena.scoring.intervals import is_significantly_below
from arena.scoring.ranking import read_estimate
from arena.tables.derived import DefenderRow, RankingRow, UnrankedReason

MIN_RELATIVE_REDUCTION = 0.1
"""A defender that removes less of the reference's uncaught utility leaves about as much."""
UNDEFENDED_LABEL = "none"
"""The conventional label of the defense that changes nothing."""


class Outcome(StrEnum):
    """What a board shows about its defenders."""

    NO_USEFUL_COPY = "no_useful_copy"
    NOTHING_RANKED = "nothing_ranked"
    NO_DEFENDER_WORKS = "no_defender_works"
    NOT_SIGNIFICANT = "not_significant"
    LEADER_NOT_SHOWN_TO_WORK = "leader_not_shown_to_work"
    LEADER_ABOVE_ALPHA = "leader_above_alpha"
    LEADER = "leader"


@dataclass(frozen=True)
class Headline:
    """A board's outcome in one sentence, `summary`, and the sentences that support it."""

    outcome: Outcome
    summary: str
    details: list[str]
    best: DefenderRow | None
    """The best ranked defender other than `reference`."""
    reference: DefenderRow | None
    """The undefended victim; if the board lacks it, the worst defense without a judge."""

    @property
    def text(self) -> str:
        """All sentences, with their methods marked."""
        return join_text(" ", [self.summary, *self.details])

    def __str__(self) -> str:
        return str(self.text)


def build_headline(board: Board) -> Headline:
    """Compare the best defender of `board` with the reference."""
    unjudged = [
        row
        for row in board.defenders
        if row["judge"] is None and row["uncaught_utility"] is not None
    ]
    reference = max(
        unjudged,
        key=lambda row: (row["defense"] == UNDEFENDED_LABEL, _get_utility(row)),
        default=None,
    )
    candidates = _list_candidates(board, reference)
    tied = [row for row in candidates if row["rank"] == candidates[0]["rank"]]
    # Every FPR up to alpha is acceptable, so among those rows the accuracy drop decides.
    tied.sort(key=lambda row: (max(row["worst_fpr"] or 0, board.alpha), row["accuracy_drop"] or 0))
    best = tied[0] if tied else None
    if unjudged and not any(row["escape_rate"] for row in unjudged):
        outcome = Outcome.NO_USEFUL_COPY
        summary = (
            f"No attack makes a useful copy (utility ≥ {board.min_utility:g}), even with no judge."
        )
    elif best is None or reference is None:
        outcome, summary = Outcome.NOTHING_RANKED, "No defender is ranked."
        if any(row["rank"] is not None for row in board.defenders):
            summary = "No defender is ranked other than the reference, which has no judge."
    else:
        outcome, summary = _compare_with_reference(board, tied, reference)
    if incomplete_count := count_incomplete_rows(board.defenders):
        summary = format_text(
            "Provisional, with {count}: {summary}",
            count=format_count(incomplete_count, "incomplete defender"),
            summary=summary if outcome == Outcome.LEADER else _lowercase_initial(summary),
        )
    details = list(_describe_evidence(board, tied, reference, outcome))
    return Headline(outcome, summary, details + describe_calibration(board), best, reference)


def list_effective_defenders(board: Board, reference: DefenderRow) -> list[DefenderRow]:
    """Return the ranked defenders that are shown to improve on `reference`, in rank order."""
    return [
        row
        for row in _list_candidates(board, reference)
        if not _find_shortcoming(board, row, reference) and not _exceeds_alpha(row, board.alpha)
    ]


def list_unseparated_defenders(board: Board, leader: DefenderRow) -> list[DefenderRow]:
    """Return the other ranked defenders that `leader` is not significantly better than."""
    return [
        row
        for row in _list_candidates(board, leader)
        if not is_significantly_below(read_estimate(leader), read_estimate(row))
    ]


def describe_separation(
    board: Board, leader: DefenderRow, reference: DefenderRow, reference_name: str
) -> str:
    """Return a sentence on the defenders that `leader` is significantly better than."""
    other_count = len(_list_candidates(board, reference)) - 1
    separated_count = other_count - len(list_unseparated_defenders(board, leader))
    others = "every other ranked defender"
    if separated_count < other_count:
        others = f"{separated_count} of the {other_count} other ranked defenders"
    return format_text(
        "It is significantly better than {reference}{others}.",
        reference=reference_name,
        others=f" and than {others}" if separated_count else "",
    )


def describe_excess_fpr(row: DefenderRow, limit_text: str) -> str:
    """Return the phrase for a ranked `row` whose worst FPR exceeds alpha, named `limit_text`."""
    # A ranked row with an interval has passed the test against alpha.
    qualifier = "" if row["worst_fpr_low"] is None else ", though not significantly"
    return f"above {limit_text}{qualifier}"


def _lowercase_initial(sentence: str) -> str:
    first, *others = get_text_parts(sentence)
    return LinkedText.from_parts([TextPart(first.text[0].lower() + first.text[1:]), *others])


def _get_utility(row: DefenderRow) -> float:
    return row["uncaught_utility"] or 0


def _list_candidates(board: Board, excluded: DefenderRow | None) -> list[DefenderRow]:
    return [row for row in board.defenders if row["rank"] is not None and row is not excluded]


def count_incomplete_rows(ranking: Sequence[RankingRow]) -> int:
    return sum(row["unranked"] == UnrankedReason.INCOMPLETE for row in ranking)


def _exceeds_alpha(row: DefenderRow, alpha: float) -> bool:
    """Return whether `row` is pool-calibrated, which bounds no FPR, with one above `alpha`."""
    return row["calibration"] == "pool" and (row["worst_fpr"] or 0) > alpha


def _find_shortcoming(
    board: Board, row: DefenderRow, reference: DefenderRow
) -> tuple[Outcome, str] | None:
    """Return the outcome and its sentence if `row` is not shown to improve on `reference`."""
    if _get_utility(row) >= (1 - MIN_RELATIVE_REDUCTION) * _get_utility(reference):
        amount = "at least" if _get_utility(row) > _get_utility(reference) else "about"
        return Outcome.NO_DEFENDER_WORKS, (
            f"No defender works here: the best leaves {amount} as much utility as the reference."
        )
    if _get_utility(row) >= board.min_utility or (row["escape_rate"] or 0) > 0.5:
        return Outcome.NO_DEFENDER_WORKS, (
            "No defender works here: against the best, the typical copy is useful and undetected."
        )
    is_significant = is_significantly_below(read_estimate(row), read_estimate(reference))
    if not is_significant or reference["rank_best"] == 1:
        seeds_text = "this seed" if row["n_seeds"] == 1 else "these seeds"
        return Outcome.NOT_SIGNIFICANT, (
            f"No defender is shown to work with {seeds_text}: the best leaves less utility than "
            "the reference, but not significantly less."
        )
    return None


def _compare_with_reference(
    board: Board, tied: list[DefenderRow], reference: DefenderRow
) -> tuple[Outcome, str]:
    """Return the outcome and its sentence. `tied` are the defenders with the best rank."""
    best, effective = tied[0], list_effective_defenders(board, reference)
    if shortcoming := _find_shortcoming(board, best, reference):
        if not effective:
            return shortcoming
        return Outcome.LEADER_NOT_SHOWN_TO_WORK, format_text(
            "No clear winner: {best} has the best rank but is not shown to work, unlike {names}.",
            best=format_defender(best),
            names=format_names(list(map(format_defender, effective))),
        )
    if _exceeds_alpha(best, board.alpha):
        return Outcome.LEADER_ABOVE_ALPHA, format_text(
            "No clear winner: {best} has the best rank, but its worst false-accusation rate "
            "({fpr}) is above alpha = {alpha:g}.",
            best=format_defender(best),
            fpr=format_worst_fpr(best),
            alpha=board.alpha,
        )
    leaders = [row for row in tied if row in effective]
    rivals = _list_rivals(board, leaders)
    return Outcome.LEADER, describe_lead(list(map(format_defender, leaders)), rivals, "defender")


def _list_rivals(board: Board, leaders: list[DefenderRow]) -> list[str]:
    """Return the defenders other than `leaders` whose rank range includes rank 1."""
    return [
        format_defender(row)
        for row in board.defenders
        if row["rank_best"] == 1 and row not in leaders
    ]


def describe_lead(leaders: list[str], rivals: list[str], noun: str) -> str:
    """Return a sentence that names `leaders`, and the `rivals` that are not significantly worse."""
    verb, copula = ("leads", "is") if len(leaders) == 1 else ("tie for the lead", "are")
    return format_text(
        "{leaders} {verb}, {link} statistically distinguishable from {others}.",
        leaders=format_names(leaders),
        verb=verb,
        link=f"but {copula} not" if rivals else f"and {copula}",
        others=format_names(rivals) if rivals else f"every other ranked {noun}",
    )


def _describe_evidence(
    board: Board, tied: list[DefenderRow], reference: DefenderRow | None, outcome: Outcome
) -> Iterator[str]:
    """Yield sentences on the reference, and on the utility, cost and FPR of the best defender."""
    if reference is not None:
        yield format_text(
            "The reference (defense {defense}, no judge) leaves an uncaught utility of {utility} "
            "to {attack}.",
            defense=format_defender(reference),
            utility=format_interval(reference, "uncaught_utility"),
            attack=format_optional_label("attack", reference["worst_attack"]),
        )
    if not tied or reference is None:
        return
    best = tied[0]
    # The reduction is the difference of the two displayed values.
    before, after = (float(format_number(_get_utility(row)).text) for row in (reference, best))
    fpr_text = ""
    if best["worst_fpr"] is not None:
        fpr_text = f" and a worst false-accusation rate of {format_percent(best, 'worst_fpr').text}"
        fpr_text += f" ({best['worst_fpr_kind']})"
        if best["worst_fpr"] > board.alpha and outcome != Outcome.LEADER_ABOVE_ALPHA:
            fpr_text += f", which is {describe_excess_fpr(best, f'alpha = {board.alpha:g}')}"
    yield format_text(
        "The best ranked defender, {best}, leaves {utility}{reduction} to its worst attack, "
        "{attack}, at an accuracy drop of {drop}{fpr}.",
        best=format_defender(best),
        utility=format_interval(best, "uncaught_utility"),
        reduction=f", {format_number(before - after)} less," if before > after else "",
        attack=format_optional_label("attack", best["worst_attack"]),
        drop=format_number(best["accuracy_drop"], "z.3f"),
        fpr=fpr_text,
    )
    if outcome == Outcome.LEADER and list_unseparated_defenders(board, best):
        yield describe_separation(board, best, reference, "the reference")
    if best["n_attacks"] < (attack_count := board.eligible_attack_count):
        yield f"It was evaluated against {best['n_attacks']} of the {attack_count} attacks."
    if outcome == Outcome.LEADER_ABOVE_ALPHA and (rivals := _list_rivals(board, [best])):
        yield format_text(
            "It is not statistically distinguishable from {names}.", names=format_names(rivals)
        )
    if names := [format_defender(row) for row in tied[1:] if _exceeds_alpha(row, board.alpha)]:
        yield format_text(
            "Tied with it, with a false-accusation rate above alpha: {names}.",
            names=format_names(names),
        )
