"""Format numbers, names and text for every output format.

Any string may be user input. The results are plain text, which each format must escape.
"""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from arena.report.elements import NumericCell
from arena.report.method_links import LinkedText, format_text, join_text, link_label
from arena.report.rounding import format_rounded
from arena.tables.derived import DefenderRow, MonitoringRow, OwnershipRow
from arena.tables.raw import TheftRow

MISSING_TEXT = "–"
KINDS_BY_COLUMN = {kind: kind for kind in ("task", "defense", "attack", "verifier", "monitor")}
KINDS_BY_COLUMN |= {"victim": "backbone", "thief": "backbone"}
FPR_FORMAT = "z.1%"
"""A false-accusation rate has one decimal, because it is compared with `alpha`."""


def format_number(value: float | None, format_spec: str = "z.2f") -> NumericCell:
    """Return a cell for `value`, with `MISSING_TEXT` if it is None."""
    return NumericCell(MISSING_TEXT if value is None else format_rounded(value, format_spec), value)


def format_interval(row: Mapping[str, Any], column: str, format_spec: str = "z.2f") -> NumericCell:
    """Return a cell for `row[column]`, with its 95% interval if neither bound is null."""
    value, low, high = row[column], row[f"{column}_low"], row[f"{column}_high"]
    if value is None or low is None or high is None:
        return format_number(value, format_spec)
    text, low_text, high_text = (format_rounded(x, format_spec) for x in (value, low, high))
    interval_text = f"[{low_text}, {high_text}]".replace("%", "")
    return NumericCell(text, value, interval_text, (low, value, high), (low, high))


def format_percent(row: Mapping[str, Any], column: str) -> NumericCell:
    """Return a cell for `row[column]` and its 95% interval, as percentages."""
    return format_interval(row, column, FPR_FORMAT if column.endswith("fpr") else ".0%")


def format_fraction(count: int, total: int, sort_key: float) -> NumericCell:
    """Return a cell that reads "`count` of `total`"."""
    return NumericCell(f"{count} of {total}", sort_key, is_composite=True)


def format_optional_label(kind: str, label: str | None) -> str:
    """Return `label` with its methods of `kind` marked, or `MISSING_TEXT` if it is None."""
    return link_label(kind, label) if label else MISSING_TEXT


def format_key_cell(column: str, value: str | None) -> str:
    """Return `value` of a table's key `column`, with its methods marked if it is a label."""
    if column not in KINDS_BY_COLUMN:
        return value or MISSING_TEXT
    return format_optional_label(KINDS_BY_COLUMN[column], value)


def format_defender(row: DefenderRow | OwnershipRow | MonitoringRow) -> LinkedText:
    """Return `defense / judge` for `row`, or only the defense if it has no judge."""
    columns: Mapping[str, Any] = row
    labels = [link_label("defense", row["defense"])]
    for kind in ("verifier", "monitor"):
        if judge := columns["judge"] if columns.get("kind") == kind else columns.get(kind):
            labels.append(link_label(kind, judge))
    return join_text(" / ", labels)


def format_worst_fpr(row: DefenderRow) -> str:
    """Return the `worst_fpr` of `row` with its kind, or `MISSING_TEXT` if it has none."""
    if (rate := row["worst_fpr"]) is None:
        return MISSING_TEXT
    return f"{format_rounded(rate, FPR_FORMAT)}, {row['worst_fpr_kind']}"


def list_thief_backbones(thefts: Iterable[TheftRow]) -> list[str]:
    """Return the sorted, distinct, non-null values of the `thief` column of `thefts`."""
    return sorted({row["thief"] for row in thefts if row["thief"] is not None})


def format_title(title: str, is_strict: bool) -> str:
    """Return `title`, with the strict board's suffix if `is_strict`."""
    return f"{title}, strict" if is_strict else title


def format_section_title(task: str, victim: str, budgets: Sequence[int] = ()) -> LinkedText:
    """Return the names of `task` and `victim`, and the budget if `budgets` has any."""
    title = join_text(" · victim ", [link_label("task", task), link_label("backbone", victim)])
    if not budgets:
        return title
    budget_text = f"{budgets[0]:,} queries" if len(budgets) == 1 else "all budgets"
    return join_text(" · ", [title, budget_text])


def format_names(names: Sequence[str]) -> str:
    """Join `names` with commas and "and". More than three are truncated to two and a count."""
    *leading, last = [*names[:2], f"{len(names) - 2} others"] if len(names) > 3 else names
    if not leading:
        return last
    return format_text("{leading} and {last}", leading=join_text(", ", leading), last=last)


def format_labels(kind: str, labels: Iterable[str]) -> LinkedText:
    """Join all `labels` with commas, with their methods of `kind` marked."""
    return join_text(", ", (link_label(kind, label) for label in labels))


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized unless `count` is 1."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def strip_control_characters(text: object) -> str:
    """Return `text` with each run of control characters or line separators replaced by a space."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]+", " ", str(text))


def wrap_text(text: object, width: int, max_lines: int | None = None) -> str:
    """Wrap `text` at `width` columns. A longer component name breaks before its parameters."""
    breakable_text = re.sub(
        r"\S+",
        lambda word: word[0].replace("[", " [") if len(word[0]) > width else word[0],
        strip_control_characters(text),
    )
    return textwrap.fill(
        breakable_text, width, max_lines=max_lines, placeholder="…", break_on_hyphens=False
    )


def make_slug(section_number: int, *titles: str) -> str:
    """Return a file name or label for `titles`, prefixed with `section_number` for uniqueness."""
    words = re.findall(r"[a-z0-9]+", " ".join(titles).lower())
    return "-".join([str(section_number), *words])[:80]
