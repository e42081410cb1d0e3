"""Converts each modality's inputs to what a user's prediction function expects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor

import arena
from arena import InputError
from arena_plugins.modalities.images import Images, to_pixels
from arena_plugins.modalities.source_columns import CategoricalColumn, NumericColumn
from arena_plugins.modalities.table_frames import decode_columns, decode_frame
from arena_plugins.modalities.texts import Text, Texts
from arena_plugins.user_data.base_task import format_name_list


@dataclass(frozen=True)
class TextEncoder:
    """Passes a list of strings."""

    identity = "text"

    def get_row_keys(self, inputs: Texts) -> Sequence[bytes]:
        return Text().rows(inputs)

    def encode_inputs(self, inputs: Texts, function: Callable[..., Any]) -> list[str]:
        return list(inputs.strings)


@dataclass(frozen=True)
class ImageEncoder:
    """Passes `(pixels - mean) / std` in `layout`, or 8-bit pixels for `uint8` and `pil`."""

    modality: Images
    layout: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def identity(self) -> object:
        shape = self.modality.channels, self.modality.height, self.modality.width
        return shape, self.layout, self.mean, self.std

    def get_row_keys(self, inputs: Tensor) -> Sequence[bytes]:
        return self.modality.rows(inputs)

    def encode_inputs(self, inputs: Tensor, function: Callable[..., Any]) -> Any:
        images = inputs.detach().cpu().permute(0, 2, 3, 1)
        if self.layout in ("uint8", "pil"):
            pixels = to_pixels(images.clamp(0, 1)).contiguous().numpy()
            if self.layout == "uint8":
                return pixels
            from PIL import Image

            return [
                Image.fromarray(image.squeeze(2) if image.shape[2] == 1 else image)
                for image in pixels
            ]
        images = (images - torch.tensor(self.mean)) / torch.tensor(self.std)
        if self.layout == "nchw":
            images = images.permute(0, 3, 1, 2)
        return (images.flatten(1) if self.layout == "flat" else images).contiguous().numpy()


@dataclass(frozen=True)
class TableEncoder:
    """Passes the file's columns, in the file's units, as a data frame or an array."""

    columns: tuple[CategoricalColumn | NumericColumn, ...]
    layout: str | None
    """`frame` or `array`; `None` for a frame, unless an estimator was fitted on an array."""

    @property
    def identity(self) -> object:
        return [column.name for column in self.columns], self.layout

    def get_row_keys(self, inputs: Tensor) -> Sequence[bytes]:
        """Return keys of the decoded values, which do not depend on the split."""
        words = []
        for column, values in zip(self.columns, decode_columns(self.columns, inputs), strict=True):
            if isinstance(column, CategoricalColumn):
                hashes = [xxhash.xxh3_64_intdigest(text.encode()) for text in column.categories]
                words.append(np.array(hashes, np.uint64)[values])
            else:
                words.append(values.astype(float).view(np.uint64))
        return [row.tobytes() for row in np.stack(words, 1)]

    def encode_inputs(self, inputs: Tensor, function: Callable[..., Any]) -> Any:
        frame = decode_frame(self.columns, inputs)
        if names_by_feature := self.match_features(function):
            frame = frame[list(names_by_feature.values())].set_axis(list(names_by_feature), axis=1)
        elif self.layout is None and arena.get_estimator_attribute(function, "n_features_in_"):
            return frame.to_numpy(copy=True)
        return frame.to_numpy(copy=True) if self.layout == "array" else frame

    def match_features(self, function: Callable[..., Any]) -> dict[str, str]:
        """Return the column of each feature that an estimator names. Raise if one has none."""
        names = [column.name for column in self.columns]
        features = arena.get_estimator_attribute(function, "feature_names_in_")
        if features is None:
            feature_count = arena.get_estimator_attribute(function, "n_features_in_")
            if feature_count not in (None, len(names)):
                raise InputError(
                    f"The model was fitted on {feature_count} features, but the task has "
                    f"{len(names)} columns: {format_name_list(names, 30)}. Set the task's drop, "
                    "numeric or categorical, or include the preprocessing in the model."
                )
            return {}
        columns = {arena.fold(name): name for name in names} | {name: name for name in names}
        matches = {
            name: columns.get(name) or columns.get(arena.fold(name), "") for name in features
        }
        if missing := [name for name, column in matches.items() if not column]:
            raise InputError(
                f"The model was fitted on the column {missing[0]!r}, but the task has only "
                f"{format_name_list(names, 30)}. If the task excluded it as an identifier, add it "
                "to the task's numeric or categorical."
            )
        return matches
