"""Reads the non-empty rows of a delimited text file or of a workbook, with cells as text."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import ftfy
import pyarrow as pa

from arena.contracts.errors import InputError
from arena.io.number_parsing import is_number

MAX_BYTES = 1 << 29
"""The maximum size of a text file, after decompression."""
MAX_WORKBOOK_BYTES = 1 << 26
SAMPLE_ROW_COUNT = 60
"""The number of leading rows used to detect the delimiter, the column count and the header."""
DELIMITERS = "\t;|,"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
NumberedRow: TypeAlias = tuple[int, list[str]]
"""The 1-based number of a row's first line, and the row's cells."""


def read_text_rows(
    path: Path, column: str | None, delimiter: str | None, encoding: str | None, quoted: bool | None
) -> tuple[Iterator[NumberedRow], str]:
    """Return the rows of the text file `path`, and its delimiter. `read_sheet` has the options."""
    with pa.input_stream(path) as stream:
        data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} exceeds the CSV limit of {MAX_BYTES:,} bytes, uncompressed.")
    try:
        text = data.decode(encoding) if encoding else ftfy.guess_bytes(data)[0]
        if "\0" in text:
            raise UnicodeError("it contains NUL characters")
        lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8-sig", newline="")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"Cannot decode {path} as text: {error}. Save it as 'CSV UTF-8', or set encoding to "
            "the name of its codec, as in encoding=utf-16-le."
        ) from None
    if delimiter is None:
        sample_lines = list(itertools.islice(filter(str.strip, lines), SAMPLE_ROW_COUNT))
        delimiter = _detect_delimiter(path, sample_lines, column)
        lines.seek(0)
    return _parse_rows(path, lines, delimiter, quoted), delimiter


def read_workbook_rows(path: Path, sheet: str | None, decimal: str) -> Iterator[NumberedRow]:
    """Return the rows of the worksheet named `sheet`, by default the only one that has cells.

    Numbers are formatted with the decimal mark `decimal`.
    """
    from python_calamine import CalamineError, CalamineWorkbook

    if (byte_count := path.stat().st_size) > MAX_WORKBOOK_BYTES:
        raise InputError(
            f"{path} has {byte_count:,} bytes; the workbook limit is {MAX_WORKBOOK_BYTES:,}. "
            "Save it as CSV or Parquet."
        )
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            all_names = workbook.sheet_names
            names = [name for name in all_names if sheet in (None, name)]
            loaded = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            worksheets = [worksheet for worksheet in loaded if worksheet.height]
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}.") from None
    if not names or len(worksheets) > 1:
        raise InputError(f"{path}: set sheet to one of {all_names}, got sheet={sheet}.")

    def format_cell(value: object) -> str:
        if isinstance(value, float):
            return repr(value).removesuffix(".0").replace(".", decimal)
        return str(value)

    values = worksheets[0].to_python(skip_empty_area=False) if worksheets else []
    rows = enumerate(([format_cell(value) for value in row] for row in values), 1)
    return (row for row in rows if any(map(str.strip, row[1])))


def _detect_delimiter(path: Path, sample_lines: list[str], column: str | None) -> str:
    """Return the delimiter that splits the most `sample_lines` into the same number of cells."""
    lines = [re.sub(r'"[^"]*"', "", line) for line in sample_lines]

    def count_consistent_lines(delimiter: str) -> int:
        line_counts = Counter(line.count(delimiter) for line in lines if delimiter in line)
        return max(line_counts.values(), default=0)

    def yields_column(delimiter: str) -> bool:
        cells = (cell for line in sample_lines for cell in line.split(delimiter))
        return any(cell.strip().strip('"').casefold() == column for cell in cells)

    scores = {delimiter: count_consistent_lines(delimiter) for delimiter in DELIMITERS}
    if (best_score := max(scores.values())) <= len(lines) // 4:
        # numpy.savetxt separates numbers with spaces.
        last_tokens = sample_lines[-1].split() if sample_lines else []
        return " " if len(last_tokens) > 1 and all(map(is_number, last_tokens)) else ","
    candidates = [delimiter for delimiter, score in scores.items() if score == best_score]
    candidates = list(filter(yields_column, candidates)) or candidates
    has_only_numeric_commas = not any(re.search(r"\D,|,\D", line) for line in lines[-5:])
    if len(candidates) > 1 and "," in candidates and has_only_numeric_commas:
        candidates.remove(",")
    if len(candidates) > 1 and "\t" in candidates and not re.search(r"\w\t", lines[-1]):
        candidates.remove("\t")  # The tabs only pad cells.
    if len(candidates) > 1:
        raise InputError(
            f"{path} has an ambiguous delimiter: each of {candidates} splits its lines evenly. "
            "Set delimiter, or quote the cells that contain the other character."
        )
    return candidates[0]


def _parse_rows(
    path: Path, lines: Iterable[str], delimiter: str, quoted: bool | None
) -> Iterator[NumberedRow]:
    """Yield the non-empty rows of `lines`. `path` is only used in error messages."""
    if delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    # A row includes the final NUL line only if it has an unclosed quotation mark.
    reader = csv.reader(
        itertools.chain(lines, ["\0"]),
        delimiter=delimiter,
        skipinitialspace=True,
        quoting=csv.QUOTE_NONE if quoted is False else csv.QUOTE_MINIMAL,
    )
    line_number = 1
    try:
        for cells in reader:
            if cells == ["\0"]:
                return
            if cells and "\0" in cells[-1]:
                raise csv.Error("a quotation mark is opened on this line and not closed")
            is_multiline = reader.line_num > line_number
            if is_multiline and quoted is None and _has_merged_rows(cells, delimiter):
                raise csv.Error(
                    f"a quotation mark is opened on this line and closed on line "
                    f"{reader.line_num}, but both lines are complete rows (quoted=true reads "
                    "them as one row)"
                )
            if any(map(str.strip, cells)):
                yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line_number}: {error}. Remove any stray quotation mark, or set "
            "quoted=false to read quotation marks as text."
        ) from None


def _has_merged_rows(cells: list[str], delimiter: str) -> bool:
    """Return whether a multi-line cell's first and last lines would each complete a row."""
    for index, cell in enumerate(cells):
        first_line, *other_lines = re.split(r"[\r\n]+", cell)
        if (
            other_lines
            and first_line.count(delimiter) == len(cells) - 1 - index
            and other_lines[-1].count(delimiter) == index
        ):
            return True
    return False
