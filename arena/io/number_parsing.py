"""Parses spreadsheet numbers, with either decimal mark and with thousands separators."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

NON_FINITE_LITERALS = ("nan", "inf", "+inf", "-inf", "infinity", "-infinity")
_SIGN_PATTERN = "[-+−]?"
_THOUSANDS_SEPARATORS = {".": ", '’\u00a0\u202f", ",": ". '’\u00a0\u202f"}
"""The characters that may separate thousands, by decimal mark."""


def _build_number_pattern(decimal_mark: str) -> str:
    separators = _THOUSANDS_SEPARATORS[decimal_mark]
    integer_part = f"([0-9]+|[1-9][0-9]{{0,2}}([{separators}][0-9]{{3}})+)"
    mantissa = f"({integer_part}([{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+)"
    return f"^{_SIGN_PATTERN}{mantissa}([eE][-+]?[0-9]+)?$"


_NUMBER_PATTERNS = {mark: _build_number_pattern(mark) for mark in _THOUSANDS_SEPARATORS}
_ANY_NUMBER_REGEX = re.compile("|".join(_NUMBER_PATTERNS.values()))


def build_ambiguous_pattern(marks: str) -> str:
    """Return the pattern of a number in which one of `marks` may separate thousands or decimals."""
    return f"^{_SIGN_PATTERN}[1-9][0-9]{{0,2}}[{marks}][0-9]{{3}}$"


def is_number(text: str) -> bool:
    """Return whether `text` is a number under either decimal mark."""
    return _ANY_NUMBER_REGEX.match(text) is not None


def match_cells(cells: Any, pattern: str) -> NDArray[np.bool_]:
    """Return a mask of the elements of the Arrow array `cells` that match the regex `pattern`."""
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def detect_decimal_mark(cells: Any) -> str | None:
    """Return the decimal mark of most unambiguous numbers in `cells`, or `None` without any."""
    point_mask, comma_mask = (match_cells(cells, _NUMBER_PATTERNS[mark]) for mark in ".,")
    if (point_mask == comma_mask).all():
        return None
    return "." if point_mask.sum() >= comma_mask.sum() else ","


def parse_plain_numbers(cells: Any) -> NDArray[np.float64] | None:
    """Return the values of `cells` if all are finite float literals, else `None`: the fast path."""
    try:
        values = cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    return values if np.isfinite(values).all() else None


def parse_localized_numbers(cells: Any, decimal_mark: str) -> NDArray[np.float64]:
    """Return the values of `cells`, with NaN where a cell is not a number under `decimal_mark`."""
    cells = pc.if_else(pc.match_substring_regex(cells, _NUMBER_PATTERNS[decimal_mark]), cells, None)
    separator_pattern = f"[{_THOUSANDS_SEPARATORS[decimal_mark]}]"
    for pattern, replacement in ((separator_pattern, ""), (",", "."), ("−", "-")):
        if pc.any(pc.match_substring_regex(cells, pattern)).as_py():
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
