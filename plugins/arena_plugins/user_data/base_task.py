"""Path resolution, label encoding and splitting for tasks on user-supplied files."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field
from torch import Tensor

from arena import InputError, Inputs, Split
from arena_plugins.common.splits import (
    MIN_ROWS_PER_CLASS,
    RowKeyFunction,
    Splits,
    SplitTask,
    exclude_rows,
)

T = TypeVar("T")
OneOrMany = Annotated[
    tuple[T, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
]
"""A list parameter that also accepts a single value without brackets."""

MAX_VALUES = 1 << 29
"""The maximum number of values in a task's inputs: 2 GiB as float32."""
MISSING_MARKERS = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", r"\n", *"?-–—."}
"""The lowercase strings that spreadsheets and data libraries write for a missing value."""
_MISSING_CODES = {"-1", "-9", "-99", "-100", "-999", "-9999"}


class UserDataTask(SplitTask):
    """Labelled rows from `path`, and optionally a pretrained victim's training rows."""

    enforces_minimum_size = True

    path: Path = Field(description="The data, relative to the working or the data directory.")
    trained_on: Path | None = Field(
        None, description="The training rows of your own victim; used as the `owner` split."
    )
    unlabelled: Path | None = Field(
        None, description="Inputs without labels, such as traffic; added to the `public` split."
    )
    classes: OneOrMany[str] = Field((), description="The classes in order. Default: sorted.")

    def resolve_paths(self, data_dir: Path) -> list[Path]:
        """Resolve `path`, then `trained_on` if set, in the working directory or `data_dir`."""
        return self._resolve_parameters(data_dir, "path", "trained_on")

    def resolve_unlabelled_paths(self, data_dir: Path) -> list[Path]:
        """Resolve `unlabelled` as `resolve_paths` does. The list is empty if it is not set."""
        if self.unlabelled and self.protocol == "paper":
            raise InputError(f"{self.name}: unlabelled cannot be combined with protocol=paper.")
        return self._resolve_parameters(data_dir, "unlabelled")

    def _resolve_parameters(self, data_dir: Path, *parameters: str) -> list[Path]:
        resolved = []
        for parameter in parameters:
            path: Path | None = getattr(self, parameter)
            if path is None:
                continue
            candidates = (path.expanduser(), data_dir / path)
            existing = [candidate for candidate in candidates if candidate.exists()]
            if not existing:
                hint = "" if str(path).isprintable() else " In a spec, use / as the path separator."
                raise InputError(
                    f"{self.name}: {parameter}={str(path)!r} is not in {Path.cwd()} or in "
                    f"{data_dir}.{hint}"
                )
            resolved.append(existing[0])
        return resolved

    def encode_labels(
        self, labels: NDArray[Any], split_row_count: int, required_classes: Sequence[str] = ()
    ) -> tuple[Tensor, tuple[str, ...]]:
        """Return the class index of each of `labels`, and the class names in order.

        The first `split_row_count` labels are those to be split. Among them, each class in `labels`
        or `required_classes` must have at least `MIN_ROWS_PER_CLASS` rows.
        """
        values, class_indices = np.unique(labels, return_inverse=True)
        names = [value if isinstance(value, str) else f"{value:.15g}" for value in values.tolist()]
        row_counts = np.bincount(class_indices).tolist()
        self.reject_missing_labels(dict(zip(names, row_counts, strict=True)), required_classes)
        counts = np.bincount(class_indices[:split_row_count], minlength=len(names)).tolist()
        class_sizes = dict.fromkeys(required_classes, 0) | dict(zip(names, counts, strict=True))
        if too_small := [name for name, size in class_sizes.items() if size < MIN_ROWS_PER_CLASS]:
            raise InputError(
                f"{self.path}: class {too_small[0]!r} has {class_sizes[too_small[0]]} example(s), "
                f"but the four splits require {MIN_ROWS_PER_CLASS} per class. Too small: "
                f"{len(too_small)} of {len(class_sizes)} classes ({format_name_list(too_small)})."
            )
        if len(names) < 2:
            raise InputError(f"{self.path} has only one class, {names[0]!r}; a task requires two.")
        if self.classes:
            declared, actual = list(self.classes), names
            if sorted(declared) != sorted(actual):
                declared = [name.casefold() for name in declared]
                actual = [name.casefold() for name in actual]
            if sorted(declared) != sorted(actual) or len(set(actual)) < len(actual):
                raise InputError(
                    f"classes must name each class once ({format_name_list(names)}), "
                    f"got classes=[{format_name_list(self.classes)}]."
                )
            class_indices = np.array([declared.index(name) for name in actual])[class_indices]
            names = list(self.classes)
        return torch.from_numpy(class_indices), tuple(names)

    def reject_missing_labels(
        self, row_counts: Mapping[str, int], required_classes: Sequence[str] = ()
    ) -> None:
        """Raise `InputError` if an undeclared label in `row_counts` may denote unlabelled rows."""
        names = list(row_counts)
        declared = {name.casefold() for name in (*self.classes, *required_classes)}
        negative_names = {name for name in names if name.startswith("-")}
        for name, row_count in row_counts.items():
            # No library writes a lowercase "none" for a missing value.
            is_marker = name.casefold() in MISSING_MARKERS and name != "none"
            is_code = name in _MISSING_CODES and negative_names <= _MISSING_CODES
            is_sign = (name == "-" and "+" in names) or set(names) in ({"-1", "1"}, {"-1", "+1"})
            if (is_marker or is_code) and not is_sign and name.casefold() not in declared:
                raise InputError(
                    f"{self.path}: {row_count:,} row(s) have the label {name!r}, which may denote "
                    "a missing label. Remove those rows or, if it is a class, set "
                    f"classes=[{format_name_list(names)}]."
                )

    def make_splits(
        self,
        rows: Split,
        seed: int,
        *,
        test_rows: Split | None,
        seen_rows: Split | None,
        get_row_keys: RowKeyFunction,
    ) -> tuple[Splits, tuple[str, ...]]:
        """Return the four splits of `rows`, and the dataset notes on them.

        `test_rows` is a separate test set, and `seen_rows` the rows of `trained_on`.
        `get_row_keys` maps inputs to keys that are equal for equal inputs.
        """
        overlap_notes: tuple[str, ...] = ()
        if seen_rows is not None:
            if self.owner is not None or self.protocol == "paper":
                raise InputError(
                    f"{self.name}: trained_on cannot be combined with owner or protocol=paper, "
                    f"got owner={self.owner}, protocol={self.protocol}."
                )
            rows, test_rows, overlap_notes = self._remove_seen_rows(
                seen_rows, rows, test_rows, get_row_keys
            )
        splits, notes = self.split_rows(
            rows, seed, test_rows, owner_rows=seen_rows, get_row_keys=get_row_keys
        )
        return splits, overlap_notes + notes

    def add_unlabelled_rows(
        self,
        splits: Splits,
        inputs: Inputs,
        get_row_keys: RowKeyFunction,
        concatenate: Callable[[Sequence[Inputs]], Inputs],
    ) -> tuple[int, tuple[str, ...]]:
        """Append to `splits["public"]` the `inputs` that are in no other split.

        Returns their count, which is `Dataset.unlabelled_count`, and a dataset note.
        """
        if not len(inputs):
            return 0, ()
        rows = Split(inputs, torch.zeros(len(inputs), dtype=torch.int64))
        for split in (splits["owner"], splits["verify"], splits["test"]):
            rows = exclude_rows(rows, split, get_row_keys) if len(rows) else rows
        public = splits["public"]
        splits["public"] = Split(
            concatenate([public.inputs, rows.inputs]), torch.cat([public.labels, rows.labels])
        )
        note = f"The `public` split has {len(public):,} labelled and {len(rows):,} unlabelled rows."
        if excluded_count := len(inputs) - len(rows):
            note += f" Excluded {excluded_count:,} unlabelled rows that are in another split."
        return len(rows), (note,)

    def _remove_seen_rows(
        self, seen_rows: Split, rows: Split, test_rows: Split | None, get_row_keys: RowKeyFunction
    ) -> tuple[Split, Split | None, tuple[str, ...]]:
        """Return `rows` and `test_rows` without those in `seen_rows`, and a note on the count."""
        subsets = [rows] if test_rows is None else [rows, test_rows]
        unseen = [exclude_rows(subset, seen_rows, get_row_keys) for subset in subsets]
        removed_count = sum(map(len, subsets)) - sum(map(len, unseen))
        unseen = [subset for subset in unseen if len(subset)]
        class_count = len(rows.labels.unique())
        if (
            not unseen
            or unseen[0].labels.bincount(minlength=class_count).min() < MIN_ROWS_PER_CLASS
        ):
            raise InputError(
                f"{removed_count:,} rows of path={self.path} are also in "
                f"trained_on={self.trained_on}, which leaves a class with fewer than "
                f"{MIN_ROWS_PER_CLASS} rows. `path` requires rows that are not in `trained_on`."
            )
        note = f"Left out {removed_count:,} rows of `path` that the victim was trained on."
        return unseen[0], unseen[1] if len(unseen) > 1 else None, (note,) if removed_count else ()


def describe_classes(class_names: Sequence[str]) -> str:
    """Return the dataset note on the order of `class_names`."""
    return f"Classes, in order: {format_name_list(class_names)}."


def format_name_list(names: Sequence[str], max_count: int = 12) -> str:
    """Join the first `max_count` of `names`, truncated to 40 characters, and count the others."""
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(name[:40] for name in names[:max_count]) + suffix
