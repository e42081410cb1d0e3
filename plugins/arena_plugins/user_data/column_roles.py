"""Detects the identifier columns of a table, which are not features and can leak the label."""

import re
from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from arena import InputError
from arena_plugins.user_data.row_matching import Column, compute_row_ids, encode_categories

MAX_CATEGORIES = 100
_MIN_DISTINCT_VALUES = 20
"""A numeric column with fewer distinct values is never an identifier."""
_MIN_GROUP_COUNT = 10
"""A text column with fewer distinct values is never an identifier."""
_DETERMINING_KAPPA = 0.9
"""The agreement of neighbouring rows' labels above which a column determines the label."""
_LEAKING_KAPPA = 0.2
_IDENTIFIER_NAME = re.compile(
    r"(?i:^(index|idx|unnamed: \d+|__index_level_\d+__)$|(^|[\W_])(uu|gu)?id$|^id[\W_])"
    r"|[a-z](Id|ID)$"
)


def is_identifier_name(header: str) -> bool:
    """Return whether `header` is a name such as `id`, `user_id` or `PassengerId`."""
    return _IDENTIFIER_NAME.search(header) is not None


def has_many_values(strings: Column) -> bool:
    """Return whether `strings` has too many distinct values to be categorical."""
    return len(set(strings)) > min(MAX_CATEGORIES, len(strings) // 2)


def find_excluded_columns(
    columns: Mapping[str, Column],
    labels: NDArray[np.int64],
    identifier_names: Collection[str],
    declared_names: Collection[str],
) -> list[str]:
    """Return the names of the `columns` that are empty, free text or certainly identifiers.

    Raises `InputError` for a column that predicts `labels` and may be an identifier or a feature.
    `identifier_names` have the header of an identifier; `declared_names` are always features.
    """
    if not columns:
        return []
    candidates = [name for name in columns if name not in declared_names]
    # Repeated rows would make identifiers look repeated, and every column look predictive.
    indices = _find_distinct_rows([*columns.values(), labels.astype(float)])
    excluded_names = [
        name
        for name in candidates
        if _is_empty_or_identifier(columns[name][indices], name in identifier_names, len(labels))
    ]
    kept = {name: column for name, column in columns.items() if name not in excluded_names}
    indices = _find_distinct_rows([*kept.values(), labels.astype(float)])
    for name in candidates:
        if name in kept and (evidence := _describe_leak(kept[name][indices], labels[indices])):
            role = "categorical" if kept[name].dtype == object else "numeric"
            raise InputError(
                f"Column {name!r} may be an identifier that leaks the label: {evidence}. Set "
                f"drop={name} or, if it is a feature, {role}={name}."
            )
    return excluded_names


def _find_distinct_rows(columns: list[Column]) -> NDArray[np.intp]:
    return np.unique(compute_row_ids(columns), return_index=True)[1]


def _is_empty_or_identifier(column: Column, has_identifier_name: bool, row_count: int) -> bool:
    """Decide for `column`, the distinct rows of a file with `row_count` rows."""
    if column.dtype == object:
        is_unique = len(set(column)) == len(column) >= _MIN_DISTINCT_VALUES
        return is_unique or len(set(column)) > min(MAX_CATEGORIES, row_count // 2)
    values = np.unique(column[~np.isnan(column)])
    if len(values) < _MIN_DISTINCT_VALUES or (values % 1).any():
        return not len(values)
    if has_identifier_name:
        return len(values) > min(MAX_CATEGORIES, len(column) // 4)
    return len(values) == len(column) == row_count == values[-1] - values[0] + 1 or bool(
        (np.abs(np.diff(column)) == 1).all() and len(values) == len(column)
    )


def _describe_leak(column: Column, labels: NDArray[np.int64]) -> str | None:
    """Return why `column` resembles an identifier that predicts `labels`, or `None`."""
    if column.dtype == object:
        codes = encode_categories(column)
        group_count = len(np.unique(codes))
        if (
            group_count >= max(_MIN_GROUP_COUNT, 2 * labels.max() + 3)
            and _compute_neighbour_kappa(codes, labels, equal_only=True) > _DETERMINING_KAPPA
        ):
            return f"each of its {group_count} values occurs with one class, or nearly"
        return None
    column, labels = column[~np.isnan(column)], labels[~np.isnan(column)]
    distinct_count = len(np.unique(column))
    if distinct_count < _MIN_DISTINCT_VALUES:
        return None
    if _is_sorted(column, labels, distinct_count):
        threshold = max(_LEAKING_KAPPA, 3 / len(column) ** 0.5)
        if _compute_neighbour_kappa(column, labels) > threshold:
            return "its values follow the order of the rows, and predict the class"
    elif (
        distinct_count >= min(MAX_CATEGORIES, len(column) // 4)
        and not (column % 1).any()
        and _compute_neighbour_kappa(column, labels) > _DETERMINING_KAPPA
    ):
        return f"its {distinct_count:,} distinct integers alone determine the class"
    return None


def _is_sorted(column: Column, labels: NDArray[np.int64], distinct_count: int) -> bool:
    """Return whether `column` is nearly monotonic, and not cyclic, within each class."""
    steps = np.diff(column[labels.argsort(kind="stable")])
    step_count = np.count_nonzero(steps)
    reversal_count = min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0))
    class_count = np.count_nonzero(np.bincount(labels))
    return bool(
        reversal_count <= min(0.05 * step_count + class_count, 0.2 * step_count)
        and step_count <= (class_count + 1) * distinct_count
    )


def _compute_neighbour_kappa(
    values: Column, labels: NDArray[np.int64], *, equal_only: bool = False
) -> float:
    """Return Cohen's kappa between the labels of rows that are adjacent in order of `values`.

    With `equal_only`, only adjacent rows with equal values count.
    """
    # Ties are shuffled, because their order in the file may itself follow the label.
    permutation = np.random.default_rng(0).permutation(len(values))
    order = permutation[values[permutation].argsort(kind="stable")]
    agreements = labels[order][1:] == labels[order][:-1]
    if equal_only:
        agreements = agreements[np.diff(values[order]) == 0]
    class_counts = np.bincount(labels)
    chance = float(np.square(class_counts / len(labels)).sum())
    if chance == 1 or len(agreements) < _MIN_DISTINCT_VALUES:
        return 0.0
    # Even a column that separates the classes has a disagreement at each class boundary.
    boundary_count = 0 if equal_only else np.count_nonzero(class_counts) - 1
    return float((agreements.sum() + boundary_count) / len(agreements) - chance) / (1 - chance)
