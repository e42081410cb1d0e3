"""Validates text labels, where a different spelling would silently become a different class."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arena.contracts.errors import InputError
from arena.io.csv_reader import fold

MIN_RENAMED_ROWS = 5
"""The minimum number of rows that shows that a model uses a different name for a class."""


def normalize_labels(labels: NDArray[Any]) -> NDArray[Any]:
    """Return the text `labels` with letter case and whitespace normalized by `fold`."""
    unique_labels, inverse_indices = np.unique(labels, return_inverse=True)
    return np.array(list(map(fold, unique_labels.tolist())))[inverse_indices]


def find_unshared_labels(
    model_names: Sequence[str], label_arrays: Sequence[NDArray[Any]]
) -> list[str]:
    """Return the labels that the owner, at index 0, has in common with no other model.

    Raises `InputError` if one of them appears to be a misspelling or a synonym of another class.
    """
    label_sets = [set(labels.tolist()) for labels in label_arrays]
    shared_labels = label_sets[0] & set().union(*label_sets[1:])
    unshared_labels = set().union(*label_sets) - shared_labels
    for name, labels, label_set in zip(model_names, label_arrays, label_sets, strict=True):
        for label in sorted(label_set & unshared_labels):
            row_mask = labels == label
            intended_label = _find_similar_label(label, shared_labels)
            if not intended_label:
                intended_label = _find_renamed_label(label_arrays[0][row_mask], label_set)
            if intended_label:
                raise InputError(
                    f"{name} has the label {label!r} in {row_mask.sum()} row(s), first at row "
                    f"index {row_mask.argmax()}, which seems to denote the class "
                    f"{intended_label!r}. Spell each class identically in all files; if these are "
                    "two classes, save the labels as integers."
                )
    return sorted(unshared_labels)


def _find_similar_label(label: str, candidates: Iterable[str]) -> str | None:
    """Return a candidate about one edit from `label` that differs in more than its digits."""
    cutoff = min(0.8, 0.99 - 1 / max(len(label), 2))
    for match in get_close_matches(label, candidates, cutoff=cutoff):
        if re.sub(r"\d+", "0", match) != re.sub(r"\d+", "0", label):
            return match
    return None


def _find_renamed_label(owner_labels: NDArray[Any], model_label_set: set[str]) -> str | None:
    """Return the majority label of `owner_labels`, if it is absent from `model_label_set`."""
    ((majority_label, row_count),) = Counter(owner_labels.tolist()).most_common(1)
    is_majority = row_count >= max(MIN_RENAMED_ROWS, len(owner_labels) / 2)
    return majority_label if is_majority and majority_label not in model_label_set else None
