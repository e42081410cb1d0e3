"""Separates a model's outputs from the other columns saved with them, by value and not by name.

An identifier has a larger scale than the outputs and is equal in all files, so it would make every
model look like the owner's.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

from arena.adapters import is_probability_matrix
from arena.contracts.errors import InputError
from arena.io.csv_reader import fold

MIN_ROWS = 20
"""The minimum row count of a model's outputs. Fewer values may all be distinct by chance."""
MIN_VARYING_ROWS = 10
"""A column that differs from its median in fewer rows may be a rarely active unit."""
DOMINANT_SCALE_RATIO = 30
"""A column is dominant if its standard deviation is this multiple of all the others' combined."""
_SCALE_SAMPLE_ROWS = 1000
ColumnLabels: TypeAlias = Sequence[str | int] | str | int


@dataclass(frozen=True)
class Table:
    """The columns of one model's file, data frame or matrix."""

    name: str
    values: NDArray[Any]
    """The numbers, [rows, columns], with NaN for the cells of `text_columns`."""
    column_names: Sequence[str] = ()
    """The header; empty if there is none."""
    text_columns: dict[int, NDArray[np.str_]] = field(default_factory=dict)
    """The cells of the non-numeric columns, by column index."""
    is_array: bool = False
    """Whether the source is a numeric array, in which columns other than outputs are rare."""

    def get_column(self, index: int) -> NDArray[Any]:
        return self.text_columns.get(index, self.values[:, index])

    def get_column_label(self, index: int) -> str:
        """Return the name of the column at `index`, or else its 1-based number."""
        return (self.column_names[index] if self.column_names else "") or str(index + 1)


@dataclass(frozen=True)
class Identifier:
    """A column with a distinct value in each row."""

    label: str
    values: NDArray[Any]


class ColumnFilter:
    """Selects the output columns of each table, and compares the other columns across tables.

    Args:
        ignore_columns: The names or 1-based numbers of the columns to remove from every table.
    """

    def __init__(self, ignore_columns: ColumnLabels) -> None:
        if isinstance(ignore_columns, str | int):
            ignore_columns = [ignore_columns]
        self._ignored_labels = list(map(str, ignore_columns))
        self._unmatched_labels = set(self._ignored_labels)
        self._identifiers_by_table: list[tuple[str, list[Identifier]]] = []
        self._tables_by_column_hash: dict[int, tuple[str, int]] = {}

    def select_outputs(self, table: Table, *, is_suspect: bool) -> list[int]:
        """Return the indices of the output columns of `table`, or raise if that is ambiguous.

        Columns that a suspect has in common with another model are allowed: it may be a copy.
        """
        ignored_indices = self.find_ignored_columns(table)
        indices = [index for index in range(table.values.shape[1]) if index not in ignored_indices]
        if not indices:
            raise InputError(f"ignore_columns={self._ignored_labels} leaves {table.name} empty.")
        if len(table.values) < MIN_ROWS:
            return indices
        is_integer = _find_integer_columns(table.values)
        identifier_indices = _find_identifiers(table, indices, is_integer)
        indices = [index for index in indices if index not in identifier_indices]
        if not indices:
            raise InputError(f"{table.name} contains only row numbers.")
        identifiers = [
            Identifier(table.get_column_label(index), table.get_column(index).copy())
            for index in sorted(identifier_indices)
            if not _is_row_number(table.get_column(index))
        ]
        self._identifiers_by_table.append((table.name, identifiers))
        if len(indices) > 1:
            for index, reason in self._find_non_outputs(table, indices, is_integer, is_suspect):
                labels = [table.get_column_label(other) for other in indices[:8]]
                raise InputError(
                    f"{table.name}: column {table.get_column_label(index)!r} {reason}, so the "
                    f"columns {labels}{'...' if len(indices) > 8 else ''} are not one output. "
                    "Keep one column of labels or only the columns of the matrix, and exclude the "
                    "others with --ignore-column NAME (ignore_columns)."
                    + ("" if table.is_array else " If all are outputs, save the matrix as .npy.")
                )
        return indices

    def find_ignored_columns(self, table: Table) -> set[int]:
        """Return the indices of the columns of `table` that `ignore_columns` selects.

        A number selects only a column without a name, so a header cannot make it ambiguous.
        """
        if not self._ignored_labels:
            return set()
        labels = [fold(table.get_column_label(index)) for index in range(table.values.shape[1])]
        self._unmatched_labels -= {label for label in self._ignored_labels if fold(label) in labels}
        ignored_labels = set(map(fold, self._ignored_labels))
        return {index for index, label in enumerate(labels) if label in ignored_labels}

    def validate_tables(self) -> None:
        """Raise `InputError` if identifiers differ across tables or an ignored column is absent."""
        if self._unmatched_labels:
            raise InputError(
                f"No model has the column {min(self._unmatched_labels)!r} of --ignore-column "
                "(ignore_columns). Give its name, or its 1-based number if it has no name."
            )
        tables = [table for table in self._identifiers_by_table if table[1]]
        for name, identifiers in self._identifiers_by_table if tables else ():
            _compare_identifiers(name, identifiers, *tables[0])

    def get_notes(self) -> Iterator[str]:
        """Yield a note that names the identifier columns that were removed, if any."""
        labels = {item.label: None for _, items in self._identifiers_by_table for item in items}
        if labels:
            yield (
                f"Column(s) {', '.join(map(repr, labels))} have a distinct value in each row, and "
                "were read as identifiers, not as outputs."
            )

    def _find_non_outputs(
        self, table: Table, indices: list[int], is_integer: NDArray[np.bool_], is_suspect: bool
    ) -> Iterator[tuple[int, str]]:
        """Yield the index of each column that is unlikely to be an output, and the reason."""
        for index in indices:
            if index in table.text_columns:
                yield index, f"contains text such as {str(table.text_columns[index][0])[:60]!r}"
        sample = table.values[:_SCALE_SAMPLE_ROWS, indices].astype(np.float64)
        is_finite = (np.abs(sample) <= np.finfo(np.float32).max).all()
        if not is_finite or is_probability_matrix(torch.from_numpy(sample)):
            return
        variances = sample.var(0)
        largest_index = indices[variances.argmax()]
        other_variance = np.delete(variances, variances.argmax()).sum()
        is_dominant = 0 < other_variance * DOMINANT_SCALE_RATIO**2 < variances.max()
        # An array's columns may legitimately be integers (bfloat16) or shared (skip connections),
        # so only a dominant one is rejected.
        candidates = indices
        if table.is_array:
            candidates = [largest_index] if is_dominant else []
        has_real_values = not is_integer[indices].all()
        table_hash = _hash_values(sample)
        for index in candidates:
            column = table.values[:, index]
            is_varying = (column != np.median(column)).sum() >= MIN_VARYING_ROWS
            if is_integer[index] and has_real_values and (is_varying or column.min() > 1):
                yield index, "contains only integers, unlike other columns"
            if is_varying and not is_suspect:
                other_name, other_hash = self._tables_by_column_hash.setdefault(
                    _hash_values(column), (table.name, table_hash)
                )
                if other_hash != table_hash:
                    yield index, f"equals a column of {other_name}"
        if is_dominant and not table.is_array:
            yield largest_index, f"has over {DOMINANT_SCALE_RATIO} times the scale of the others"


def _find_integer_columns(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Return a mask of the columns of `values` that contain only integers."""
    if values.dtype.kind != "f":
        return np.ones(values.shape[1], dtype=bool)
    mask = (values[:MIN_ROWS] == values[:MIN_ROWS].round()).all(0)
    remaining_values = values[:, mask]
    mask[mask] = (remaining_values == remaining_values.round()).all(0)
    return mask


def _hash_values(values: NDArray[Any]) -> int:
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(values, dtype=np.float64).data)


def _is_row_number(column: NDArray[Any]) -> bool:
    """Return whether `column` counts the rows from 0 or from 1."""
    if column.dtype.kind == "U" or column[0] not in (0, 1):
        return False
    return np.array_equal(column, np.arange(len(column)) + int(column[0]))


def _find_identifiers(table: Table, indices: list[int], is_integer: NDArray[np.bool_]) -> set[int]:
    """Return those `indices` whose columns have a distinct integer or string in each row."""
    row_count = len(table.values)
    distinct_counts = {
        index: len(np.unique(table.get_column(index)))
        for index in indices
        if is_integer[index] or index in table.text_columns
    }
    candidates = {index for index, count in distinct_counts.items() if count == row_count}
    row_numbers = {index for index in candidates if _is_row_number(table.get_column(index))}
    other_indices = [index for index in indices if index not in candidates]
    # In a quantized embedding, a column's integers may all be distinct by chance.
    quantized_count = sum(2 * distinct_counts.get(index, 0) > row_count for index in other_indices)
    if not other_indices or quantized_count > 1:
        text_indices = candidates & table.text_columns.keys()
        has_numbers = any(index not in table.text_columns for index in {*indices} - row_numbers)
        return row_numbers | text_indices if has_numbers else row_numbers
    return candidates


def _compare_identifiers(
    name: str, identifiers: list[Identifier], first_name: str, first_identifiers: list[Identifier]
) -> None:
    """Raise `InputError` if the identifiers show that two tables' rows are not aligned."""
    advice = "All models must be evaluated on the same inputs in the same order: sort the rows."
    if not identifiers:
        if all(_is_row_number(np.sort(item.values)) for item in first_identifiers):
            raise InputError(
                f"{first_name}: column {first_identifiers[0].label!r} contains row numbers out of "
                f"order, and {name} has no such column. {advice}"
            )
        return
    pairs = [
        (item, first_item)
        for item in identifiers
        for first_item in first_identifiers
        if item.values.shape == first_item.values.shape
        and (item.values.dtype.kind == "U") == (first_item.values.dtype.kind == "U")
    ]
    if pairs and not any(np.array_equal(item.values, other.values) for item, other in pairs):
        item, first_item = pairs[0]
        row_index = int((item.values != first_item.values).argmax())
        value, first_value = (
            str(column.values[row_index]).removesuffix(".0")[:60] for column in pairs[0]
        )
        raise InputError(
            f"{name}: the identifier column {item.label!r} has {value!r} at row index {row_index}, "
            f"where {first_name} has {first_value!r}. {advice} If they are aligned, exclude the "
            f"column with --ignore-column (ignore_columns=[{item.label!r}])."
        )
