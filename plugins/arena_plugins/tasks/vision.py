"""The standard image datasets, from Parquet files or torchvision's files."""

import gzip
import io
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch

from arena import Dataset, Download, InputError, Recipe, Split
from arena_plugins.common.citations.datasets import KRIZHEVSKY_2009, XIAO_2017
from arena_plugins.common.splits import SplitTask, map_inputs
from arena_plugins.common.subsets import parse_path_subset
from arena_plugins.modalities.images import Images

_SHARD_REGEX = re.compile(r"-\d{5}-of-(\d{5})")


class VisionTask(SplitTask):
    """Looks for Parquet files under `NAME/`, then for torchvision's files, then downloads."""

    default_fractions = {"owner": 0.2, "verify": 0.1}
    modality: ClassVar[Images]
    parquet_columns: ClassVar[tuple[str, str]]
    """The names of the image column and the label column."""
    torchvision_class: ClassVar[str]
    """The class name in `torchvision.datasets`."""
    torchvision_files: ClassVar[tuple[str, ...]]
    """The paths of torchvision's files, relative to the data directory."""
    download_byte_count: ClassVar[int]

    def list_downloads(self, data_dir: Path) -> Sequence[Download]:
        if self._find_files(data_dir):
            return []
        import torchvision

        dataset_class = getattr(torchvision.datasets, self.torchvision_class)
        source = getattr(dataset_class, "url", None) or dataset_class.mirrors[0]
        destination = (data_dir / self.torchvision_files[0]).parent
        return [Download(source, destination, self.download_byte_count)]

    def files(self, data_dir: Path) -> Sequence[Path]:
        if files := self._find_files(data_dir):
            return files
        import torchvision

        try:
            getattr(torchvision.datasets, self.torchvision_class)(str(data_dir), download=True)
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"{self.name} is not in {data_dir}, and downloading it failed "
                f"({str(error).splitlines()[0]}). Put either train*.parquet and test*.parquet "
                f"(columns {' and '.join(self.parquet_columns)}) in {data_dir / self.name}, "
                f"or these files in {data_dir}: {', '.join(self.torchvision_files)}. "
                "Set --data-dir or ARENA_DATA to use another data directory."
            ) from error
        return self._find_torchvision_files(data_dir)

    def load(self, data_dir: Path, seed: int) -> Dataset:
        files = self.files(data_dir)
        notes: tuple[str, ...] = ()
        try:
            if files[0].suffix == ".parquet":
                (train, is_jpeg), (test, _) = map(
                    self._read_parquet, self._find_parquet_subsets(data_dir)
                )
                if is_jpeg:
                    notes = ("These images are a JPEG re-encoding, not the original pixels.",)
            else:
                train, test = self._read_torchvision_files(data_dir, files)
        except (OSError, ValueError, RuntimeError, EOFError, TypeError, zlib.error) as error:
            raise InputError(f"Cannot read {self.name} in {files[0].parent}: {error}") from error
        packed_splits, split_notes = self.split_rows(train, seed, test)
        return Dataset(
            modality=self.modality,
            backbone="small-cnn",
            budgets=(5000,),
            recipe=Recipe(epochs=6, min_steps=320, lr=0.015, sgd_lr=0.2, weight_decay=0.1),
            notes=notes + split_notes,
            **map_inputs(self.modality.unpack, packed_splits),
        )

    def _list_directories(self, data_dir: Path) -> list[Path]:
        """Return the directories named after the task, in our spelling and Hugging Face's."""
        return [data_dir / name for name in dict.fromkeys([self.name, self.name.replace("-", "_")])]

    def _find_files(self, data_dir: Path) -> list[Path]:
        train, test = self._find_parquet_subsets(data_dir)
        return train + test or self._find_torchvision_files(data_dir)

    def _find_parquet_subsets(self, data_dir: Path) -> tuple[list[Path], list[Path]]:
        """Return the train and test files, named as in `train-0.parquet` or `train/0.parquet`."""
        for directory in self._list_directories(data_dir):
            subsets = {
                file: parse_path_subset(parts)
                for file in sorted(directory.rglob("*.parquet"))
                if (parts := file.relative_to(directory).parts)
                and not any(part.startswith(".") for part in parts)
            }
            train, test = (
                [file for file in subsets if subsets[file] == subset]
                for subset in ("train", "test")
            )
            if train and test:
                _check_shards(train)
                _check_shards(test)
                return train, test
            if train or test:
                missing = "test" if train else "train"
                raise InputError(f"{directory} has no {missing}*.parquet or {missing}/*.parquet.")
        return [], []

    def _find_torchvision_files(self, data_dir: Path) -> list[Path]:
        files = [data_dir / name for name in self.torchvision_files]
        return files if all(file.is_file() for file in files) else []

    def _read_torchvision_files(self, data_dir: Path, files: Sequence[Path]) -> list[Split]:
        import torchvision

        # torchvision checks each file's checksum before it unpickles it.
        dataset_class = getattr(torchvision.datasets, self.torchvision_class)
        subsets = [dataset_class(data_dir, is_train) for is_train in (True, False)]
        return [
            Split(
                torch.from_numpy(subset.data).permute(0, 3, 1, 2).contiguous(),
                torch.tensor(subset.targets),
            )
            for subset in subsets
        ]

    def _read_parquet(self, files: Sequence[Path]) -> tuple[Split, bool]:
        """Return uint8 images [n, channels, height, width] with labels, and `is_jpeg`."""
        from PIL import Image
        from pyarrow import parquet

        table = parquet.ParquetDataset([str(file) for file in files]).read().flatten()
        table = table.rename_columns([name.removesuffix(".bytes") for name in table.column_names])
        if missing := set(self.parquet_columns) - set(table.column_names):
            raise ValueError(f"no column {min(missing)!r} among {table.column_names}")
        for name in self.parquet_columns:
            if null_count := table[name].null_count:
                raise ValueError(f"column {name!r} has {null_count} missing values")
        encoded = table[self.parquet_columns[0]].to_pylist()
        modality = self.modality
        pixels = np.empty(
            (len(encoded), modality.height, modality.width, modality.channels), np.uint8
        )
        for row, data in zip(pixels, encoded, strict=True):
            image = Image.open(io.BytesIO(data)).convert("L" if modality.channels == 1 else "RGB")
            if image.size != (modality.width, modality.height):
                raise ValueError(
                    f"images must have {modality.height}×{modality.width} pixels, "
                    f"got {image.height}×{image.width}"
                )
            row[:] = np.asarray(image).reshape(row.shape)
        labels = torch.tensor(table[self.parquet_columns[1]].to_numpy(), dtype=torch.int64)
        if labels.min() < 0 or labels.max() >= modality.classes:
            raise ValueError(
                f"labels must be from 0 to {modality.classes - 1}, "
                f"got {int(labels.min())} to {int(labels.max())}"
            )
        images = torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous()
        return Split(images, labels), Image.open(io.BytesIO(encoded[0])).format == "JPEG"


def _check_shards(files: Sequence[Path]) -> None:
    """Raise unless `files` are exactly one complete copy of a subset."""
    directories = sorted({str(file.parent) for file in files})
    if len(directories) > 1:
        raise InputError(f"{' and '.join(directories)} contain the same subset. Keep only one.")
    for file in files:
        if (match := _SHARD_REGEX.search(file.name)) and int(match[1]) != len(files):
            raise InputError(
                f"{file} is one of {int(match[1])} shards, but its subset has {len(files)} files."
            )


class Cifar10(VisionTask):
    """60,000 colour images of 32×32 pixels in 10 classes."""

    name = "cifar10"
    citation = KRIZHEVSKY_2009
    modality = Images(classes=10, channels=3, height=32, width=32, flip=True, shift=2)
    parquet_columns = ("img", "label")
    torchvision_class = "CIFAR10"
    download_byte_count = 170_000_000
    torchvision_files = (
        *(f"cifar-10-batches-py/data_batch_{i}" for i in range(1, 6)),
        "cifar-10-batches-py/test_batch",
        "cifar-10-batches-py/batches.meta",
    )


class Cifar100(VisionTask):
    """60,000 colour images of 32×32 pixels in 100 classes."""

    name = "cifar100"
    citation = KRIZHEVSKY_2009
    modality = Images(classes=100, channels=3, height=32, width=32, flip=True, shift=2)
    parquet_columns = ("img", "fine_label")
    torchvision_class = "CIFAR100"
    download_byte_count = 169_000_000
    torchvision_files = tuple(f"cifar-100-python/{name}" for name in ("train", "test", "meta"))


class FashionMnist(VisionTask):
    """70,000 grey images of clothes, 28×28 pixels, in 10 classes."""

    name = "fashion-mnist"
    citation = XIAO_2017
    default_fractions = {"owner": 1 / 6, "verify": 1 / 12}
    modality = Images(classes=10, channels=1, height=28, width=28, flip=True, shift=1)
    parquet_columns = ("image", "label")
    torchvision_class = "FashionMNIST"
    download_byte_count = 31_000_000
    torchvision_files = tuple(
        f"FashionMNIST/raw/{subset}-{content}-ubyte"
        for subset in ("train", "t10k")
        for content in ("images-idx3", "labels-idx1")
    )

    def _find_torchvision_files(self, data_dir: Path) -> list[Path]:
        """Return torchvision's files, or the four original archives."""
        if files := super()._find_torchvision_files(data_dir):
            return files
        for directory in (*self._list_directories(data_dir), data_dir / "FashionMNIST/raw"):
            archives = [directory / f"{Path(name).name}.gz" for name in self.torchvision_files]
            if all(map(Path.is_file, archives)):
                return archives
        return []

    def _read_torchvision_files(self, data_dir: Path, files: Sequence[Path]) -> list[Split]:
        def read_idx(file: Path, header_size: int) -> torch.Tensor:
            data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
            return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=header_size)

        return [
            Split(read_idx(images, 16).view(-1, 1, 28, 28), read_idx(labels, 8).long())
            for images, labels in (files[:2], files[2:])
        ]
