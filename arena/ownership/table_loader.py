"""Converts a CSV file, a workbook or a data frame of one model's outputs to a `Table`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from arena.contracts.errors import InputError, make_validation_error
from arena.io.csv_reader import Sheet, fold, read_sheet
from arena.io.number_parsing import NON_FINITE_LITERALS, is_number
from arena.io.row_reader import WORKBOOK_SUFFIXES
from arena.io.sheet_options import SheetOptions
from arena.ownership.column_filter import ColumnFilter, Table
from arena.ownership.label_validation import normalize_labels

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *(f"{suffix}.gz" for suffix in TEXT_SUFFIXES), *WORKBOOK_SUFFIXES)
TABLE_OPTION_HINT = "Set a table's format with --table-option KEY=VALUE (table_options)."


def parse_table_options(options: Mapping[str, Any]) -> SheetOptions:
    try:
        return SheetOptions(**options)
    except ValidationError as error:
        raise make_validation_error("table_options", error) from None


def read_table(path: Path, options: SheetOptions, column_filter: ColumnFilter) -> Table:
    """Read `path`. An invalid cell raises, unless `column_filter` ignores its column."""
    try:
        sheet = read_sheet(path, **options.model_dump())
        if options.header is None and (header := _find_corrected_header(sheet)) is not None:
            sheet = read_sheet(path, **options.model_copy(update={"header": header}).model_dump())
        values = np.stack([sheet.get_numbers(index) for index in range(len(sheet.names))], axis=1)
    except InputError as error:
        raise InputError(f"{error} {TABLE_OPTION_HINT}" if path.exists() else str(error)) from None
    table = Table(str(path), values, list(map(fold, sheet.names)))
    nan_mask = np.isnan(values)
    ignored_indices = column_filter.find_ignored_columns(table)
    for index in np.flatnonzero(nan_mask.any(0)).tolist():
        if index in ignored_indices:
            continue
        cells = normalize_labels(np.array(sheet.columns[index].to_pylist(), dtype=str))
        invalid_mask = np.isin(cells, ["", *NON_FINITE_LITERALS]) | np.char.endswith(cells, "%")
        # A few words in a numeric column are invalid cells, such as a row of totals.
        if nan_mask[:, index].mean() <= 0.5:
            invalid_mask = nan_mask[:, index]
        if invalid_mask.any():
            reason = (
                "is empty, NaN, infinite or not a number. A file must contain only one model's "
                "outputs: remove any totals, and exclude other columns with --ignore-column."
            )
            raise sheet.make_cell_error(invalid_mask.argmax(), index, reason)
        table.text_columns[index] = cells
    return table


def _find_corrected_header(sheet: Sheet) -> int | None:
    """Return `read_sheet`'s `header` if an identifier column misled its inference, else `None`."""
    if len(sheet.columns) < 2:
        return None
    first_row = [column[0].as_py() for column in sheet.columns]
    numbers = list(filter(is_number, first_row))
    if not numbers:
        # In a table of text, the first row was read as the header. A label recurs; a name does not.
        is_label = (
            name in column.to_pylist()
            for name, column in zip(sheet.names, sheet.columns, strict=True)
            if name
        )
        return False if any(is_label) else None
    # pandas numbers the columns of a matrix, as in `image_id,0,1,2`, which resembles a data row.
    is_numbered = any(
        numbers == [str(start + index) for index in range(len(numbers))] for start in (0, 1)
    )
    if any(sheet.names) or not is_numbered or len(numbers) == len(first_row):
        return None
    last_row = [column[-1].as_py() for column in sheet.columns]
    has_real_values = any(is_number(cell) and not cell.isdecimal() for cell in last_row)
    has_other_types = list(map(is_number, first_row)) != list(map(is_number, last_row))
    return int(sheet.lines[0]) if len(numbers) > 2 or has_real_values or has_other_types else None


def is_data_frame(value: Any) -> bool:
    """Return whether `value` has named columns, as a pandas or Polars data frame does."""
    return hasattr(value, "columns") and hasattr(value, "to_numpy")


def convert_data_frame(frame: Any, name: str) -> Table:
    """Return the columns of `frame`, without its index."""
    column_names = [fold(str(column_name)) for column_name in frame.columns]
    table = Table(name, np.full(frame.shape, np.nan), column_names)
    for index, column in enumerate(frame.to_numpy().T):
        if len(column) and all(isinstance(cell, str) for cell in column):
            table.text_columns[index] = normalize_labels(column.astype(str))
            continue
        try:
            table.values[:, index] = column
        except (TypeError, ValueError):
            raise InputError(
                f"{name}: column {column_names[index]!r} must contain only numbers or only "
                "strings, without missing values."
            ) from None
    return table
