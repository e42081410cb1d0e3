"""Reads a CSV file or a worksheet as a table: its header, cells and line numbers."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, SupportsInt

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from arena.contracts.errors import InputError
from arena.io.number_parsing import (
    NON_FINITE_LITERALS,
    build_ambiguous_pattern,
    detect_decimal_mark,
    is_number,
    match_cells,
    parse_localized_numbers,
    parse_plain_numbers,
)
from arena.io.row_reader import (
    SAMPLE_ROW_COUNT,
    WORKBOOK_SUFFIXES,
    NumberedRow,
    read_text_rows,
    read_workbook_rows,
)

_LABEL_HEADER_REGEX = re.compile(r"label|pred|output|^(class|y|0)$")
_CELLS_PER_CHUNK = 1 << 18


@dataclass(frozen=True)
class Sheet:
    """A rectangular table of whitespace-trimmed cells, with an optional header."""

    path: Path
    names: list[str]
    """The column names; all are empty if there is no header."""
    columns: list[Any]
    """One Arrow string array for each column."""
    lines: NDArray[np.int64]
    """The 1-based line number of each row."""
    delimiter: str
    """Empty for a worksheet."""
    decimal: str | None = None
    """The decimal mark, if the caller specified it."""

    def make_cell_error(self, row: SupportsInt, column: int, why: str) -> InputError:
        """Return an error with the line, column and value of a cell, followed by the text `why`."""
        column_label = repr(self.names[column]) if self.names[column] else column + 1
        value = self.columns[column][int(row)].as_py()[:60]
        return InputError(
            f"{self.path}, line {self.lines[int(row)]}, column {column_label}: {value!r} {why}"
        )

    def get_numbers(self, column: int) -> NDArray[np.float64]:
        """Return the values of the column at index `column`, with NaN for non-numeric cells."""
        values, ambiguous_mask = self._parsed_columns
        if ambiguous_mask[column].any():
            reason = (
                "is ambiguous: its separator may mark thousands or decimals. Set decimal=point or "
                "decimal=comma, or save the file with decimal points, no thousands separators "
                "and ',' as delimiter."
            )
            raise self.make_cell_error(ambiguous_mask[column].argmax(), column, reason)
        return values[column]

    @cached_property
    def _parsed_columns(self) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """The value of each cell, and whether it is ambiguous; both [columns, rows]."""
        cells = pa.concat_arrays(self.columns)
        ambiguous_mask = np.zeros(len(cells), bool)
        may_have_decimal_comma = self.delimiter == ";" or self.decimal == ","
        values = None if may_have_decimal_comma else parse_plain_numbers(cells)
        if values is None:
            mark = self.decimal or (detect_decimal_mark(cells) if self.delimiter else None)
            if mark is None:
                # No cell distinguishes 1,234 from 1.234. A point is taken as the decimal mark
                # unless the delimiter is a semicolon; a comma is always ambiguous.
                pattern = build_ambiguous_pattern(".," if may_have_decimal_comma else ",")
                ambiguous_mask = match_cells(cells, pattern)
            values = parse_localized_numbers(cells, mark or ".")
        return values.reshape(len(self.columns), -1), ambiguous_mask.reshape(len(self.columns), -1)


def read_sheet(
    path: Path,
    column: str | None = None,
    *,
    header: bool | int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    quoted: bool | None = None,
    sheet: str | None = None,
) -> Sheet:
    """Read the CSV file or workbook `path`, skipping empty rows, empty columns and title rows.

    The header is the row above the data that contains the name `column`, compared with `fold`.
    Without `column` the table must be numeric or a single text column, and the header is optional.

    Each other option is inferred if it is `None`; an ambiguous file raises `InputError`.
    `header` is the header's 1-based line number, `True` for the first row, or `False` for none.
    `delimiter` and `decimal` are characters, `encoding` is a codec's name, and `sheet` a
    worksheet's. `quoted` is whether quotation marks enclose cells.
    """
    column = None if column is None else fold(column)
    try:
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            rows, delimiter = read_workbook_rows(path, sheet, decimal or "."), ""
        else:
            rows, delimiter = read_text_rows(path, column, delimiter, encoding, quoted)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    names, data_rows, column_count = _split_header(path, rows, column, header)
    return Sheet(path, *_build_columns(path, names, data_rows, column_count), delimiter, decimal)


def fold(name: str) -> str:
    """Return `name` in Unicode form NFKC, case-folded, with whitespace trimmed and collapsed."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _split_header(
    path: Path, rows: Iterator[NumberedRow], column_name: str | None, header: bool | int | None
) -> tuple[list[str], Iterator[NumberedRow], int]:
    """Return the header of `rows` or `[]`, the data rows, and the column count."""
    if header_line := 0 if isinstance(header, bool) else header:
        rows = itertools.dropwhile(lambda row: row[0] < header_line, rows)
    leading_rows = list(itertools.islice(rows, SAMPLE_ROW_COUNT))
    if header_line and (not leading_rows or leading_rows[0][0] != header_line):
        raise InputError(f"{path}: header={header} is not the number of a non-empty line.")
    if not leading_rows:
        raise InputError(f"{path} is empty.")
    sample_rows = [[cell.strip() for cell in cells] for _, cells in leading_rows]
    column_count = Counter(map(_count_columns, reversed(sample_rows))).most_common(1)[0][0]
    if header is not None:
        start_index, names = (1, sample_rows[0]) if header else (0, [])
    elif column_name is None:
        start_index, names = _infer_header(sample_rows, column_count)
    else:
        start_index, names = _find_header(path, sample_rows, column_name, column_count)
    data_rows = sample_rows[start_index:]
    if header is False:
        column_count = max(map(_count_columns, [row[: len(data_rows[0])] for row in data_rows]))
    if 0 < len(names) < column_count:
        # R's write.table omits the header cell of its row names.
        first_cells = [cells[0] for cells in data_rows]
        if len(names) + 1 < column_count or len(set(first_cells)) < len(first_cells):
            raise InputError(
                f"{path}, line {leading_rows[start_index - 1][0]}: the header has {len(names)} "
                f"cell(s) and the rows have {column_count}. Name each column, or set header or "
                "delimiter."
            )
        names = ["", *names]
    all_data_rows = itertools.chain(leading_rows[start_index:], rows)
    return names, all_data_rows, max(column_count, _count_columns(names))


def _build_columns(
    path: Path, names: list[str], rows: Iterator[NumberedRow], column_count: int
) -> tuple[list[str], list[Any], NDArray[np.int64]]:
    """Validate the length of `rows`, and return the `names`, `columns` and `lines` of a `Sheet`."""
    names = (names + [""] * column_count)[:column_count]
    line_numbers: list[int] = []
    pending_cells: list[str] = []
    chunks = []
    for line_number, row in rows:
        if len(row) < column_count or any(map(str.strip, row[column_count:])):
            raise InputError(
                f"{path}, line {line_number} has {len(row)} cell(s), expected {column_count}: "
                f"{str(row)[:80]}. Check its delimiters and quotation marks."
            )
        line_numbers.append(line_number)
        pending_cells += row[:column_count]
        if len(pending_cells) >= _CELLS_PER_CHUNK:
            chunks.append(pa.array(pending_cells, pa.string()))
            pending_cells = []
    if not line_numbers:
        raise InputError(f"{path} has a header and no rows.")
    chunks.append(pa.array(pending_cells, pa.string()))
    cells = pc.utf8_trim_whitespace(pa.concat_arrays(chunks))
    # Reorder from row-major to column-major, so that each column is one slice.
    cells = cells.take(np.arange(len(cells)).reshape(-1, column_count).T.ravel())
    row_count = len(line_numbers)
    columns = [cells.slice(index * row_count, row_count) for index in range(column_count)]
    kept_indices = [
        index for index in range(column_count) if names[index] or pc.max(columns[index]).as_py()
    ]
    kept_columns = [columns[index] for index in kept_indices]
    return [names[index] for index in kept_indices], kept_columns, np.array(line_numbers)


def _count_columns(cells: list[str]) -> int:
    """Return the length of `cells` without its trailing empty cells."""
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


def _find_header(
    path: Path, sample_rows: list[list[str]], column_name: str, column_count: int
) -> tuple[int, list[str]]:
    """Return the index of the first data row, and the header, which contains `column_name`.

    Rows above the header are titles. A row below one that resembles data is never the header.
    """
    rows = [list(map(fold, cells)) for cells in sample_rows]
    full_rows = [row for row in rows if len(row) >= column_count]
    value_counts = [Counter(row[index] for row in full_rows) for index in range(column_count)]
    numeric_indices = [
        index
        for index, counts in enumerate(value_counts)
        if 2 * sum(count for value, count in counts.items() if is_number(value)) > len(full_rows)
    ]

    def is_data_row(row: list[str]) -> bool:
        if _count_columns(row) < column_count:
            return False
        if column_name in row[:column_count]:
            if is_number(column_name):
                return not _is_numeric_header(row[:column_count], rows[-1])
            # Column names may be numbers, but the name would not recur in other rows.
            if value_counts[row.index(column_name)][column_name] == rows.count(row):
                return False
        if numeric_indices:
            return all(is_number(row[index]) for index in numeric_indices)
        recurring_count = sum(
            counts[cell] > rows.count(row) for cell, counts in zip(row, value_counts, strict=False)
        )
        return 2 * recurring_count > column_count

    leading_rows = list(itertools.takewhile(lambda row: not is_data_row(row), rows))
    if indices := [index for index, row in enumerate(leading_rows) if column_name in row]:
        index = max(indices, key=lambda index: min(_count_columns(rows[index]), column_count))
        return index + 1, sample_rows[index]
    wide_rows = (row for row in sample_rows if _count_columns(row) >= column_count)
    first_row = next(wide_rows)
    if is_data_row(list(map(fold, first_row))):
        raise InputError(
            f"{path} seems to have no header with the column {column_name!r}: its first row, "
            f"{first_row[:8]}, resembles data. Set header=false and refer to columns by their "
            "number from 1, or set header to the header's line number."
        )
    raise InputError(
        f"{path} has no column {column_name!r}. Its header seems to be: {first_row[:30]}. If it "
        "is not, set delimiter, or set header to the header's line number or, for no header, false."
    )


def _infer_header(sample_rows: list[list[str]], column_count: int) -> tuple[int, list[str]]:
    """Return the index of the first data row, and the header or `[]`, without a known name."""
    if column_count == 1 and 2 * sum(is_number(row[0]) for row in sample_rows) < len(sample_rows):
        # Text values are indistinguishable from a header, so a header must match
        # _LABEL_HEADER_REGEX and occur once. Any other first row is kept as data.
        values = [fold(row[0]) for row in sample_rows]
        candidate_indices = [
            index
            for index, value in enumerate(values[:5])
            if _LABEL_HEADER_REGEX.search(value) and values.count(value) == 1
        ]
        if not candidate_indices:
            return 0, []
        return candidate_indices[-1] + 1, sample_rows[candidate_indices[-1]]

    def is_data_row(cells: list[str]) -> bool:
        non_empty_cells = list(filter(None, cells))
        number_count = sum(
            is_number(cell) or fold(cell) in NON_FINITE_LITERALS for cell in non_empty_cells
        )
        return number_count > 0 and (
            len(non_empty_cells) == column_count or 2 * number_count > len(non_empty_cells)
        )

    start_index = next((index for index, row in enumerate(sample_rows) if is_data_row(row)), 1)
    if start_index > 0 and _count_columns(sample_rows[start_index - 1]) == column_count:
        return start_index, sample_rows[start_index - 1]
    if (
        column_count > 1
        and start_index + 1 < len(sample_rows)
        and _is_numeric_header(sample_rows[start_index][:column_count], sample_rows[-1])
    ):
        return start_index + 1, sample_rows[start_index]
    return start_index, []


def _is_numeric_header(cells: list[str], data_row: list[str]) -> bool:
    """Return whether `cells` are column numbers, such as pandas writes for unnamed columns.

    The numbers must increase. If `data_row` contains only integers, they must be 0, 1, 2, ...
    """
    names = cells if cells[0].isdecimal() else cells[1:]
    if not all(name.isdecimal() and len(name) < 10 for name in names):
        return False
    numbers = [int(name) for name in names]
    has_integer_data = all(cell.lstrip("-").isdecimal() for cell in data_row if cell)
    return numbers == (list(range(len(names))) if has_integer_data else sorted(set(numbers)))
