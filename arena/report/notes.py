"""Build the notes on a section's victim, rankings and calibration."""

from arena.report.elements import Board, BudgetTables
from arena.report.format_1 import is_averaged_over_thieves, is_format_1
from arena.report.formatting import (
    format_count,
    format_labels,
    format_names,
    format_number,
    list_thief_backbones,
)
from arena.report.method_links import format_text, link_label
from arena.scoring.intervals import TAIL_PROBABILITY
from arena.tables.raw import DeploymentRow, InnocentRow, SkippedRow, SkipReason, TaskRow
from arena.tables.rows import average_column

CONTROL_KINDS = {"controls": "control deployments", "keys": "other keys on the victim's model"}


def build_victim_notes(
    task: TaskRow, deployments: list[DeploymentRow], innocents: list[InnocentRow], alpha: float
) -> list[str]:
    """Return a summary of the victim's and strangers' accuracy, then warnings and task notes."""
    accuracy_by_seed = {
        row["seed"]: row["accuracy"] + row["accuracy_drop"] for row in deployments[::-1]
    }
    victim_accuracy = sum(accuracy_by_seed.values()) / len(accuracy_by_seed)
    strangers = [
        row
        for row in innocents
        if row["role"] in ("calibration", "held-out") and not row.get("run")
    ]
    stranger_accuracy = average_column(strangers, "accuracy")
    seeds_text = format_count(len(accuracy_by_seed), "seed")
    text = f"Victim {task['metric']} {format_number(victim_accuracy, 'z.3f')} over {seeds_text}"
    if stranger_accuracy is not None:
        strangers_text = format_count(len(strangers), "stranger")
        text += f"; {strangers_text} {format_number(stranger_accuracy, 'z.3f')}"
    text += f"; chance {format_number(task['chance'], 'z.3f')}"
    notes = [f"{text}. Accused at p ≤ {alpha:g}; 95% intervals."]
    # On imbalanced data, the whole range from chance to the victim may be less than 0.05.
    max_stranger_gap = min(0.05, (victim_accuracy - task["chance"]) / 4)
    if not _is_above_chance(victim_accuracy, task):
        notes.append(
            "This victim is not significantly better than chance, so utilities are unreliable."
        )
    elif stranger_accuracy is not None and victim_accuracy - stranger_accuracy > max_stranger_gap:
        notes.append(
            "The strangers are less accurate than the victim, which inflates every metric that "
            "compares a copy with them."
        )
    if fine_tuning_defenses := sorted({row["defense"] for row in deployments if row["fine_tuned"]}):
        notes.append(
            format_text(
                "These defenses fine-tune a copy of the supplied victim: {names}.",
                names=format_labels("defense", fine_tuning_defenses),
            )
        )
    if task["notes"]:
        notes.append(task["notes"])
    return notes


def _is_above_chance(metric_value: float, task: TaskRow) -> bool:
    """Return whether `metric_value` on the test data is significantly above `task["chance"]`."""
    from scipy.special import bdtrc

    row_count, chance = task["n_test"], task["chance"]
    if task["metric"] != "accuracy":
        # 1 / √n bounds the standard error of a correlation, and of any mean of values in [−1, 1].
        return bool(metric_value - chance > 1.96 / row_count**0.5)
    correct_count = round(metric_value * row_count)
    return bool(bdtrc(correct_count - 1, row_count, chance) <= TAIL_PROBABILITY)


def build_exclusion_notes(skipped: list[SkippedRow]) -> list[str]:
    """Return one note if the spec's `[only]` table excluded any pairing, else none."""
    restricted_attacks = {
        row["attack"]
        for row in skipped
        if row["attack"] and row["reason_code"] == SkipReason.EXCLUDED_BY_ONLY
    }
    if not restricted_attacks:
        return []
    return [
        format_text(
            "The spec runs {names} against some defenses only. "
            "This favors the other defenses, whose worst case is taken over fewer attacks.",
            names=format_labels("attack", sorted(restricted_attacks)),
        )
    ]


def build_budget_notes(
    tables: BudgetTables, task: TaskRow, innocents: list[InnocentRow]
) -> list[str]:
    """Return notes on how the rankings in `tables` treat thief backbones and format 1's data."""
    notes: list[str] = []
    if len(backbones := list_thief_backbones(tables["thefts"])) > 1:
        statistic = "mean over" if is_averaged_over_thieves(tables) else "worst case over"
        notes.append(
            format_text(
                "Rankings take the {statistic} the thieves' backbones: {names}.",
                statistic=statistic,
                names=format_labels("backbone", backbones),
            )
        )
    had_strict_board = is_format_1(task) and any(
        row["role"] == "calibration-twin" for row in innocents
    )
    if had_strict_board and all(row["board"] != "strict" for row in tables["defenders"]):
        notes.append("Strict rankings are not recomputed in a merge; the source files have them.")
    return notes


def list_pool_calibrated_verifiers(board: Board) -> list[str]:
    """Return the distinct verifiers of `board` whose `calibration` is `pool` for any defense."""
    rows = (row for row in board.defenders if row["kind"] == "verifier")
    return sorted({row["judge"] or "" for row in rows if row["calibration"] == "pool"})


def describe_calibration(board: Board) -> list[str]:
    """Return the sentences that say how the verdicts of `board` are calibrated."""
    verifiers = list_pool_calibrated_verifiers(board)
    meaning = (
        "a verdict compares the suspect with a pool of innocent models, so it shows that the "
        "suspect is unusual, not that it was copied from this victim"
    )
    if not board.is_format_1:
        if verifiers:
            names = format_names([link_label("verifier", label) for label in verifiers])
            return [
                format_text("Pool-calibrated ({names}): {meaning}.", names=names, meaning=meaning)
            ]
        used = {row["calibration"] for row in board.defenders}
        controls = " or ".join(text for name, text in CONTROL_KINDS.items() if name in used)
        return [f"Verifiers are calibrated on {controls}."] if controls else []
    if not verifiers:
        meaning = (
            "a verdict compares the suspect with a pool of one kind of innocent, so other kinds "
            "may be accused more often"
        )
    sentences = [f"Pool-calibrated (results format 1): {meaning}."]
    if board.is_strict:
        sentences.append("On this strict board, a suspect must also outscore a pool of twins.")
    return sentences
