"""Recognize results that were measured in format 1, also after they are saved as format 2."""

from collections.abc import Sequence

from arena.contracts.errors import InputError
from arena.report.elements import BudgetTables
from arena.report.formatting import list_thief_backbones
from arena.results.results import Results
from arena.tables.derived import DetectionRow
from arena.tables.raw import TaskRow


def is_format_1(task: TaskRow) -> bool:
    """Return whether `task` was measured in format 1, which has no `label_budget`."""
    return task["label_budget"] is None


def has_format_1_task(results: Results) -> bool:
    return any(map(is_format_1, results.typed_tables["tasks"]))


def is_averaged_over_thieves(tables: BudgetTables) -> bool:
    """Return whether format 1 scored `tables`, by the mean over thief backbones.

    A merge rescores format 1's measurements by the worst backbone, which the rows then name.
    """
    matches: list[DetectionRow] = [*tables["ownership"], *tables["monitoring"]]
    return (
        all(row["true_labels"] is None for row in tables["thefts"])
        and all(row["worst_thief"] is None for row in tables["defenders"])
        and all(row["thief"] is None for row in matches)
    )


def has_thief_rows(tables: BudgetTables) -> bool:
    """Return whether `tables` has several thief backbones, each of which is scored separately."""
    return len(list_thief_backbones(tables["thefts"])) > 1 and not is_averaged_over_thieves(tables)


def check_same_format(runs: Sequence[Results], names: Sequence[str]) -> None:
    """Raise `InputError` if some of `runs` were measured in format 1 and others were not."""
    names_by_format = {has_format_1_task(run): name for run, name in zip(runs, names, strict=True)}
    if len(names_by_format) > 1:
        old_name, new_name = names_by_format[True], names_by_format[False]
        raise InputError(
            f"Cannot merge {old_name}, measured in results format 1, with {new_name}, measured in "
            "format 2: their verdicts and utilities are defined differently. Run the first again "
            "with this version; `arena report --format spec` prints its spec."
        )
