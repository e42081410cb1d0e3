"""Converts between a table's encoded features and a data frame in the units of its file."""

import csv
import io
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from arena import InputError, fold
from arena_plugins.modalities.source_columns import (
    MISSING_FEATURE,
    CategoricalColumn,
    NumericColumn,
)

Columns: TypeAlias = Sequence[CategoricalColumn | NumericColumn]


def decode_columns(columns: Columns, inputs: Tensor) -> list[NDArray[Any]]:
    """Return the values of each numeric column, and the codes of each categorical one."""
    features, start, decoded = inputs.numpy(force=True), 0, []
    for column in columns:
        if isinstance(column, CategoricalColumn):
            decoded.append(features[:, start : start + len(column.categories)].argmax(1))
            start += len(column.categories)
        else:
            decoded.append(column.decode_values(features[:, start]))
            start += 1
    return decoded


def decode_frame(columns: Columns, inputs: Tensor) -> Any:
    """Return the data frame that pandas would read from a file of `inputs`."""
    import pandas as pd

    return pd.DataFrame(
        {
            column.name: _parse_categories(column).take(values).reset_index(drop=True)
            if isinstance(column, CategoricalColumn)
            else values
            for column, values in zip(columns, decode_columns(columns, inputs), strict=True)
        }
    )


def encode_frame(columns: Columns, rows: Any) -> Tensor:
    """Return the features of a data frame, of a list of mappings, or of rows in column order."""
    import pandas as pd

    try:
        frame = pd.DataFrame(rows.numpy(force=True) if isinstance(rows, Tensor) else rows)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"inputs are not the rows of a table: {error}.") from None
    names = [column.name for column in columns]
    if list(frame.columns) == list(range(len(columns))):
        frame = frame.set_axis(names, axis=1)
    indices = {fold(str(name)): index for index, name in enumerate(frame.columns)}
    indices |= {name: index for index, name in enumerate(frame.columns) if name in names}
    blocks = []
    for column in columns:
        if (index := indices.get(column.name, indices.get(fold(column.name)))) is None:
            raise InputError(f"inputs lack the column {column.name!r}, of {names[:30]}.")
        if isinstance(column, CategoricalColumn):
            blocks.append(_encode_categories(column, frame.iloc[:, index]))
        else:
            blocks.append(_encode_numbers(column, frame.iloc[:, index]))
    return torch.from_numpy(np.concatenate(blocks, 1))


def _encode_numbers(column: NumericColumn, cells: Any) -> NDArray[np.float32]:
    try:
        values = cells.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The column {column.name!r} must be numeric: {error}.") from None
    standardized = (values - column.mean + 0.0) / column.scale
    if (np.abs(standardized) > np.finfo(np.float32).max).any():
        raise InputError(f"The column {column.name!r} has an infinite or too large value.")
    return np.where(np.isnan(values), MISSING_FEATURE, standardized).astype(np.float32)[:, None]


def _encode_categories(column: CategoricalColumn, cells: Any) -> NDArray[np.float32]:
    codes, indicators = _map_categories(column), np.zeros((len(cells), len(column.categories)), "f")
    values = cells.astype(object).where(cells.notna(), "")
    for row, value in enumerate(values):
        code = codes.get(value) if isinstance(value, Hashable) else None
        if (code := codes.get(fold(str(value))) if code is None else code) is None:
            raise InputError(
                f"The column {column.name!r} has the unknown category {value!r:.60}. "
                f"Known: {list(column.categories[:20])}."
            )
        indicators[row, code] = 1
    return indicators


@lru_cache(4096)
def _map_categories(column: CategoricalColumn) -> dict[object, int]:
    """Return the code of each category: folded, as pandas parses it, and as it is spelled."""
    parsed = _parse_categories(column)
    spellings = map(fold, column.categories), parsed.astype(object).where(parsed.notna(), "")
    return {
        value: code
        for values in (*spellings, column.categories)
        for code, value in enumerate(values)
    }


def _parse_categories(column: CategoricalColumn) -> Any:
    """Return the categories as pandas reads them from a file: strings, booleans or numbers."""
    import pandas as pd

    if column.is_text:
        return pd.Series([category or None for category in column.categories])
    stream = io.StringIO()
    csv.writer(stream).writerows([0, category] for category in column.categories)
    return pd.read_csv(io.StringIO(stream.getvalue()), header=None)[1]
