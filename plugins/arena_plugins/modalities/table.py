"""Rows of a table: float32 tensors [n, features], standardised, with categories one-hot."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from arena import Modality, exportable
from arena_plugins.modalities.source_columns import CategoricalColumn, NumericColumn
from arena_plugins.modalities.table_frames import decode_frame, encode_frame


@exportable("table")
@dataclass(frozen=True)
class Table(Modality):
    """For each feature, the index of its source column and its standardisation parameters."""

    name = "table"
    source_columns: tuple[int, ...]
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    columns: tuple[CategoricalColumn | NumericColumn, ...] = field(
        default=(), kw_only=True, repr=False, compare=False
    )
    """The source columns, if the table was read from a file."""

    def list_columns(self) -> tuple[CategoricalColumn | NumericColumn, ...]:
        """Return `columns`, or for a task without a file one numeric column for each feature."""
        return self.columns or tuple(
            NumericColumn(f"x{index}", mean, scale, np.empty(0), False, False)
            for index, (mean, scale) in enumerate(zip(self.mean, self.scale, strict=True))
        )

    def parse_inputs(self, values: Any) -> Tensor:
        """Accept a data frame, a list of mappings, or rows in column order, in the file's units."""
        return encode_frame(self.list_columns(), values)

    def format_inputs(self, inputs: Tensor) -> Any:
        return decode_frame(self.list_columns(), inputs)

    def abstract(self, like: Tensor, rng: torch.Generator) -> Tensor:
        """Sample each source column from its own random row, so that categories stay one-hot."""
        shape = (len(like), self.source_columns[-1] + 1)
        row_indices = torch.randint(len(like), shape, generator=rng, device=rng.device)
        return like.gather(0, row_indices[:, list(self.source_columns)])

    def perturb_inputs(self, inputs: Tensor, rng: torch.Generator) -> Tensor:
        """Add noise to the numeric features. Indicators, which take two values, are kept."""
        is_indicator = ((inputs == inputs.amin(0)) | (inputs == inputs.amax(0))).all(0)
        return torch.where(is_indicator, inputs, super().perturb_inputs(inputs, rng))
