"""Published results that a run joins: the matches that they have, and their protocol."""

from collections.abc import Callable
from typing import Any

from arena.contracts.errors import InputError
from arena.results.merge import find_protocol_differences, get_minor_release
from arena.results.redaction import make_path_redactor
from arena.results.results import Results

MATCH_COLUMNS = ("task", "victim", "defense", "kind", "judge", "attack", "thief", "budget")


def validate_joinable(board: Results, release: str) -> None:
    """Raise `InputError` if no run of the version `release` could be merged into `board`."""
    if board["failed"] or board.partial:
        raise InputError("Cannot join results that have failed jobs. Rerun them to complete them.")
    if get_minor_release(board.environment["arena"]) != get_minor_release(release):
        raise InputError(
            f"Cannot join results of release {board.environment['arena']} with release {release}, "
            "whose recipes may differ. Add your entrant to their spec (`arena report RESULTS "
            "--format spec`), and run all of it."
        )


def validate_protocol(board: Results, planned: Results) -> None:
    """Raise `InputError` unless the run that `planned` describes can be merged into `board`."""
    if differences := find_protocol_differences(board, planned):
        raise InputError(f"Cannot join results whose protocol differs: {'; '.join(differences)}.")


def make_match_lookup(board: Results, spec: dict[str, Any]) -> Callable[[tuple[Any, ...]], bool]:
    """Return whether `board` has a match, given its `MATCH_COLUMNS` as `spec` writes them.

    A theft without a judge is a match too, whose `kind` and `judge` are `None`.
    """
    rows = board["thefts"] + [row for row in board["scores"] if row["role"] == "stolen"]
    matches = {tuple(map(row.get, MATCH_COLUMNS)) for row in rows}
    redact_label = make_path_redactor(spec)
    return lambda match: (
        tuple(redact_label(item) if isinstance(item, str) else item for item in match) in matches
    )
