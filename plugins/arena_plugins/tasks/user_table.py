"""The task for a user-supplied table."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import Dataset, InputError, Recipe, Split
from arena_plugins.common.splits import map_inputs
from arena_plugins.modalities.regularized_table import RegularizedTable, select_linearity
from arena_plugins.modalities.source_columns import (
    MAX_EXACT_VALUES,
    MISSING_FEATURE,
    CategoricalColumn,
    NumericColumn,
)
from arena_plugins.user_data.base_task import (
    MAX_VALUES,
    OneOrMany,
    describe_classes,
    format_name_list,
)
from arena_plugins.user_data.column_roles import find_excluded_columns
from arena_plugins.user_data.row_matching import Column, compute_row_ids, match_seen_rows
from arena_plugins.user_data.sheet_task import SheetTask
from arena_plugins.user_data.training_overlap import TableWithKnownTrainingSet

if TYPE_CHECKING:
    from arena_plugins.user_data.table_reader import TableFile, TableOptions

_LINEARITY_NOTE = (
    "Supervised training penalises nonlinearity (linearity={:g}): on the `owner` split, an "
    "unpenalised network does not beat logistic regression."
)


class _Features(NamedTuple):
    columns: dict[str, Column]
    labels: Tensor
    """The class index of each row of `path` and `trained_on`."""
    class_names: tuple[str, ...]
    main_row_count: int
    """The number of rows of `path`."""
    file: "TableFile"
    """The file whose headers a victim was trained on."""
    spellings: dict[str, dict[str, str]]
    """For each categorical column, how the files spell each value."""
    notes: list[str]


class UserTable(SheetTask):
    """Your own CSV, Excel or Parquet table, with numeric and categorical columns.

    Numeric columns are standardised with the statistics of the `owner` split, whose mean also
    replaces missing values. Categorical columns are one-hot encoded, and identifier columns are
    dropped. The dataset's notes list how each column was treated.
    """

    name = "table"
    duplicates_hint = " If equal rows are separate observations, set duplicates=independent."
    label: str = Field("label", min_length=1, description="The column to predict.")
    categorical: OneOrMany[str] = Field((), description="Columns to always read as categorical.")
    numeric: OneOrMany[str] = Field((), description="Numeric columns that are not identifiers.")
    drop: OneOrMany[str] = Field((), description="Columns to exclude.")
    duplicates: Literal["grouped", "independent"] = Field(
        "grouped", description="`independent`: equal rows may be in different splits."
    )
    linearity: float | None = Field(
        None, ge=0, description="Weight of the penalty on nonlinearity. Default: cross-validated."
    )

    def load(self, data_dir: Path, seed: int) -> Dataset:
        features = self._read_features(data_dir)
        columns, labels, main_row_count = features.columns, features.labels, features.main_row_count
        all_row_ids = compute_row_ids(list(columns.values()))
        row_ids = all_row_ids[: len(labels)]
        if self.trained_on:
            labelled_columns = [column[: len(labels)] for column in columns.values()]
            row_ids = match_seen_rows(labelled_columns, row_ids, main_row_count)
        if self.duplicates == "independent":
            row_ids = _separate_repeated_rows(row_ids, main_row_count)
            all_row_ids = np.arange(len(all_row_ids))
        rows = Split(torch.arange(len(labels)), labels)
        index_splits, split_notes = self.make_splits(
            rows[:main_row_count],
            seed,
            test_rows=None,
            seen_rows=rows[main_row_count:] if self.trained_on else None,
            get_row_keys=lambda indices: row_ids[indices.numpy()].tolist(),
        )
        unlabelled_count, pool_notes = self.add_unlabelled_rows(
            index_splits,
            torch.arange(len(labels), len(all_row_ids)),
            lambda indices: all_row_ids[indices.numpy()].tolist(),
            lambda batches: torch.cat(list(batches)),
        )
        owner_indices = index_splits["owner"].inputs
        inputs, fields = _encode_features(columns, owner_indices)
        splits = map_inputs(lambda indices: inputs[indices], index_splits)
        batch_size = 64 if len(owner_indices) < 5000 else 256
        recipe = Recipe(epochs=15, min_steps=100, batch_size=batch_size, lr=0.01, sgd_lr=0.1)
        notes, linearity = (*split_notes, *pool_notes, *features.notes), self.linearity
        if linearity is None:
            linearity = select_linearity(splits["owner"], row_ids[owner_indices.numpy()], recipe)
            if linearity:
                notes = (_LINEARITY_NOTE.format(linearity), *notes)
        modality_class = TableWithKnownTrainingSet if self.trained_on else RegularizedTable
        return Dataset(
            modality=modality_class(
                len(features.class_names),
                *fields,
                linearity=linearity,
                class_names=features.class_names,
                columns=_describe_source_columns(features, *fields),
            ),
            backbone="mlp",
            budgets=(5000,),
            recipe=recipe,
            notes=notes,
            unlabelled_count=unlabelled_count,
            **splits,
        )

    def _make_table_options(self) -> "TableOptions":
        from arena_plugins.user_data.table_reader import TableOptions

        return TableOptions(
            label=self.label,
            categorical=self.categorical,
            numeric=self.numeric,
            drop=self.drop,
            is_case_sensitive=bool(self.case_sensitive),
            sheet_options=self.get_sheet_options(),
        )

    def _read_features(self, data_dir: Path) -> _Features:
        """Return the rows of `path`, then of `trained_on`, then of `unlabelled`.

        The column order of `trained_on`, which the victim was trained on, takes precedence.
        """
        from arena_plugins.user_data.table_reader import read_columns, read_unlabelled_columns

        options = self._make_table_options()
        label = options.normalize_name(self.label)
        files = [read_columns(path, options) for path in self.resolve_paths(data_dir)]
        tables = [file.columns for file in files]
        main_row_count = len(tables[0][label])
        labels, class_names = self.encode_label_column(label, tables)
        excluded_names = find_excluded_columns(
            {name: column for name, column in tables[0].items() if name != label},
            labels[:main_row_count].numpy(),
            files[0].identifier_names,
            set(options.get_roles()),
        )
        excluded_names += [name for name in files[-1].identifier_names if name not in tables[0]]
        names = [
            name
            for name in {**tables[-1], **tables[0]}
            if name != label and name not in excluded_names
        ]
        if not names:
            raise InputError(
                f"{self.path} has no feature column to predict label={self.label!r}. "
                + " ".join(_describe_columns({}, excluded_names))
            )
        for path in self.resolve_unlabelled_paths(data_dir):
            shared_names = [name for name in names if name in tables[0]]
            tables.append(read_unlabelled_columns(path, options, files[0], shared_names))
        columns = {name: self.merge_column(name, tables) for name in names}
        spellings = {
            name: dict(zip(column, np.concatenate([table[name] for table in tables]), strict=True))
            for name, column in columns.items()
            if column.dtype == object
        }
        notes = [describe_classes(class_names), *_describe_columns(columns, excluded_names)]
        return _Features(columns, labels, class_names, main_row_count, files[-1], spellings, notes)


def _separate_repeated_rows(row_ids: Column, main_row_count: int) -> Column:
    """Return a distinct id for each row, except for the rows that `trained_on` must exclude.

    Those occur in both files, and only once in either: a value that is repeated in both is
    frequent enough to occur in an independent sample.
    """
    main_counts, seen_counts = (
        np.bincount(ids, minlength=len(row_ids)) for ids in np.split(row_ids, [main_row_count])
    )
    is_seen = np.minimum(main_counts, seen_counts)[row_ids] == 1
    return np.where(is_seen, row_ids, len(row_ids) + np.arange(len(row_ids)))


def _encode_features(
    columns: dict[str, Column], owner_indices: Tensor
) -> tuple[Tensor, tuple[tuple[int, ...], tuple[float, ...], tuple[float, ...]]]:
    """Return the features, standardised by the rows `owner_indices`, and the fields of `Table`."""
    blocks: list[Tensor] = []
    source_columns: list[int] = []
    means: list[float] = []
    scales: list[float] = []
    for column_index, (name, column) in enumerate(columns.items()):
        categories = sorted(set(column)) if column.dtype == object else []
        width = len(categories) if categories else 1
        if len(column) * (len(source_columns) + width) > MAX_VALUES:
            raise InputError(
                f"With column {name!r}, the table exceeds the limit of {MAX_VALUES:,} values."
            )
        mean, scale = 0.0, 1.0
        if categories:
            codes = {category: code for code, category in enumerate(categories)}
            block = F.one_hot(torch.tensor([codes[category] for category in column]), width).float()
        else:
            values = torch.tensor(column)
            observed = values[owner_indices][~values[owner_indices].isnan()]
            if len(observed):
                mean = float(observed.mean())
                if observed.min() < observed.max():
                    scale = float(observed.std(correction=0))
            block = torch.where(values.isnan(), MISSING_FEATURE, (values - mean + 0.0) / scale)
            block = block.float()[:, None]
            if not (block.isfinite().all() and np.isfinite(scale)):
                raise InputError(f"The values in column {name!r} are too large to standardise.")
        blocks.append(block)
        source_columns += [column_index] * width
        means += [mean] * width
        scales += [scale] * width
    return torch.cat(blocks, 1), (tuple(source_columns), tuple(means), tuple(scales))


def _describe_source_columns(
    features: _Features,
    source_columns: Sequence[int],
    mean: Sequence[float],
    scale: Sequence[float],
) -> tuple[CategoricalColumn | NumericColumn, ...]:
    """Return what inverts `_encode_features`, whose fields are the other arguments."""
    statistics = dict(zip(source_columns, zip(mean, scale, strict=True), strict=True))
    max_count = MAX_EXACT_VALUES // len(features.columns)
    columns: list[CategoricalColumn | NumericColumn] = []
    for index, (name, values) in enumerate(features.columns.items()):
        header = features.file.headers[name]
        if spellings := features.spellings.get(name):
            categories = tuple(spellings[value] for value in sorted(spellings))
            columns.append(CategoricalColumn(header, categories, name in features.file.text_names))
        else:
            columns.append(NumericColumn.from_values(header, values, max_count, *statistics[index]))
    return tuple(columns)


def _describe_columns(columns: dict[str, Column], excluded_names: list[str]) -> list[str]:
    """Return the dataset notes that list how each column was treated."""
    numeric = [name for name, column in columns.items() if column.dtype != object]
    groups = {
        "Numeric columns": numeric,
        "Categorical columns": [name for name in columns if name not in numeric],
        "Missing values replaced by the mean": [
            name for name in numeric if np.isnan(columns[name]).any()
        ],
        "Excluded as identifiers, dates, free text or empty": excluded_names,
    }
    return [f"{title}: {format_name_list(names)}." for title, names in groups.items() if names]
