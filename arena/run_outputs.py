"""Writes a run's results, report and failure log to its output directory."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from arena.contracts.errors import InputError
from arena.io.output_directory import check_output_directory
from arena.report.formats.markdown import render_markdown
from arena.report.results_backup import write_report_files
from arena.results.files import find_results_file, is_compressed
from arena.results.results import Results

REPORT_FILE_NAME = "README.md"
FAILURE_LOG_NAME = "failures.log"
PARTIAL_DIRECTORY_NAME = "partial"


@contextmanager
def open_output_directory(output_directory: Path) -> Iterator[None]:
    """Check that `output_directory` is writable, and log job failures to it inside the context."""
    results_file_name = find_results_file(output_directory).name
    check_output_directory(output_directory, (results_file_name, REPORT_FILE_NAME))
    handler = logging.FileHandler(output_directory / FAILURE_LOG_NAME, encoding="utf-8", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s\n"))
    logger = logging.getLogger("arena.jobs")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        handler.close()


def choose_output_directory(results: Results, output_directory: Path) -> Path:
    """Return the directory in which to save `results`.

    This is `output_directory`, or its subdirectory `partial` if `results` has failed jobs and
    would overwrite more complete results.
    """
    if not results["failed"]:
        return output_directory
    try:
        saved_results = Results.load(output_directory)
    except InputError:
        return output_directory
    if not saved_results["failed"] or (results.partial and not saved_results.partial):
        return output_directory / PARTIAL_DIRECTORY_NAME
    return output_directory


def save_results(results: Results, output_directory: Path) -> None:
    """Write the results file and the Markdown report to the directory chosen for `results`.

    The results file is compressed if the one that it replaces is.
    """
    directory = choose_output_directory(results, output_directory)
    name, content = results.to_file(compress=is_compressed(find_results_file(directory)))
    write_report_files(directory, {name: content, REPORT_FILE_NAME: render_markdown(results)})
