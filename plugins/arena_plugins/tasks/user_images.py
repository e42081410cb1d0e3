"""The task for user-supplied images."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, field_validator
from torch import Tensor

from arena import Dataset, InputError, LazyTensor, Recipe, Split
from arena_plugins.common.splits import map_inputs
from arena_plugins.modalities.images import Images
from arena_plugins.user_data.base_task import (
    OneOrMany,
    UserDataTask,
    describe_classes,
    format_name_list,
)
from arena_plugins.user_data.image_records import ImageRecord, normalize_name
from arena_plugins.user_data.training_overlap import ImagesWithKnownTrainingSet


class UserImages(UserDataTask):
    """Your own labelled images: class directories, Parquet, .npz or .npy.

    A subset named `test` is reserved for final metrics; all other images are split.
    """

    name = "images"
    label: str | None = Field(None, description="The Parquet column or the array of labels.")
    size: OneOrMany[Annotated[int, Field(ge=2, le=4096)]] = Field(
        (), max_length=2, description="Side or [height,width]. Default: the most common, up to 64."
    )
    colour: Literal["auto", "grey", "rgb"] = Field(
        "auto", description="`auto`: grey if all images are greyscale."
    )
    channels_first: bool | None = Field(None, description="For arrays with an ambiguous shape.")
    layout: Literal["auto", "classes", "subsets"] = Field(
        "auto", description="How to read directories that could be classes or subsets."
    )
    max_value: float | None = Field(
        None, gt=0, description="The value of white in arrays and in files of more than 8 bits."
    )
    flip: bool = Field(False, description="Augment with horizontal flips, which keep the class.")

    @field_validator("classes")
    @classmethod
    def _normalize_classes(cls, classes: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(normalize_name, classes))

    def files(self, data_dir: Path) -> Sequence[Path]:
        from arena_plugins.user_data.image_reader import list_input_files

        paths = self.resolve_paths(data_dir) + self.resolve_unlabelled_paths(data_dir)
        return [file for path in paths for file in list_input_files(path)]

    def load(self, data_dir: Path, seed: int) -> Dataset:
        from arena_plugins.user_data.image_loading import ImageLoader
        from arena_plugins.user_data.image_reader import read_image_collection

        collections = [
            read_image_collection(path, self.label, self.channels_first, self.layout)
            for path in self.resolve_paths(data_dir)
        ]
        main_collection = collections[0]
        seen_records = collections[1].records if self.trained_on else []
        test_records = [record for record in main_collection.records if record.is_test]
        train_records = [record for record in main_collection.records if not record.is_test]
        if not train_records:
            train_records, test_records = test_records, []
        records = [*train_records, *test_records, *seen_records]
        train_end, test_end = len(train_records), len(train_records) + len(test_records)
        labels, class_names = self.encode_labels(
            _collect_labels(records), train_end, main_collection.class_directories
        )
        unlabelled_records = []
        for path in self.resolve_unlabelled_paths(data_dir):
            collections.append(
                read_image_collection(path, None, self.channels_first, "auto", has_labels=False)
            )
            unlabelled_records = collections[-1].records
        pixels, digests, decoding_notes = ImageLoader(
            records + unlabelled_records,
            self.size,
            {"grey": 1, "rgb": 3}.get(self.colour),
            self.max_value,
        ).load_images()
        _, channels, height, width = pixels.shape
        min_side = min(height, width)
        modality_class = ImagesWithKnownTrainingSet if seen_records else Images
        modality = modality_class(
            int(labels.max()) + 1,
            channels,
            height,
            width,
            self.flip,
            min_side // 16,
            class_names=class_names,
        )

        def get_digests(indices: Tensor) -> list[int]:
            return [digests[index] for index in indices.tolist()]

        # Split the indices, so that the pixels are neither copied nor read again.
        rows = Split(torch.arange(len(records)), labels)
        index_splits, split_notes = self.make_splits(
            rows[:train_end],
            seed,
            test_rows=rows[train_end:test_end] if test_records else None,
            seen_rows=rows[test_end:] if seen_records else None,
            get_row_keys=get_digests,
        )
        unlabelled_count, pool_notes = self.add_unlabelled_rows(
            index_splits,
            torch.arange(len(records), len(digests)),
            get_digests,
            lambda batches: torch.cat(list(batches)),
        )
        notes = [*split_notes, *pool_notes, describe_classes(class_names), *decoding_notes]
        if skipped := [
            file.name for collection in collections for file in collection.skipped_files
        ]:
            notes.append(f"Skipped as not images of a class: {format_name_list(skipped, 3)}.")

        def select_images(indices: Tensor) -> Tensor:
            if isinstance(pixels, LazyTensor):  # Even a small split stays in the file.
                return modality.unpack(pixels.select_lazily(indices.numpy()))
            return modality.unpack(pixels[indices])

        splits = map_inputs(select_images, index_splits)
        min_steps = min(max(len(splits["owner"]) // 4, 100), 320)
        return Dataset(
            modality=modality,
            backbone="small-cnn" if min_side >= 16 else "mlp",
            budgets=(5000,),
            recipe=Recipe(epochs=6, min_steps=min_steps, lr=0.015, sgd_lr=0.2, weight_decay=0.1),
            notes=tuple(notes),
            unlabelled_count=unlabelled_count,
            **splits,
        )


def _collect_labels(records: Sequence[ImageRecord]) -> NDArray[Any]:
    labels = []
    for record in records:
        label = normalize_name(record.label) if isinstance(record.label, str) else record.label
        is_finite = isinstance(label, int | float) and math.isfinite(label)
        if not (is_finite or (isinstance(label, str) and label)):
            raise InputError(
                f"{record.location}: label must be a non-empty string or a finite number, "
                f"got {label!r}."
            )
        labels.append(label)
    return np.array(labels)
