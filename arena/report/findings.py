"""State in plain words which defender a board supports deploying, if any."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from arena.report.elements import Board, Section
from arena.report.formatting import (
    FPR_FORMAT,
    format_count,
    format_interval,
    format_names,
    format_number,
    format_percent,
)
from arena.report.headline import (
    UNDEFENDED_LABEL,
    Headline,
    Outcome,
    build_headline,
    describe_excess_fpr,
    describe_separation,
    list_effective_defenders,
    list_unseparated_defenders,
)
from arena.report.method_links import format_text, join_text, link_label
from arena.report.sections import build_sections
from arena.results.results import Results
from arena.tables.derived import DefenderRow

VERDICTS = {
    Outcome.NO_DEFENDER_WORKS: "Nothing works.",
    Outcome.NOT_SIGNIFICANT: "Nothing is shown to work.",
    Outcome.LEADER_NOT_SHOWN_TO_WORK: "No clear winner.",
    Outcome.LEADER_ABOVE_ALPHA: "No clear winner.",
}
INNOCENT_DESCRIPTIONS = {
    "stranger": "independently trained models",
    "twin": "retrainings of the victim",
    "decoy": "copies of unrelated models",
    "other copy": "copies of another deployment",
}
"""Plain words for each `worst_fpr_kind` of a verifier."""
POOL_CAVEATS = {
    "verifier": "An accusation shows only that a model is unusual, not that it is a copy.",
    "monitor": "The rate may be higher for real clients, if they differ from the simulated ones.",
}
"""What pool calibration implies, for each kind of judge."""


@dataclass(frozen=True)
class Finding:
    """What one board shows. Its strings are plain text, with their methods marked."""

    title: str
    """The board's task, victim and budget."""
    section_number: int
    """The position of the board's section in its report, from 1."""
    headline: Headline
    """The outcome and the rows that the sentences are derived from."""
    verdict: str
    """One sentence. It recommends a defender only if the outcome is `Outcome.LEADER`."""
    details: list[str]
    """The best defender's effect, significance, cost and false-accusation rate, then caveats."""
    is_provisional: bool
    """Whether some jobs failed or were not run, which `details` then says first."""


def list_findings(results: Results, sections: Sequence[Section] | None = None) -> list[Finding]:
    """Return a finding for each task, victim and budget of `results`.

    `sections` is `build_sections(results)`, for a caller that already has it.
    """
    metrics = {row["task"]: row["metric"] for row in results.typed_tables["tasks"]}
    is_provisional = bool(results["failed"] or results.partial)
    findings = []
    for number, section in enumerate(sections or build_sections(results), 1):
        for board in section.boards[:1]:  # A later board is the strict variant of format 1.
            headline = build_headline(board)
            metric = metrics[board.defenders[0]["task"]]
            verdict, *details = _describe_board(board, headline, metric)
            if is_provisional:
                details.insert(0, "This is provisional: some jobs failed or were not run.")
            findings.append(
                Finding(section.title, number, headline, verdict, details, is_provisional)
            )
    return findings


def _describe_board(board: Board, headline: Headline, metric: str) -> Iterator[str]:
    """Yield the verdict, then the sentences that support it."""
    best, reference, outcome = headline.best, headline.reference, headline.outcome
    if outcome == Outcome.NO_USEFUL_COPY:
        yield f"No attack makes a useful copy (utility ≥ {board.min_utility:g})."
        return
    if best is None or reference is None:
        yield "The board has too few ranked defenders for a comparison."
        return
    rivals = list_unseparated_defenders(board, best)
    if outcome == Outcome.LEADER:
        qualifier = f", though {format_count(len(rivals), 'other defender')} may be as good"
        yield format_text(
            "Deploy {name}{rest}.", name=_describe_defender(best), rest=qualifier if rivals else ""
        )
    else:
        yield VERDICTS[outcome]
        yield format_text("The best ranked defender is {name}.", name=_describe_defender(best))
    yield from _describe_best_attack(best, reference)
    if outcome == Outcome.LEADER:
        yield describe_separation(board, best, reference, _describe_defender(reference))
        if rivals:
            yield format_text("Statistically tied with it: {names}.", names=_join_names(rivals))
    elif outcome == Outcome.NOT_SIGNIFICANT:
        yield f"With {format_count(best['n_seeds'], 'seed')}, its benefit is not significant."
    elif outcome == Outcome.LEADER_NOT_SHOWN_TO_WORK:
        names = _join_names(list_effective_defenders(board, reference))
        yield format_text("It is not shown to work, unlike {names}.", names=names)
    yield _describe_cost(best, metric)
    yield _describe_false_accusations(best, board.alpha)
    if best["kind"] is not None and best["calibration"] == "pool":
        yield POOL_CAVEATS[best["kind"]]
    if best["n_attacks"] < (attack_count := board.eligible_attack_count):
        yield f"It was evaluated against only {best['n_attacks']} of the {attack_count} attacks."
    if excluded_count := len(board.attacks) - attack_count:
        yield f"This excludes {format_count(excluded_count, 'attack')} with too many true labels."


def _describe_defender(row: DefenderRow) -> str:
    is_undefended = row["defense"] == UNDEFENDED_LABEL
    defense = format_text("the defense {name}", name=link_label("defense", row["defense"]))
    if (kind := row["kind"]) is None or row["judge"] is None:
        return "the undefended model" if is_undefended else join_text(" ", [defense, "alone"])
    judge = format_text("the {kind} {name}", kind=kind, name=link_label(kind, row["judge"]))
    if is_undefended:
        return judge
    return join_text(
        " with ", [defense, f"its {kind}" if row["judge"] == row["defense"] else judge]
    )


def _join_names(rows: Sequence[DefenderRow]) -> str:
    return format_names(list(map(_describe_defender, rows)))


def _describe_cost(row: DefenderRow, metric: str) -> str:
    """Return a sentence on the drop in `metric`, in points: hundredths of the metric."""
    name = metric if metric == "accuracy" else f"{metric.replace('_', ' ')} score"
    if (drop := row["accuracy_drop"] or 0) <= 0:
        return f"It does not reduce the model's {name}."
    points = format_number(100 * drop, "z.1f").text
    return f"It reduces the model's {name} by {points if float(points) else 'under 0.1'} points."


def _describe_false_accusations(row: DefenderRow, alpha: float) -> str:
    rate, kind = row["worst_fpr"], row["worst_fpr_kind"] or ""
    if row["judge"] is None:
        return "It makes no accusations."
    if rate is None:
        return "Its false-accusation rate was not measured."
    text = f"Its worst false-accusation rate is {format_number(rate, FPR_FORMAT)}"
    if rate:
        text += f", on {INNOCENT_DESCRIPTIONS.get(kind, f'benign {kind}s')}"
    if rate > alpha:
        text += f" ({describe_excess_fpr(row, f'the target of {100 * alpha:g}%')})"
    return f"{text}."


def _describe_best_attack(best: DefenderRow, reference: DefenderRow) -> Iterator[str]:
    utility = format_text(
        "{value}, versus {reference_value} for {reference}",
        value=format_interval(best, "uncaught_utility"),
        reference_value=format_number(reference["uncaught_utility"]),
        reference=_describe_defender(reference),
    )
    if not best["uncaught_utility"] or best["worst_attack"] is None:
        yield format_text(
            "Every attack on it has an uncaught utility of {utility}.", utility=utility
        )
        return
    yield format_text(
        "The best attack on it, {attack}, has an uncaught utility of {utility}.",
        attack=link_label("attack", best["worst_attack"]),
        utility=utility,
    )
    if best["escape_rate"]:
        rate = format_percent(best, "escape_rate").text
        yield f"Up to {rate} of an attack's copies are useful and undetected."
