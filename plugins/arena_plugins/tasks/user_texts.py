"""The task for a user-supplied file of texts."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from pydantic import Field, model_validator

from arena import Dataset, InputError, Split
from arena_plugins.modalities.texts import (
    CLASSIFIER_RECIPE,
    ENCODER_RECIPE,
    Text,
    Texts,
    get_duplicate_keys,
)
from arena_plugins.user_data.base_task import describe_classes
from arena_plugins.user_data.half_retrieval import HalfRetrievalDataset, split_into_halves
from arena_plugins.user_data.row_matching import Column
from arena_plugins.user_data.sheet_task import SheetTask
from arena_plugins.user_data.training_overlap import TextWithKnownTrainingSet

EMBEDDING_NOTE = (
    "`label` is not set, so the service returns embeddings. Accuracy is retrieval AUC: how often "
    "the first half of a test text is closer to its own second half than to another text's."
)


class UserTexts(SheetTask):
    """Your own texts, in a CSV, Excel, Parquet, JSON Lines or plain text file.

    With `label` the service is a classifier. Without it the service returns embeddings, which are
    scored by how well the first half of a test text retrieves the second half.
    """

    name = "texts"
    text: str | None = Field(None, min_length=1, description="The text column. Default: `text`.")
    label: str | None = Field(None, min_length=1, description="The column to predict, if any.")

    @model_validator(mode="after")
    def _validate_classes(self) -> Self:
        if self.classes and self.label is None:
            raise ValueError(f"classes requires label, got classes={list(self.classes)} only")
        return self

    def load(self, data_dir: Path, seed: int) -> Dataset:
        tables, notes = self._read_tables(self.resolve_paths(data_dir), self.label)
        class_names: tuple[str, ...] = ()
        texts = Texts(np.concatenate([table["text"] for table in tables]))
        if self.label is None:
            labels, label_note = torch.zeros(len(texts), dtype=torch.int64), EMBEDDING_NOTE
        else:
            labels, class_names = self.encode_label_column("label", tables)
            label_note = describe_classes(class_names)
        rows, main_row_count = Split(texts, labels), len(tables[0]["text"])
        splits, split_notes = self.make_splits(
            rows[:main_row_count],
            seed,
            test_rows=None,
            seen_rows=rows[main_row_count:] if self.trained_on else None,
            get_row_keys=get_duplicate_keys,
        )
        pool_tables, pool_notes = self._read_tables(self.resolve_unlabelled_paths(data_dir), None)
        pool = Texts(text for table in pool_tables for text in table["text"])
        unlabelled_count, added_notes = self.add_unlabelled_rows(
            splits, pool, get_duplicate_keys, Text().cat
        )
        modality_class = TextWithKnownTrainingSet if self.trained_on else Text
        if self.label is None:
            splits["test"] = split_into_halves(_remove_duplicates(splits["test"].inputs))
            dataset_class: type[Dataset] = HalfRetrievalDataset
            modality, backbone, recipe = modality_class(), "word2vec", ENCODER_RECIPE
        else:
            dataset_class, backbone, recipe = Dataset, "ngram-bag", CLASSIFIER_RECIPE
            modality = modality_class(len(class_names), class_names=class_names)
        return dataset_class(
            modality=modality,
            backbone=backbone,
            budgets=(min(len(splits["public"]), 5000),),
            recipe=recipe,
            notes=(label_note, *notes, *split_notes, *pool_notes, *added_notes),
            unlabelled_count=unlabelled_count,
            **splits,
        )

    def _read_tables(
        self, paths: list[Path], label: str | None
    ) -> tuple[list[dict[str, Column]], list[str]]:
        """Return the rows of each of `paths` that have a text, and notes on the rest."""
        from arena_plugins.user_data.text_reader import read_texts

        tables, notes = [], []
        for path in paths:
            # A `.txt` file without labels has one text per line, whatever the column's name.
            is_plain = path.suffix.lower() == ".txt" and label != self.label
            table = read_texts(
                path, None if is_plain else self.text, label, self.get_sheet_options()
            )
            has_text = table["text"] != ""
            if not has_text.any():
                raise InputError(f"{path}: the column {self.text or 'text'!r} is empty.")
            if empty_count := int((~has_text).sum()):
                notes.append(f"Excluded {empty_count:,} rows of {path.name} that have no text.")
            tables.append({name: column[has_text] for name, column in table.items()})
        return tables, notes


def _remove_duplicates(test_texts: Texts) -> Texts:
    """Return one copy of each of `test_texts`, so that no text is its own distractor."""
    distinct = dict(zip(get_duplicate_keys(test_texts), test_texts.strings, strict=True))
    if len(distinct) < 2:
        raise InputError(
            f"The `test` split has {len(test_texts)} copies of one text, and requires two distinct "
            "texts. Remove the duplicates, or set a larger `test`."
        )
    return Texts(distinct.values())
