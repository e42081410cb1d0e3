"""The Banking77 task: intent classification of customers' questions."""

import hashlib
import tempfile
import urllib.request
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path

import torch

from arena import Dataset, Download, InputError, Split, read_sheet
from arena_plugins.common.citations.datasets import CASANUEVA_2020
from arena_plugins.common.splits import SplitTask
from arena_plugins.modalities.texts import CLASSIFIER_RECIPE, Text, Texts, get_duplicate_keys

SOURCE_URL = (
    "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data"
)
BYTE_COUNTS = {"train.csv": 839_073, "test.csv": 239_961}
SHA256_DIGESTS = {
    "train.csv": "b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b",
    "test.csv": "d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d",
}


def _download_file(download: Download) -> None:
    """Write `download.source` to its destination atomically, if it has the expected digest."""
    name = download.destination.name
    with urllib.request.urlopen(download.source, timeout=30) as response:
        content = response.read(BYTE_COUNTS[name] + 1)
    if (digest := hashlib.sha256(content).hexdigest()) != SHA256_DIGESTS[name]:
        raise OSError(f"its SHA-256 digest is {digest}, expected {SHA256_DIGESTS[name]}")
    download.destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=download.destination.parent) as temp_directory:
        Path(temp_directory, name).write_bytes(content)
        Path(temp_directory, name).replace(download.destination)


def _read_questions(file: Path) -> tuple[list[str], list[str]]:
    """Return the `text` and `category` columns of the CSV `file`."""
    sheet = read_sheet(file, "text", header=True, delimiter=",", quoted=True)
    if sheet.names != ["text", "category"]:
        raise InputError(f"{file} must have the columns text and category, got {sheet.names}.")
    return sheet.columns[0].to_pylist(), sheet.columns[1].to_pylist()


class Banking77(SplitTask):
    """13,083 English questions to a bank, in 77 intents.

    `test` is the official test set. Training questions that also occur in it are excluded.
    """

    name = "banking77"
    citation = CASANUEVA_2020
    default_fractions = {"owner": 0.45, "verify": 0.1}

    def list_downloads(self, data_dir: Path) -> Sequence[Download]:
        return [
            Download(f"{SOURCE_URL}/{name}", data_dir / "banking77" / name, byte_count)
            for name, byte_count in BYTE_COUNTS.items()
            if not (data_dir / "banking77" / name).is_file()
        ]

    def files(self, data_dir: Path) -> Sequence[Path]:
        for download in self.list_downloads(data_dir):
            try:
                _download_file(download)
            except (OSError, HTTPException) as error:
                raise InputError(
                    f"{download.destination} is missing, and downloading it failed ({error}). "
                    f"Save {download.source} there, or set --data-dir or ARENA_DATA to another "
                    "data directory."
                ) from error
        return [data_dir / "banking77" / name for name in BYTE_COUNTS]

    def load(self, data_dir: Path, seed: int) -> Dataset:
        files = self.files(data_dir)
        (train_texts, train_intents), (test_texts, test_intents) = map(_read_questions, files)
        class_indices = {name: index for index, name in enumerate(sorted(set(train_intents)))}
        if unknown := sorted(set(test_intents) - class_indices.keys()):
            raise InputError(f"{files[1]} has the category {unknown[0]!r}; {files[0]} does not.")
        labels = torch.tensor([class_indices[name] for name in train_intents + test_intents])
        rows, train_count = Split(Texts(train_texts + test_texts), labels), len(train_texts)
        splits, notes = self.split_rows(
            rows[:train_count], seed, rows[train_count:], get_row_keys=get_duplicate_keys
        )
        return Dataset(
            modality=Text(len(class_indices), class_names=tuple(class_indices)),
            backbone="ngram-bag",
            budgets=(min(len(splits["public"]), 2000),),
            recipe=CLASSIFIER_RECIPE,
            notes=notes,
            **splits,
        )
