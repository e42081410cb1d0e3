"""Reads the columns of a table file, each as floats (NaN if missing) or as strings."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from arena import InputError, Sheet, fold, read_sheet
from arena_plugins.user_data.base_task import MAX_VALUES, MISSING_MARKERS, format_name_list
from arena_plugins.user_data.column_roles import has_many_values, is_identifier_name
from arena_plugins.user_data.row_matching import Column

_FORMATTED_NUMBER = re.compile(
    r"[-+(]?\s*([$€£¥]\s*-?[\d.,' ]+|[\d.,'\s]+[$€£¥%)-]|[\d.]+,\d+|[\d,]+\.\d+)\)?"
)
_QUANTITY = re.compile(r"[-+(<>≤≥~≈$€£¥=\s]*[\d.,'\s]+([^\W\d]|[$€£¥%)°/*+\s])*")
"""Matches a number with a comparison, a currency or a unit."""
_MIN_DISTINCT_CODES = 5


@dataclass(frozen=True)
class TableOptions:
    """The task's parameters for reading a file. Column names are as the user wrote them."""

    label: str
    categorical: Sequence[str]
    numeric: Sequence[str]
    drop: Sequence[str]
    is_case_sensitive: bool
    sheet_options: Mapping[str, Any]
    """The keyword arguments of `read_sheet`."""

    def normalize_name(self, name: str) -> str:
        """Return the key of the column `name` in the result of `read_columns`."""
        if self.sheet_options["header"] is False and name.isdecimal():
            return f"column {name}"
        return normalize_spacing(name) if self.is_case_sensitive else fold(name)

    def get_roles(self) -> dict[str, str]:
        """Return the parameter that names each column, by normalised name."""
        roles: dict[str, str] = {}
        for role in ("categorical", "numeric", "drop"):
            for name in map(self.normalize_name, getattr(self, role)):
                if roles.setdefault(name, role) != role:
                    raise InputError(f"Column {name!r} is in both {roles[name]} and {role}.")
        if roles.get(self.normalize_name(self.label)) == "drop":
            raise InputError(f"drop must not include the label column {self.label!r}.")
        return roles


def normalize_spacing(text: str) -> str:
    """Return `text` in Unicode form NFC, with whitespace trimmed and collapsed."""
    return " ".join(unicodedata.normalize("NFC", text).split())


class TableFile(NamedTuple):
    """The contents of a table file, by normalised column name and in file order."""

    columns: dict[str, Column]
    """Strings have dtype object, and keep their letter case."""
    headers: dict[str, str]
    """The name of every column as the file spells it."""
    identifier_names: set[str]
    """The columns whose header suggests an identifier."""
    text_names: set[str]
    """The columns that the file's format declares to be strings."""


_ColumnParser = Callable[[int, str, str | None, bool], Column]


def _open_table(
    path: Path, options: TableOptions, known_header: str
) -> tuple[list[str], list[str], _ColumnParser, set[int]]:
    """Return the header, the normalised names, a parser, and the indices of string columns."""
    parse_column: _ColumnParser
    text_indices = set()
    if path.suffix.lower() in (".parquet", ".pq"):
        table = read_parquet(path)
        header, parse_column = table.column_names, partial(parse_arrow_column, path, table)
        text_indices = {i for i, kind in enumerate(table.schema.types) if "string" in str(kind)}
    else:
        sheet = read_sheet(path, known_header, **options.sheet_options)
        header, parse_column = sheet.names, partial(parse_sheet_column, sheet)
    names = [
        options.normalize_name(name) or f"column {index + 1}" for index, name in enumerate(header)
    ]
    return header, names, parse_column, text_indices


def read_unlabelled_columns(
    path: Path, options: TableOptions, labelled: TableFile, feature_names: Sequence[str]
) -> dict[str, Column]:
    """Return the columns `feature_names` of `path`, with the types that they have in `labelled`."""
    header, names, parse_column, _ = _open_table(path, options, labelled.headers[feature_names[0]])
    if not any(header) and len(names) == len(labelled.headers) - 1:
        names = [name for name in labelled.headers if name != options.normalize_name(options.label)]
    columns = {}
    for name in feature_names:
        if names.count(name) != 1:
            raise InputError(
                f"unlabelled={path} must have one column {name!r}, but has "
                f"{format_name_list(names, 30)}."
            )
        role = "categorical" if labelled.columns[name].dtype == object else "numeric"
        columns[name] = parse_column(names.index(name), name, role, False)
    return columns


def read_columns(path: Path, options: TableOptions) -> TableFile:
    """Return the columns of `path` that are not dropped."""
    header, names, parse_column, text_indices = _open_table(path, options, options.label)
    label, roles = options.normalize_name(options.label), options.get_roles()
    for name in (label, *roles):
        if name not in names:
            raise InputError(f"{path} has no column {name!r}, only {format_name_list(names, 30)}.")
    columns = {}
    for index, name in enumerate(names):
        if name in columns:
            raise InputError(
                f"{path} has two columns named {name!r}. Rename one or, if they differ in letter "
                "case, set case_sensitive=true."
            )
        if roles.get(name) != "drop":
            columns[name] = parse_column(index, name, roles.get(name), name == label)
    identifier_names = {
        name for name, text in zip(names, header, strict=True) if is_identifier_name(text)
    }
    if any(header) and not header[0]:
        identifier_names.add(names[0])  # The index column of pandas and R.
    headers = {name: text or name for name, text in zip(names, header, strict=True)}
    return TableFile(columns, headers, identifier_names, {names[i] for i in text_indices})


def read_parquet(path: Path) -> Any:
    """Read the Parquet file `path` as a non-empty Arrow table of at most `MAX_VALUES` cells."""
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(path)
        if (cell_count := file.metadata.num_rows * file.metadata.num_columns) > MAX_VALUES:
            raise InputError(f"{path} has {cell_count:,} cells; the limit is {MAX_VALUES:,}.")
        table = file.read()
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from None
    if not len(table):
        raise InputError(f"{path} has no rows.")
    return table


def _convert_strings(cells: Any, convert: Callable[[str], object]) -> Column:
    """Apply `convert` to the Arrow strings `cells`; a null counts as the empty string."""
    encoded = pc.fill_null(cells, "").dictionary_encode()
    unique_values = np.array(list(map(convert, encoded.dictionary.to_pylist())), object)
    return unique_values[encoded.indices.to_numpy()]


def parse_sheet_column(
    sheet: Sheet, index: int, name: str, role: str | None, is_label: bool
) -> Column:
    """Return the column at `index`. `role` is the parameter that names it, if any."""
    cells = sheet.columns[index]
    if role == "categorical":
        numbers = np.full(len(cells), np.nan)
    elif np.isfinite(numbers := sheet.get_numbers(index)).all():
        return numbers
    is_numeric = np.isfinite(numbers)
    strings = _convert_strings(cells, normalize_spacing)
    if is_label and (is_empty := strings == "").any():
        raise sheet.make_cell_error(
            is_empty.argmax(), index, "is not a label. Label the row or remove it."
        )
    if is_label or role == "categorical":
        return strings
    is_missing = _convert_strings(cells, lambda cell: fold(cell) in MISSING_MARKERS).astype(bool)
    if not (is_text := ~is_numeric & ~is_missing).any():
        return numbers
    texts = list(dict.fromkeys(strings[is_text]))
    if role != "numeric":
        is_mostly_text = 10 * is_numeric.sum() < is_text.sum()
        if is_mostly_text and not all(map(_FORMATTED_NUMBER.fullmatch, texts[:3])):
            return strings
        if has_many_values(strings) and _is_code_column(numbers[is_numeric], texts):
            return strings
    problem = (
        f"is not a plain number. Fix it, set decimal, or set categorical={name} or drop={name}."
    )
    raise sheet.make_cell_error(is_text.argmax(), index, problem)


def _is_code_column(numbers: Column, distinct_texts: Sequence[str]) -> bool:
    """Return whether a mixed column holds codes such as `A/5 21171`, not mistyped numbers."""
    code_count = sum(
        any(map(str.isdigit, text)) and not _QUANTITY.fullmatch(text) for text in distinct_texts
    )
    is_integral = 10 * int(np.count_nonzero(numbers % 1)) <= len(numbers)
    return is_integral and code_count >= max(_MIN_DISTINCT_CODES, len(distinct_texts) // 2)


def parse_arrow_column(
    path: Path, table: Any, index: int, name: str, role: str | None, is_label: bool
) -> Column:
    """Return the column at `index` of the Arrow `table`, as `parse_sheet_column` does."""
    cells = table.column(index).combine_chunks()
    numeric_predicates = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    is_numeric = any(predicate(cells.type) for predicate in numeric_predicates)
    try:
        if role == "numeric" or (is_numeric and role != "categorical"):
            column = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            is_invalid = np.isinf(column) | (np.isnan(column) & is_label)
        else:
            column = _convert_strings(cells.cast(pa.string()), normalize_spacing)
            is_invalid = (column == "") & is_label
    except pa.ArrowException:
        raise InputError(
            f"{path}: column {name!r} has type {cells.type}, which cannot be read as "
            f"{role or 'numeric or categorical'}. Set drop={name}."
        ) from None
    if is_invalid.any():
        row_index = is_invalid.argmax()
        raise InputError(
            f"{path}, row {row_index + 1}, column {name!r}: invalid value {cells[row_index]}."
        )
    return column
