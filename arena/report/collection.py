"""Load a directory of tournaments, whose subdirectory `studies` may hold further ones."""

import functools
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from arena.report.elements import Section
from arena.report.provenance import format_task_names
from arena.report.sections import build_sections
from arena.results.files import list_results_files
from arena.results.results import Results

STUDIES_DIRECTORY_NAME = "studies"


@dataclass(frozen=True)
class PublishedTournament:
    """A tournament and its location in a report."""

    results: Results
    path: PurePosixPath = field(default_factory=PurePosixPath)
    """Its directory, relative to the report's root. It is the root if there is no other."""

    @property
    def is_study(self) -> bool:
        """Whether it measures a method, and so recommends no defender."""
        return self.path.parent.name == STUDIES_DIRECTORY_NAME

    @property
    def title(self) -> str:
        return self.results.spec.get("title") or self.path.name or format_task_names(self.results)

    @functools.cached_property
    def sections(self) -> list[Section]:
        return build_sections(self.results)

    def format_url(self, file_name: str) -> str:
        """Return the URL of the tournament's file `file_name`, relative to the report's root."""
        return quote(str(self.path / file_name))


def load_tournaments(directory: Path) -> list[PublishedTournament]:
    """Return the tournaments in the subdirectories of `directory`, by name, with studies last.

    The list is empty if `directory` is itself a tournament, or is no directory.
    """
    paths = _list_tournament_directories(directory)
    if not list_results_files(directory):
        paths += _list_tournament_directories(directory / STUDIES_DIRECTORY_NAME)
    return [
        PublishedTournament(Results.load(path), PurePosixPath(path.relative_to(directory)))
        for path in paths
    ]


def _list_tournament_directories(directory: Path) -> list[Path]:
    # A tournament's own subdirectories, such as `partial`, are not tournaments of the report.
    if list_results_files(directory):
        return []
    return sorted(filter(list_results_files, directory.glob("*")))
