"""Build the index page of a directory of tournaments, and render it as Markdown."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from arena.report.collection import PublishedTournament
from arena.report.elements import Board, Cell, NumericCell, ReportTable
from arena.report.findings import Finding, list_findings
from arena.report.formats.markdown import (
    escape_markdown,
    escape_paragraph,
    format_code_block,
    format_link,
    format_pipe_table,
)
from arena.report.formatting import (
    MISSING_TEXT,
    format_defender,
    format_interval,
    format_names,
    format_number,
    format_percent,
)
from arena.report.headline import build_headline
from arena.report.method_links import format_text, join_text, link_label
from arena.report.provenance import describe_scale, get_purpose
from arena.report.ranking_tables import build_attack_table, build_defender_table

TITLE = "Extraction Arena"
INTRODUCTION = (
    "A thief can copy a machine-learning model by querying it and training on the answers. "
    "Extraction Arena runs such attacks against defenders, and ranks both. A defense changes the "
    "model or its answers, a verifier tests whether a suspect model is a copy, and a monitor tests "
    "a client's queries. A defender is one of these, or a defense with a verifier or a monitor."
)
FINDINGS_NOTE = (
    "Each finding holds for the task, victim, query budget and attacks of its board. A copy's "
    "uncaught utility is 0 if it is detected or useless, and 1 if it is undetected and as accurate "
    "as the victim. Brackets give 95% intervals. A point is a hundredth of the task's metric."
)
STUDIES_NOTE = "A study measures how a method behaves. It recommends no defender."
OVERVIEW_TITLE = "Summary table and unranked entrants"
INSTALL_NOTE = "In a clone of Extraction Arena, with Python 3.11 or later, on Linux or macOS:"
INSTALL_COMMAND = 'python3 -m venv .venv\n. .venv/bin/activate\npip install ".[pretrained]"'
OUTPUT_DIRECTORY = PurePosixPath("arena-results")


@dataclass(frozen=True)
class IndexEntry:
    """What the index page shows of one tournament. A study has no findings and no overview."""

    tournament: PublishedTournament
    purpose: str
    notes: str
    findings: list[Finding]
    overview: ReportTable
    """A row for each board."""
    unranked_notes: list[str]

    @property
    def output_directory(self) -> PurePosixPath:
        """The directory that the commands which reproduce the tournament write to."""
        return OUTPUT_DIRECTORY / self.tournament.path

    @property
    def duration(self) -> str:
        """The total time of the tournament's jobs."""
        minutes = format_number(self.tournament.results.jobs["job_seconds"] / 60, ",.1f")
        return f"its jobs took {minutes} minutes in total"


def build_index_entry(tournament: PublishedTournament) -> IndexEntry:
    """Summarize each board of `tournament`, with the task's notes if all tasks have the same."""
    results = tournament.results
    sections = [] if tournament.is_study else tournament.sections
    boards = [
        (join_text(", ", [section.title, "strict"]) if board.is_strict else section.title, board)
        for section in sections
        for board in section.boards
    ]
    task_notes = dict.fromkeys(row["notes"] for row in results["tasks"] if row["notes"])
    notes = " ".join([describe_scale(results), *(task_notes if len(task_notes) == 1 else ())])
    headers = ["board", "outcome", "best defender", "uncaught utility ↓", "reference", "worst FPR"]
    headers += ["FPR kind", "calibration", "attacks", "best attack"]
    rows = [[title, *_format_board_cells(board)] for title, board in boards]
    unranked_notes: list[str] = [
        format_text(
            "Not ranked on {title} ({reason}): {labels}.",
            title=title,
            reason=reason,
            labels=join_text("; ", labels),
        )
        for title, board in boards
        for table in (build_defender_table(board), build_attack_table(board))
        for reason, labels in table.unranked_labels.items()
    ]
    findings = list_findings(results, sections) if sections else []
    overview = ReportTable(f"Overview of {tournament.title}", headers, rows)
    return IndexEntry(tournament, get_purpose(results), notes, findings, overview, unranked_notes)


def _format_board_cells(board: Board) -> list[Cell]:
    """Return the cells of an overview row that follow the title of `board`."""
    headline = build_headline(board)
    best, reference, missing_number = headline.best, headline.reference, format_number(None)
    reference_cell = format_number(reference["uncaught_utility"] if reference else None)
    defender_cells: list[Cell] = [MISSING_TEXT, missing_number, reference_cell, missing_number]
    defender_cells += [MISSING_TEXT, MISSING_TEXT, missing_number]
    if best is not None:
        defender_cells = [
            format_defender(best),
            format_interval(best, "uncaught_utility"),
            reference_cell,
            format_percent(best, "worst_fpr"),
            best["worst_fpr_kind"] or MISSING_TEXT,
            best["calibration"] or MISSING_TEXT,
            NumericCell(f"{best['n_attacks']} of {board.eligible_attack_count}", best["n_attacks"]),
        ]
    attacks = [link_label("attack", row["attack"]) for row in board.attacks if row["rank"] == 1]
    return [headline.summary, *defender_cells, format_names(attacks) if attacks else MISSING_TEXT]


def format_command(*arguments: str | PurePosixPath) -> str:
    """Return the shell command `arena ARGUMENTS`, in which no path reads as an option."""
    words = (
        f"./{item}" if isinstance(item, PurePosixPath) and str(item).startswith("-") else str(item)
        for item in arguments
    )
    return shlex.join(["arena", *words])


def render_markdown_index(tournaments: Sequence[PublishedTournament], directory_name: str) -> str:
    """Return the index of `tournaments`, which are in a directory named `directory_name`."""
    entries = list(map(build_index_entry, tournaments))
    blocks = [f"# {TITLE}", INTRODUCTION]
    for heading, note, is_study in (
        ("What to deploy", FINDINGS_NOTE, False),
        ("Studies", STUDIES_NOTE, True),
    ):
        if selected := [entry for entry in entries if entry.tournament.is_study == is_study]:
            blocks += [f"## {heading}", note]
            blocks += (block for entry in selected for block in _render_entry(entry))
    blocks += ["## Install and reproduce", INSTALL_NOTE, format_code_block(INSTALL_COMMAND, "sh")]
    blocks.append(
        f"Then, in the directory that contains {escape_markdown(directory_name)}, write a "
        "tournament's spec and run it."
    )
    for entry in entries:
        source, output = directory_name / entry.tournament.path, entry.output_directory
        commands = [
            format_command("report", source, "--format", "spec", "--out", output),
            format_command("run", output / "spec.toml", "--out", output),
        ]
        blocks.append(f"{escape_paragraph(entry.tournament.title)} ({entry.duration}):")
        blocks.append(format_code_block("\n".join(commands), "sh"))
    blocks.append("Generated from the results files by `arena report DIR --out DIR`.")
    return "\n\n".join(blocks) + "\n"


def _render_entry(entry: IndexEntry) -> list[str]:
    """Return the Markdown blocks of `entry`."""
    tournament = entry.tournament
    blocks = [f"### {format_link(tournament.title, tournament.format_url('README.md'))}"]
    if entry.purpose:
        blocks.append(escape_paragraph(entry.purpose))
    blocks += (
        f"- {escape_paragraph(finding.title)}: {format_finding_markdown(finding)}"
        for finding in entry.findings
    )
    blocks.append(escape_markdown(entry.notes))
    if entry.overview.rows:
        escaped_rows = (list(map(escape_markdown, row)) for row in entry.overview.rows)
        blocks.append(f"<details><summary>{OVERVIEW_TITLE}</summary>")
        blocks.append(format_pipe_table(entry.overview, escaped_rows))
        blocks += [*map(escape_markdown, entry.unranked_notes), "</details>"]
    return blocks


def format_finding_markdown(finding: Finding) -> str:
    """Return the sentences of `finding` as one line of Markdown, with the verdict in bold."""
    details = escape_markdown(" ".join(finding.details))
    return f"**{escape_markdown(finding.verdict)}** {details}".rstrip()
