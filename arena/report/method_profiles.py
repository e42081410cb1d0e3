"""Collect what each method's page shows: its description, and its results in every tournament."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote

from arena.report.collection import PublishedTournament
from arena.report.elements import Board
from arena.report.findings import Finding, list_findings
from arena.report.format_1 import has_format_1_task, has_thief_rows
from arena.report.formatting import format_count, format_number
from arena.report.method_links import MethodKey, format_text, link_label
from arena.report.standings import Standing, group_standings, list_mentioned_methods
from arena.tables.raw import MethodRow, Reference
from arena.tables.rows import average_column, group_rows

KIND_ORDER = ("defense", "verifier", "monitor", "attack", "evasion", "task", "backbone")


@dataclass
class BoardRecord:
    """A method's results on one board."""

    finding: Finding
    standings: list[Standing] = field(default_factory=list)
    """Those of the entrants that name the method. A task or a backbone has none."""
    notes: list[str] = field(default_factory=list)
    """The roles of a backbone."""


@dataclass(frozen=True)
class TournamentRecord:
    """A method's results in one tournament."""

    tournament: PublishedTournament
    method: MethodRow
    """The method as this tournament describes it."""
    revisions: list[str]
    boards: list[BoardRecord]


@dataclass(frozen=True)
class MethodProfile:
    """A method, and its record in each tournament that lists it."""

    key: MethodKey
    records: list[TournamentRecord]

    @property
    def method(self) -> MethodRow:
        """The description in the first tournament that was not measured in format 1, if any."""
        return min(self.records, key=lambda item: has_format_1_task(item.tournament.results)).method

    def list_paper_urls(self) -> list[tuple[str, str]]:
        """Return the title and the URL of each cited paper that has a web address."""
        references = self.method.get("references") or []
        return [(item["title"], url) for item in references if (url := _format_paper_url(item))]


def _format_paper_url(reference: Reference) -> str:
    if reference["arxiv"]:
        return f"https://arxiv.org/abs/{quote(reference['arxiv'])}"
    if reference["doi"]:
        return f"https://doi.org/{quote(reference['doi'])}"
    return reference["url"] if reference["url"].startswith(("https://", "http://")) else ""


def list_methods(tournaments: Sequence[PublishedTournament]) -> list[MethodKey]:
    """Return the distinct methods of `tournaments`, by kind and then by name."""
    keys = {
        MethodKey(row["kind"], row["name"])
        for tournament in tournaments
        for row in tournament.results["methods"]
    }
    kind_indices = {kind: index for index, kind in enumerate(KIND_ORDER)}
    return sorted(keys, key=lambda key: (kind_indices.get(key.kind, len(KIND_ORDER)), key))


def build_method_profiles(tournaments: Sequence[PublishedTournament]) -> list[MethodProfile]:
    """Return a profile for each method that has a row in the `methods` table of a tournament."""
    profiles = {key: MethodProfile(key, []) for key in list_methods(tournaments)}
    for tournament in tournaments:
        boards: defaultdict[MethodKey, list[BoardRecord]] = defaultdict(list)
        for finding in list_findings(tournament.results, tournament.sections):
            board = tournament.sections[finding.section_number - 1].boards[0]
            for key, record in _build_board_records(board, finding).items():
                boards[key].append(record)
        methods = group_rows(tournament.results.typed_tables["methods"], "kind", "name")
        for key, rows in methods.items():
            revisions = [revision for row in rows if (revision := row.get("revision"))]
            records = profiles[key].records
            records.append(TournamentRecord(tournament, rows[0], revisions, boards[key]))
    return list(profiles.values())


def _build_board_records(board: Board, finding: Finding) -> dict[MethodKey, BoardRecord]:
    records: defaultdict[MethodKey, BoardRecord] = defaultdict(lambda: BoardRecord(finding))
    for key, standings in group_standings(board).items():
        records[key].standings = standings
    task, victim = board.defenders[0]["task"], board.defenders[0]["victim"]
    for key in list_mentioned_methods(link_label("task", task)):
        records[key] = BoardRecord(finding)
    for label, note in [(victim, "It is the victim."), *_describe_thieves(board)]:
        for key in list_mentioned_methods(link_label("backbone", label)):
            records[key].notes.append(note)
    return records


def _describe_thieves(board: Board) -> Iterator[tuple[str, str]]:
    """Yield the label of each thief backbone of `board`, with a sentence on its results."""
    ranked = [row for row in board.defenders if row["rank"] is not None]
    is_compared = has_thief_rows(board.tables)
    for thief, thefts in group_rows(board.tables["thefts"], "thief").items():
        if thief is None:
            continue
        comparison = ""
        if is_compared:
            worst_count = sum(row["worst_thief"] == thief for row in ranked)
            defenders = format_count(len(ranked), "ranked defender")
            comparison = f", and is the worst thief for {worst_count} of {defenders}"
        note = format_text(
            "As a thief, {label} has a mean utility of {utility} over {thefts}{comparison}.",
            label=link_label("backbone", thief),
            utility=format_number(average_column(thefts, "utility")),
            thefts=format_count(len(thefts), "theft"),
            comparison=comparison,
        )
        yield thief, note
