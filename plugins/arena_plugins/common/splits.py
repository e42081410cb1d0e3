"""The four-way split shared by labelled tasks."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias, TypedDict

import torch
from pydantic import Field
from torch import Tensor

from arena import InputError, Inputs, Modality, Split, Task

RowKeyFunction: TypeAlias = Callable[[Any], Sequence[Hashable]]
"""Maps a batch of inputs to one key per row. Rows with equal keys are duplicates."""

MIN_ROWS_PER_CLASS = 10
MIN_VERIFY_ROWS = 8
PAPER_NOTE = (
    "Paper protocol: thieves and strangers use the owner's own inputs, and verification uses "
    "rows of the original test set."
)


class Splits(TypedDict):
    """The four splits, as keyword arguments for `Dataset`."""

    owner: Split
    public: Split
    verify: Split
    test: Split


def to_splits(by_name: Mapping[str, Split]) -> Splits:
    """Return the four splits in `by_name` as a typed record."""
    return Splits(
        owner=by_name["owner"],
        public=by_name["public"],
        verify=by_name["verify"],
        test=by_name["test"],
    )


def map_inputs(transform: Callable[[Tensor], Inputs], splits: Splits) -> Splits:
    """Return `splits` with `transform` applied to the inputs of each, and the same labels."""

    def transform_split(split: Split) -> Split:
        return Split(transform(split.inputs), split.labels)

    return Splits(
        owner=transform_split(splits["owner"]),
        public=transform_split(splits["public"]),
        verify=transform_split(splits["verify"]),
        test=transform_split(splits["test"]),
    )


def make_stratified_order(
    labels: Tensor, rng: torch.Generator, weights: Tensor | None = None
) -> Tensor:
    """Return a random permutation in which every slice has the class proportions of `labels`.

    `weights` gives the number of rows that each element represents; by default 1.
    """
    permutation = torch.randperm(len(labels), generator=rng)
    class_order = permutation[labels[permutation].argsort(stable=True)]
    weights = torch.ones_like(labels) if weights is None else weights
    class_counts = labels.repeat_interleave(weights).bincount()
    sorted_labels, sorted_weights = labels[class_order], weights[class_order]
    class_starts = class_counts.cumsum(0) - class_counts
    rank_in_class = sorted_weights.cumsum(0) - sorted_weights - class_starts[sorted_labels]
    jitter = torch.rand(len(labels), generator=rng, dtype=torch.float64) * sorted_weights
    quantiles = (rank_in_class + jitter) / class_counts[sorted_labels]
    return class_order[quantiles.argsort()]


def get_tensor_row_keys(inputs: Tensor) -> Sequence[bytes]:
    """Return the bytes of each row of `inputs`."""
    return Modality(classes=0).rows(inputs)


def assign_group_ids(keys: Sequence[Hashable]) -> Tensor:
    """Return an id for each of `keys`: equal for equal keys, and numbered by first occurrence."""
    ids: dict[Hashable, int] = {}
    return torch.tensor([ids.setdefault(key, len(ids)) for key in keys], dtype=torch.int64)


def exclude_rows(rows: Split, excluded_rows: Split, get_row_keys: RowKeyFunction) -> Split:
    """Return the `rows` whose inputs do not occur in `excluded_rows`."""
    excluded_keys = set(get_row_keys(excluded_rows.inputs))
    is_kept = [key not in excluded_keys for key in get_row_keys(rows.inputs)]
    return rows if all(is_kept) else rows[torch.tensor(is_kept).nonzero()[:, 0]]


def _select_groups(sizes: Tensor, capacity: int) -> Tensor:
    """Return a mask of the groups that first-fit packing of `sizes` puts in `capacity` rows."""
    is_selected = torch.zeros(len(sizes), dtype=torch.bool)
    while len(candidates := (~is_selected & (sizes <= capacity)).nonzero()[:, 0]):
        selected = candidates[sizes[candidates].cumsum(0) <= capacity]
        is_selected[selected] = True
        capacity -= int(sizes[selected].sum())
    return is_selected


class SplitTask(Task):
    """A task whose split sizes are parameters. An unset size follows `default_fractions`."""

    default_fractions: ClassVar[dict[str, float]] = {"owner": 0.3, "verify": 0.15, "test": 0.2}
    """Fractions of all rows. `public` gets the remainder, and `test` all of a separate test set."""
    enforces_minimum_size: ClassVar[bool] = False
    """Whether `split_rows` requires `MIN_ROWS_PER_CLASS` and `MIN_VERIFY_ROWS`."""
    duplicates_hint: ClassVar[str] = ""
    """Appended to an error that duplicate rows cause."""

    owner: int | None = Field(None, ge=2, description="Rows that the victim trains on.")
    public: int | None = Field(None, ge=2, description="Rows for strangers, thieves and clients.")
    verify: int | None = Field(None, ge=8, description="Rows for verifiers and monitors.")
    test: int | None = Field(None, ge=2, description="Rows for final metrics.")
    protocol: Literal["disjoint", "paper"] = Field(
        "disjoint", description="`paper`: thieves and strangers use the owner's inputs."
    )

    def split_rows(
        self,
        rows: Split,
        seed: int,
        test_rows: Split | None = None,
        *,
        owner_rows: Split | None = None,
        get_row_keys: RowKeyFunction = get_tensor_row_keys,
    ) -> tuple[Splits, tuple[str, ...]]:
        """Return stratified splits of `rows` that share no input, and the dataset notes on them.

        `test_rows` is the dataset's separate test set, if it has one; its inputs are removed from
        `rows`. `owner_rows` is a fixed `owner` split, whose inputs the caller has removed.
        """
        is_paper_protocol = self.protocol == "paper"
        if is_paper_protocol and self.public is not None:
            raise InputError(
                f"{self.name}: protocol=paper has no separate `public` split, "
                f"got public={self.public}."
            )
        rng = torch.Generator().manual_seed(seed)
        notes = [PAPER_NOTE] if is_paper_protocol else []
        splits: dict[str, Split] = {}
        class_count = int(rows.labels.max()) + 1 if len(rows) else 0
        if test_rows is not None:
            row_count, rows = len(rows), exclude_rows(rows, test_rows, get_row_keys)
            if removed_count := row_count - len(rows):
                notes.append(f"Excluded {removed_count:,} training rows that are in the test set.")
            sizes = {"verify": self.verify or len(test_rows) // 5} if is_paper_protocol else {}
            test_group_ids = assign_group_ids(get_row_keys(test_rows.inputs))
            splits = self._partition_rows(
                test_rows, test_group_ids, {**sizes, "test": self.test}, rng
            )
        group_ids = assign_group_ids(get_row_keys(rows.inputs))
        if duplicate_count := len(rows) - len(group_ids.unique()):
            notes.append(
                f"{duplicate_count:,} rows duplicate the input of another row. "
                "All copies of an input are in the same split."
            )
        if self.enforces_minimum_size:
            self._validate_class_sizes(rows.labels, group_ids, class_count)
        names = ["test", "verify", "owner"] + ([] if is_paper_protocol else ["public"])
        if owner_rows is not None:
            names.remove("owner")
        *sized_names, last_name = (name for name in names if name not in splits)
        sizes = {
            name: getattr(self, name) or round(len(rows) * self.default_fractions[name])
            for name in sized_names
        }
        splits |= self._partition_rows(
            rows, group_ids, {**sizes, last_name: getattr(self, last_name)}, rng
        )
        if owner_rows is not None:
            row_ids = torch.arange(len(owner_rows))
            splits |= self._partition_rows(owner_rows, row_ids, {"owner": None}, rng)
        if self.enforces_minimum_size and len(splits["verify"]) < MIN_VERIFY_ROWS:
            raise InputError(
                f"{self.name} has {len(rows)} rows to split, too few: the `verify` split gets "
                f"{len(splits['verify'])} and requires {MIN_VERIFY_ROWS}."
                + (self.duplicates_hint if duplicate_count else "")
            )
        return to_splits({"public": splits["owner"], **splits}), tuple(notes)

    def _validate_class_sizes(self, labels: Tensor, group_ids: Tensor, class_count: int) -> None:
        """Raise `InputError` if a class has fewer than `MIN_ROWS_PER_CLASS` distinct inputs."""
        distinct_labels = (group_ids * class_count + labels).unique() % class_count
        distinct_counts = distinct_labels.bincount(minlength=class_count)
        class_index = int(distinct_counts.argmin())
        if (distinct_count := int(distinct_counts[class_index])) < MIN_ROWS_PER_CLASS:
            row_count = int((labels == class_index).sum())
            raise InputError(
                f"{self.name}: the class at index {class_index} has {distinct_count} distinct "
                f"input(s) in {row_count} row(s) outside any test set, too few: the four splits "
                f"require {MIN_ROWS_PER_CLASS} per class."
                + (self.duplicates_hint if distinct_count < row_count else "")
            )

    def _partition_rows(
        self, rows: Split, group_ids: Tensor, sizes: Mapping[str, int | None], rng: torch.Generator
    ) -> dict[str, Split]:
        """Partition `rows` by `sizes`, in order. The last size may be `None`, for the remainder.

        Rows with equal `group_ids` stay together, so a split may be smaller than its size.
        """
        requested = ", ".join(
            f"{name}={'the remainder' if size is None else size}" for name, size in sizes.items()
        )
        group_sizes = group_ids.bincount()
        message = f"{self.name} has {len(rows)} rows to split, too few for {requested} "
        message += "(each split requires at least 2)."
        if len(group_sizes) < len(rows):
            message += f" Only {len(group_sizes)} are distinct.{self.duplicates_hint}"
        if sum(size or 0 for size in sizes.values()) > len(rows) or len(rows) < 2:
            raise InputError(message)
        rows_by_group, group_starts = group_ids.argsort(stable=True), group_sizes.cumsum(0)
        group_starts -= group_sizes
        groups = make_stratified_order(rows.labels[rows_by_group[group_starts]], rng, group_sizes)
        splits = {}
        for name, size in sizes.items():
            is_selected = _select_groups(group_sizes[groups], len(rows) if size is None else size)
            selected, groups = groups[is_selected], groups[~is_selected]
            lengths = group_sizes[selected]
            offsets = (group_starts[selected] + lengths - lengths.cumsum(0)).repeat_interleave(
                lengths
            )
            indices = rows_by_group[offsets + torch.arange(len(offsets))]
            if len(indices) < 2:
                raise InputError(message)
            splits[name] = rows[indices[torch.randperm(len(indices), generator=rng)]]
        return splits
