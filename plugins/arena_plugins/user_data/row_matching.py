"""Finds equal rows within a table, and rows that another file stores at another precision."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from arena_plugins.common.splits import assign_group_ids
from arena_plugins.user_data.base_task import MISSING_MARKERS

Column: TypeAlias = NDArray[Any]
"""Floats with NaN for missing values, or strings with dtype object."""

RELATIVE_TOLERANCE = 1e-5
"""Twice the rounding error of 6 significant digits, as `%g` writes them."""
_MAX_DECIMALS = 12
_MISSING_COORDINATE = 1e9


def encode_categories(column: Column) -> NDArray[np.int64]:
    """Return a code for each string in `column`. All missing-value markers share one code."""
    codes = assign_group_ids(column.tolist()).numpy()
    distinct_values = column[np.unique(codes, return_index=True)[1]]
    is_missing = np.array([value.casefold() in MISSING_MARKERS for value in distinct_values])
    return np.where(is_missing[codes], -1, codes)


def compute_row_ids(columns: Sequence[Column]) -> NDArray[np.int64]:
    """Return an id for each row. Rows share one if they are equal with fractions as float32."""
    matrix = np.empty((len(columns[0]), len(columns)))
    for index, column in enumerate(columns):
        if column.dtype == object:
            matrix[:, index] = encode_categories(column)
        elif _count_decimals(column) == 0:
            matrix[:, index] = column
        else:
            mantissas, exponents = np.frexp(column)
            matrix[:, index] = np.ldexp(mantissas.astype(np.float32).astype(float), exponents)
    # Adding zero turns -0.0 into 0.0, and the replacement gives every NaN the same bytes.
    matrix = np.nan_to_num(matrix + 0.0, copy=False, nan=np.inf)
    return assign_group_ids([row.tobytes() for row in matrix]).numpy()


def match_seen_rows(
    columns: Sequence[Column], row_ids: NDArray[np.int64], main_row_count: int
) -> NDArray[np.int64]:
    """Return `row_ids`, with each of the first `main_row_count` rows given its match's id.

    A match is a later row that is equal within rounding in every column.
    """
    from scipy.spatial import KDTree

    points = np.stack([_scale_to_tolerance(column, main_row_count) for column in columns], 1)
    seen_ids, seen_indices = np.unique(row_ids[main_row_count:], return_index=True)
    tree = KDTree(points[main_row_count + seen_indices], balanced_tree=False)
    distances, neighbours = tree.query(points[:main_row_count], p=np.inf, distance_upper_bound=1)
    matched_indices = np.flatnonzero(np.isfinite(distances))
    matched_ids = row_ids.copy()
    matched_ids[matched_indices] = seen_ids[neighbours[matched_indices]]
    return matched_ids


def _scale_to_tolerance(column: Column, main_row_count: int) -> Column:
    """Map `column` to coordinates in which values that are equal within rounding differ by < 1."""
    if column.dtype == object:
        return 2.0 * encode_categories(column)
    decimals = min(map(_count_decimals, np.split(column, [main_row_count])))
    absolute_tolerance = 0.51 * 10.0**-decimals if decimals <= _MAX_DECIMALS else 1e-30
    # The slope of this map at x is 1 / hypot(absolute_tolerance, RELATIVE_TOLERANCE * x).
    scaled = column.clip(-1e270, 1e270) * RELATIVE_TOLERANCE / absolute_tolerance
    return np.nan_to_num(np.arcsinh(scaled) / RELATIVE_TOLERANCE, nan=_MISSING_COORDINATE)


def _count_decimals(column: Column) -> int:
    """Return the number of decimals that `column` is rounded to, or `_MAX_DECIMALS` + 1."""
    fractions = column[np.abs(column) < 2**52]
    for decimals in range(_MAX_DECIMALS + 1):
        fractions = fractions[fractions != fractions.round(decimals)]
        if not len(fractions):
            return decimals
    return _MAX_DECIMALS + 1
