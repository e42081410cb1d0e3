"""Parses the numeric text files of the TU format."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from arena import InputError


class RaggedRowsError(InputError):
    """The lines of a file have different numbers of values."""


def read_floats(file: Path) -> Tensor:
    """Return the finite values of `file` as a float64 matrix with one row per non-blank line."""
    first_line = next(_read_lines(file), None)
    if first_line is None:
        raise InputError(f"Cannot read {file}: it is empty.")
    delimiter = "," if "," in first_line[1] else None
    try:
        lines = (line for _, line in _read_lines(file))
        matrix = torch.from_numpy(np.loadtxt(lines, delimiter=delimiter, comments=None, ndmin=2))
    except ValueError:
        raise _make_line_error(file) from None
    _check_values(file, matrix, matrix.isfinite(), "NaN or infinite")
    return matrix


def read_integers(file: Path, column_count: int | None = None) -> Tensor:
    """Return `file` as an int64 matrix, which must have `column_count` columns if that is set."""
    matrix = read_floats(file)
    if column_count not in (None, matrix.shape[1]):
        raise InputError(f"{file} has {matrix.shape[1]} values per line, expected {column_count}.")
    integers = matrix.long()
    _check_values(file, matrix, integers == matrix, "not an integer")
    return integers


def read_ragged_rows(file: Path) -> Iterator[tuple[int, list[float]]]:
    """Yield the line number and the values of each non-blank line of `file`."""
    for line_number, line in _read_lines(file):
        try:
            yield line_number, [float(cell) for cell in line.split("," if "," in line else None)]
        except ValueError as error:
            raise InputError(f"Cannot read {file}, line {line_number}: {error}.") from None


def _read_lines(file: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each non-blank line, without a trailing comma."""
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as lines:
            for line_number, line in enumerate(lines, 1):
                if text := line.rstrip(", \t\n"):
                    yield line_number, text
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None


def _make_line_error(file: Path) -> InputError:
    """Return the error for the first line that prevents `file` from being parsed as a matrix."""
    rows = read_ragged_rows(file)
    first_line_number, first_row = next(rows)
    for line_number, row in rows:
        if len(row) != len(first_row):
            return RaggedRowsError(
                f"Cannot read {file}: line {line_number} has {len(row)} values, and line "
                f"{first_line_number} has {len(first_row)}."
            )
    return InputError(f"Cannot read {file}: every line must be numbers separated by commas.")


def _check_values(file: Path, matrix: Tensor, is_valid: Tensor, description: str) -> None:
    if not is_valid.all():
        row, column = (~is_valid).nonzero()[0].tolist()
        raise InputError(
            f"Cannot read {file}: {matrix[row, column].item():g} in row {row + 1} is {description}."
        )
