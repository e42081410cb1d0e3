"""Tasks, which load datasets."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from arena.contracts.component import Component
from arena.contracts.data import Dataset
from arena.contracts.download import Download


class Task(Component):
    """A loader of a `Dataset` with its four splits."""

    kind = "task"
    per_seed: ClassVar[bool] = False
    """Whether to call `load` once per tournament seed, because the seed determines the target."""

    def files(self, data_dir: Path) -> Sequence[Path]:
        """Return the files that `load` reads, downloaded if missing. The cache key hashes them."""
        return ()

    def list_downloads(self, data_dir: Path) -> Sequence[Download]:
        """Return the downloads that `files(data_dir)` would make, without fetching or writing.

        A task that downloads must implement this, so that `--dry-run` does not call `files`.
        """
        return ()

    @abstractmethod
    def load(self, data_dir: Path, seed: int) -> Dataset:
        """Return the dataset on the CPU. Raise `InputError` for missing or invalid data."""


class SampleTask(Task):
    """A small task that reads no files. A plugin that adds a modality provides one for it.

    Its models should train in a few dozen steps, with enough errors to be distinguishable.
    """
