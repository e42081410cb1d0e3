"""`render`: convert results to the files of one output format."""

from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from arena.contracts.errors import InputError, make_unknown_name_error
from arena.io.output_directory import FileContents
from arena.report.collection import PublishedTournament, load_tournaments
from arena.report.format_1 import check_same_format
from arena.report.formats.bibtex import render_bibliography
from arena.report.formats.csv_writer import render_csv_files
from arena.report.formats.latex import render_latex
from arena.report.formats.markdown import render_markdown
from arena.report.index_page import render_markdown_index
from arena.report.provenance import render_spec_toml
from arena.report.results_backup import BIBLIOGRAPHY_FILE_NAME, write_report_files
from arena.report.site.pages import render_tournament_site
from arena.report.site.shared_pages import render_html_index, render_method_pages
from arena.results.merge import merge_results
from arena.results.results import Results


def _render_single_site(results: Results) -> FileContents:
    tournament = PublishedTournament(results)
    return {**render_tournament_site(tournament), **render_method_pages([tournament])}


RENDERERS: dict[str, Callable[[Results], FileContents]] = {
    "md": lambda results: {"README.md": render_markdown(results)},
    "csv": render_csv_files,
    "latex": lambda results: {**render_latex(results), **RENDERERS["bib"](results)},
    "bib": lambda results: {BIBLIOGRAPHY_FILE_NAME: render_bibliography(results)},
    "html": _render_single_site,
    "json": lambda results: dict([results.to_file(compress=False)]),
    "xz": lambda results: dict([results.to_file(compress=True)]),
    "spec": lambda results: {"spec.toml": render_spec_toml(results)},
}
"""The renderer of each format. The first file that it returns is the format's main file."""
ResultsSource = Results | str | Path


def render(
    results: ResultsSource | Sequence[ResultsSource],
    format: str = "md",
    out: str | Path | None = None,
) -> FileContents:
    """Render `results` in `format` and return each file's content by relative path.

    The files are also written to the directory `out`, if given. Several results are merged. For a
    directory of tournament directories, each tournament is rendered, and so is each under its
    `studies`; `md` and `html` add an index.
    A different results file that `out` holds is first copied to a directory in `out/previous`.
    """
    if format not in RENDERERS:
        raise make_unknown_name_error("format", format, RENDERERS)
    sources = _list_sources(results)
    source, *other_sources = sources
    root = None if other_sources or isinstance(source, Results) else Path(source)
    if root is not None and (tournaments := load_tournaments(root)):
        files_by_directory = _render_tournaments(tournaments, format, root.resolve().name)
    else:
        files_by_directory = {"": RENDERERS[format](load_results(sources))}
    if out is not None:
        for directory, files in files_by_directory.items():
            write_report_files(Path(out, directory), files)
    return {
        PurePosixPath(directory, file_name).as_posix(): content
        for directory, files in files_by_directory.items()
        for file_name, content in files.items()
    }


def _list_sources(results: ResultsSource | Sequence[ResultsSource]) -> list[ResultsSource]:
    sources = [results] if isinstance(results, ResultsSource) else list(results)
    if not sources:
        raise InputError(f"results must contain at least one results file, got {results=}.")
    return sources


def load_results(results: ResultsSource | Sequence[ResultsSource]) -> Results:
    """Load the paths in `results` and merge all results, in order."""
    sources = _list_sources(results)
    runs = [source if isinstance(source, Results) else Results.load(source) for source in sources]
    run_names = [
        f"run {run_number}" if isinstance(source, Results) else str(source)
        for run_number, source in enumerate(sources, 1)
    ]
    check_same_format(runs, run_names)
    return merge_results(runs, run_names)


def _render_tournaments(
    tournaments: list[PublishedTournament], format: str, directory_name: str
) -> dict[str, FileContents]:
    """Return the files by subdirectory. The index page, if any, is first, under the key ""."""
    files_by_directory: dict[str, FileContents] = {}
    if format == "md":
        files_by_directory[""] = {"README.md": render_markdown_index(tournaments, directory_name)}
    elif format == "html":
        index_html = render_html_index(tournaments)
        files_by_directory[""] = {"index.html": index_html, **render_method_pages(tournaments)}
    for tournament in tournaments:
        files: FileContents
        if format == "html":
            files = render_tournament_site(tournament)
        elif format == "md":
            files = {"README.md": render_markdown(tournament.results, tournament.sections)}
        else:
            files = RENDERERS[format](tournament.results)
        files_by_directory[str(tournament.path)] = files
    return files_by_directory
