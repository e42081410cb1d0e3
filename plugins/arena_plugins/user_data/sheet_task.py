"""The parameters and label handling of tasks that read named columns from a file."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ConfigDict, Field
from torch import Tensor

from arena import InputError, SheetOptions, fold
from arena_plugins.user_data.base_task import UserDataTask
from arena_plugins.user_data.row_matching import Column


class SheetTask(SheetOptions, UserDataTask):
    """A task whose files are read with `read_sheet`, or are in a columnar format."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    case_sensitive: bool | None = Field(
        None, description="Whether `A` and `a` are different values. Default: an error."
    )

    def files(self, data_dir: Path) -> Sequence[Path]:
        return self.resolve_paths(data_dir) + self.resolve_unlabelled_paths(data_dir)

    def get_sheet_options(self) -> dict[str, Any]:
        """Return the keyword arguments of `read_sheet`."""
        return {name: getattr(self, name) for name in SheetOptions.model_fields}

    def encode_label_column(
        self, name: str, tables: Sequence[dict[str, Column]]
    ) -> tuple[Tensor, tuple[str, ...]]:
        """Apply `encode_labels` to the column `name` of `tables`: `path`, then `trained_on`."""
        values = self.merge_column(name, tables)
        if values.dtype == object:
            self.reject_missing_labels(Counter(np.concatenate([table[name] for table in tables])))
        return self.encode_labels(values, len(tables[0][name]))

    def merge_column(self, name: str, tables: Sequence[dict[str, Column]]) -> Column:
        """Concatenate the column `name` of `tables`, and apply `case_sensitive` to its strings."""
        if any(name not in table or table[name].dtype != tables[0][name].dtype for table in tables):
            raise InputError(
                f"Column {name!r} must be present with the same type in path={self.path} "
                f"and trained_on={self.trained_on}."
            )
        column = np.concatenate([table[name] for table in tables])
        if column.dtype != object or self.case_sensitive:
            return column
        folded = {value: fold(value) for value in dict.fromkeys(column)}
        spellings: dict[str, str] = {}
        for value, key in folded.items():
            if spellings.setdefault(key, value) != value and self.case_sensitive is None:
                raise InputError(
                    f"{self.path}: column {name!r} has both {spellings[key]!r} and {value!r}. Set "
                    "case_sensitive=true if they are different values, else case_sensitive=false."
                )
        return np.array([folded[value] for value in column], object)
