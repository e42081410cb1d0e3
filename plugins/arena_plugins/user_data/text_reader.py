"""Reads a column of texts, and optionally a column of labels, from a file."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from arena import InputError, Sheet, fold, read_sheet
from arena_plugins.user_data.base_task import format_name_list
from arena_plugins.user_data.row_matching import Column
from arena_plugins.user_data.table_reader import (
    parse_arrow_column,
    parse_sheet_column,
    read_parquet,
)

MAX_ROWS = 2_000_000
MAX_BYTES = 1 << 29
"""The maximum size of a JSON Lines file after decompression, and of the texts of any file."""
_UNIT_SEPARATOR = "\x1f"
"""A delimiter that does not occur in text, so that each line is one cell."""
_JSON_NAME = re.compile(r"\.(jsonl|ndjson|json)(\.(gz|bz2|zst))?$", re.IGNORECASE)


def read_texts(
    path: Path, text: str | None, label: str | None, sheet_options: Mapping[str, Any]
) -> dict[str, Column]:
    """Return the column `text` of `path` under the key "text", and `label` under "label".

    If `text` is `None`, the column is named "text", or is the only one of a file with no header.
    A `.txt` file has one text per line, unless a column is named.
    """
    if path.is_dir():
        raise InputError(f"{path} is a directory; texts requires a file with one text per row.")
    is_json = _JSON_NAME.search(path.name)
    if is_json or path.suffix.lower() in (".parquet", ".pq"):
        table = _read_json_lines(path) if is_json else read_parquet(path)
        text_index, label_index = _find_columns(path, table.column_names, text or "text", label)
        columns = {"text": _convert_texts(path, table.column(text_index))}
        if label_index is not None:
            _validate_label_type(path, str(label), table.column(label_index).type)
            columns["label"] = parse_arrow_column(path, table, label_index, str(label), None, True)
        return columns
    options = {name: value for name, value in sheet_options.items() if value is not None}
    if path.suffix.lower() == ".txt" and text is None and label is None:
        options = {"header": False, "delimiter": _UNIT_SEPARATOR, "quoted": False} | options
    # Texts with line breaks and commas resemble rows merged by a stray quotation mark, which
    # `read_sheet` reports by default. Rows that are really merged also enclose a label.
    multiline_options: dict[str, Any] = {} if label is None else {"quoted": True}
    sheet = read_sheet(path, text or "text", **multiline_options | options)
    names = sheet.names
    if options.get("header") is False:
        names = [str(number) for number in range(1, len(names) + 1)]
        text = "1" if text is None and len(names) == 1 else text
    text_index, label_index = _find_columns(path, names, text or "text", label)
    columns = {"text": _convert_texts(path, sheet.columns[text_index])}
    if label_index is not None:
        if "quoted" not in options and _has_label_in_multiline_cell(sheet, label_index):
            read_sheet(path, text or "text", **options)
        # The other columns are not parsed as numbers.
        labels = replace(sheet, columns=[sheet.columns[label_index]], names=[names[label_index]])
        columns["label"] = parse_sheet_column(labels, 0, str(label), None, True)
    return columns


def _has_label_in_multiline_cell(sheet: Sheet, label_index: int) -> bool:
    """Return whether a cell with a line break has a label between delimiters or line breaks."""
    labels = set(sheet.columns[label_index].unique().to_pylist())
    separators = re.compile(f"[\r\n{re.escape(sheet.delimiter)}]")
    return any(
        not labels.isdisjoint(part.strip(' "') for part in separators.split(cell))
        for column in sheet.columns
        for cell in column.filter(pc.match_substring_regex(column, r"[\r\n]")).to_pylist()
    )


def _read_json_lines(path: Path) -> Any:
    from pyarrow import json

    try:
        with pa.input_stream(path) as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"{path} exceeds the limit of {MAX_BYTES:,} bytes, uncompressed.")
        # With one block, a line may have any length, and an error has the file's row number.
        table = json.read_json(pa.BufferReader(data), json.ReadOptions(block_size=len(data) + 1))
        table.validate(full=True)
        return table
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read {path} as JSON Lines: {error}. Expected UTF-8 with one object per line, "
            "and one type for each key."
        ) from None


def _find_columns(
    path: Path, names: Sequence[str], text: str, label: str | None
) -> tuple[int, int | None]:
    """Return the indices in `names` of the columns `text` and `label`."""

    def find_column(parameter: str, name: str) -> int:
        indices = [index for index, other in enumerate(names) if other == name]
        indices = indices or [
            index for index, other in enumerate(names) if fold(other) == fold(name)
        ]
        if len(indices) != 1:
            raise InputError(
                f"{path} has {len(indices) or 'no'} columns named {name!r}. Set {parameter} to "
                f"a unique one of: {format_name_list(names, 30)}."
            )
        return indices[0]

    text_index = find_column("text", text)
    label_index = None if label is None else find_column("label", label)
    if text_index == label_index:
        raise InputError(f"text and label must be different columns, got {text!r} for both.")
    return text_index, label_index


def _validate_label_type(path: Path, label: str, column_type: Any) -> None:
    if pa.types.is_nested(column_type):
        raise InputError(
            f"{path}: label={label} must have one class per row, got the type {column_type}."
        )


def _convert_texts(path: Path, cells: Any) -> Column:
    """Return the Arrow `cells` as trimmed NFC strings with LF line endings; a null is empty."""
    if len(cells) > MAX_ROWS or cells.nbytes > MAX_BYTES:
        raise InputError(
            f"{path} has {len(cells):,} texts of {cells.nbytes:,} bytes; the limits are "
            f"{MAX_ROWS:,} texts and {MAX_BYTES:,} bytes."
        )
    try:
        strings = cells.cast(pa.large_string())
        strings.validate(full=True)
    except pa.ArrowException as error:
        raise InputError(
            f"{path}: `text` must name a column of UTF-8 strings, got the type {cells.type} "
            f"({error})."
        ) from None
    strings = pc.replace_substring_regex(pc.fill_null(strings, ""), r"\r\n?", "\n")
    trimmed = pc.utf8_trim_whitespace(strings).to_pylist()
    return np.array([unicodedata.normalize("NFC", string) for string in trimmed], object)
