"""Operations on tables, which are lists of flat rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import Any, TypeAlias, TypeVar

Row: TypeAlias = dict[str, Any]
"""A row of any table, for code that selects columns by name at run time."""
Tables: TypeAlias = dict[str, list[Row]]
"""Tables by name, for code that selects tables by name at run time."""

RowT = TypeVar("RowT", bound=Mapping[str, Any])


def group_rows(rows: Iterable[RowT], *columns: str) -> dict[Any, list[RowT]]:
    """Group `rows` by the value of `columns` (a tuple, for several), in order of appearance."""
    groups: defaultdict[Any, list[RowT]] = defaultdict(list)
    get_key = itemgetter(*columns)
    for row in rows:
        groups[get_key(row)].append(row)
    return dict(groups)


def average_column(rows: Iterable[Mapping[str, Any]], column: str) -> float | None:
    """Return the mean of the non-null values of `column`, or `None` if there are none."""
    values = [row[column] for row in rows if row[column] is not None]
    return sum(values) / len(values) if values else None
