"""Graph classification on the TUDataset collection, or on a directory in its format."""

import shutil
import tempfile
import urllib.request
from abc import abstractmethod
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path
from typing import ClassVar, Self
from zipfile import BadZipFile, ZipFile

from pydantic import ConfigDict, Field, model_validator

from arena import Citation, Dataset, Download, InputError, Recipe
from arena_plugins.common.citations.datasets import BORGWARDT_2005, MORRIS_2020
from arena_plugins.common.splits import SplitTask
from arena_plugins.graphs import tu_format
from arena_plugins.modalities.graphs import Graphs

COLLECTION_URL = "https://www.chrsmrrs.com/graphkerneldatasets"
RECIPE = Recipe(epochs=50, min_steps=300, batch_size=64, lr=0.01, weight_decay=0.05, bf16="never")
_ARCHIVE_BYTE_COUNTS = {"ENZYMES": 500_000, "PROTEINS": 500_000}


def list_tu_downloads(data_dir: Path, name: str) -> list[Download]:
    """Return the download of the dataset `name`, unless it is in `data_dir/TU` or `data_dir`."""
    if (data_dir / "TU" / name).is_dir() or (data_dir / name).is_dir():
        return []
    url = f"{COLLECTION_URL}/{name}.zip"
    return [Download(url, data_dir / "TU" / name, _ARCHIVE_BYTE_COUNTS.get(name))]


def find_tu_directory(data_dir: Path, name: str) -> Path:
    """Return `data_dir/TU/name` or `data_dir/name`. If neither exists, download to the former."""
    for download in list_tu_downloads(data_dir, name):
        try:
            _download_archive(download)
        except (OSError, BadZipFile, HTTPException) as error:
            raise InputError(
                f"{name} is not in {data_dir}, and downloading it failed ({error}). Check the "
                f"name's spelling and case, or extract {download.source} into "
                f"{download.destination.parent}. "
                "Set --data-dir or ARENA_DATA to use another data directory."
            ) from error
    return next(filter(Path.is_dir, (data_dir / "TU" / name, data_dir / name)))


def _download_archive(download: Download) -> None:
    """Extract the dataset in the ZIP archive at `download.source`, atomically."""
    download.destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=download.destination.parent) as temp_directory:
        archive, extracted = Path(temp_directory, "download.zip"), Path(temp_directory, "contents")
        with (
            urllib.request.urlopen(download.source, timeout=30) as response,
            archive.open("wb") as file,
        ):
            shutil.copyfileobj(response, file)
        with ZipFile(archive) as zip_file:
            zip_file.extractall(extracted)
        directory = extracted / download.destination.name
        (directory if directory.is_dir() else extracted).rename(download.destination)


class GraphTask(SplitTask):
    """Base class of TU tasks. Reads the text files in place and writes no processed copy."""

    citation: ClassVar[tuple[Citation, ...]] = (MORRIS_2020,)
    default_fractions = {"owner": 0.325, "verify": 0.15, "test": 0.2}
    enforces_minimum_size = True
    attributes: bool = Field(False, description="Include continuous node attributes.")

    @abstractmethod
    def get_collection_name(self) -> str | None:
        """Return the dataset's name in the collection, or `None` for a local directory."""

    def find_directory(self, data_dir: Path) -> Path:
        """Return the directory that contains the dataset, downloaded if missing."""
        return find_tu_directory(data_dir, str(self.get_collection_name()))

    def list_downloads(self, data_dir: Path) -> Sequence[Download]:
        name = self.get_collection_name()
        return [] if name is None else list_tu_downloads(data_dir, name)

    def files(self, data_dir: Path) -> Sequence[Path]:
        return list(tu_format.find_tu_files(self.find_directory(data_dir)).values())

    def load(self, data_dir: Path, seed: int) -> Dataset:
        rows, format_notes = tu_format.read_tu_graphs(
            tu_format.find_tu_files(self.find_directory(data_dir)), self.attributes
        )
        modality = Graphs(int(rows.labels.max()) + 1, node_features=rows.inputs.x.shape[1])
        splits, notes = self.split_rows(rows, seed, get_row_keys=modality.rows)
        return Dataset(
            modality=modality,
            backbone="gcn",
            budgets=(min(len(splits["public"]), 5000),),
            recipe=RECIPE,
            notes=(*format_notes, *notes),
            **splits,
        )


class Enzymes(GraphTask):
    """600 protein structures in 6 enzyme classes."""

    name = "enzymes"
    citation = (BORGWARDT_2005, MORRIS_2020)

    def get_collection_name(self) -> str:
        return "ENZYMES"


class Proteins(GraphTask):
    """1,113 protein structures, enzymes or not."""

    name = "proteins"
    citation = Enzymes.citation

    def get_collection_name(self) -> str:
        return "PROTEINS"


class Tu(GraphTask):
    """Any graph classification dataset in the TU format: `tu[name=MUTAG]` or `tu[path=DIR]`."""

    model_config = ConfigDict(populate_by_name=True, coerce_numbers_to_str=True)

    name = "tu"
    dataset: str | None = Field(
        None, alias="name", pattern=r"^\w[\w.+-]*$", description="A dataset of the collection."
    )
    path: Path | None = Field(None, description="A local directory in the TU format.")

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.dataset is None) == (self.path is None):
            raise ValueError(
                "set exactly one of name and path, as in tu[name=MUTAG] or tu[path=my/graphs]; "
                f"got name={self.dataset}, path={self.path}"
            )
        return self

    def get_collection_name(self) -> str | None:
        return self.dataset

    def find_directory(self, data_dir: Path) -> Path:
        if self.path is None:
            return super().find_directory(data_dir)
        if not self.path.expanduser().is_dir():
            raise InputError(f"tu: path={self.path} is not a directory.")
        return self.path.expanduser()
