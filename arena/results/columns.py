"""The tables and columns of `results.json`, read from the row types in `arena.tables`."""

from typing import Any, NamedTuple, get_args, get_type_hints

from arena.tables.column_types import Doc
from arena.tables.derived import ResultTables

INTERVAL_BOUNDS = ("low", "high")


class Column(NamedTuple):
    annotation: Any
    description: str
    required: bool
    """Whether a file must have the column."""
    is_interval_bound: bool = False
    """Whether it is the `NAME_low` or `NAME_high` of another column."""


class Table(NamedTuple):
    description: str
    columns: dict[str, Column]


def _find_doc(annotation: Any) -> Doc | None:
    """Return the `Doc` in `annotation`, which may be nested in `NotRequired` or a union."""
    if isinstance(annotation, Doc):
        return annotation
    return next(filter(None, map(_find_doc, get_args(annotation))), None)


def _build_table(row_type: Any) -> Table:
    """Return the description and the columns of the `TypedDict` `row_type`."""
    columns = {}
    for name, annotation in get_type_hints(row_type, include_extras=True).items():
        required = name in row_type.__required_keys__
        if not required:
            (annotation,) = get_args(annotation)  # Unwrap `NotRequired`.
        estimate_name, _, bound = name.rpartition("_")
        if doc := _find_doc(annotation):
            columns[name] = Column(annotation, doc.description, required)
        elif bound in INTERVAL_BOUNDS and estimate_name in columns:
            description = f"The {bound} end of the 95% interval of `{estimate_name}`."
            columns[name] = Column(annotation, description, required, is_interval_bound=True)
        else:
            raise TypeError(f"The annotation of {row_type.__name__}.{name} has no Doc.")
    return Table(" ".join((row_type.__doc__ or "").split()), columns)


TABLES = {
    name: _build_table(get_args(list_type)[0])
    for name, list_type in get_type_hints(ResultTables).items()
}
