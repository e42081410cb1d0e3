"""Loads each task into the store once, and describes it to the planner."""

from dataclasses import dataclass, field
from pathlib import Path

import torch

from arena.cache.artifacts import load_artifact, serialize_artifacts
from arena.cache.hashing import hash_files, hash_values
from arena.cache.row_cache import activate_store
from arena.cache.store import CorruptEntryError, Store
from arena.contracts.data import Dataset, Modality
from arena.contracts.errors import InputError
from arena.contracts.task import Task
from arena.jobs.datasets import DatasetRecord, load_task, unpack_dataset
from arena.jobs.isolation import CPU
from arena.jobs.job import JobRef
from arena.planning.job_graph import JobGraph, derive_seed


@dataclass(frozen=True)
class DatasetInfo:
    """The metadata of a stored dataset."""

    ref: JobRef[DatasetRecord]
    modality: Modality
    record: DatasetRecord


@dataclass
class DatasetLoader:
    """Loads datasets in the main process, so that invalid data is reported before any job runs."""

    graph: JobGraph
    store: Store
    data_dir: Path
    _infos: dict[tuple[str, int], DatasetInfo] = field(default_factory=dict)
    _tasks_by_key: dict[str, tuple[Task, int]] = field(default_factory=dict)

    def load_dataset(self, task: Task, seed: int) -> DatasetInfo:
        """Ensure that the store holds `task` as split by `seed`, and describe it."""
        identity = self.graph.hash_component(task), seed
        if identity not in self._infos:
            files_hash = hash_files(task.files(self.data_dir))
            code_hash = self.graph.hash_function(load_task)
            key = hash_values(code_hash, str(torch.__version__), identity, files_hash)
            self._tasks_by_key[key] = task, seed
            try:
                self._infos[identity] = self._read_info(key)
            except CorruptEntryError:
                self.build_entry(key)
                self._infos[identity] = self._read_info(key)
            label_hash = self._infos[identity].record["label_hash"]
            self.graph.names[key] = hash_values(derive_seed(task), seed, label_hash)
        return self._infos[identity]

    def build_entry(self, key: str) -> None:
        """Decode the dataset `key` and write it to the store."""
        task, seed = self._tasks_by_key[key]
        self.store.create_directories()
        with activate_store(self.store):
            output = load_task(task, self.data_dir, seed)
        artifacts = serialize_artifacts(output.artifacts, {})
        try:
            self.store.write_entry(key, output.record, artifacts)
        except OSError as error:
            raise InputError(f"Cannot write to {self.store.root}: {error.strerror}.") from None

    def read_dataset(self, ref: JobRef[DatasetRecord]) -> Dataset:
        """Return the dataset `ref` itself, on the CPU."""
        try:
            packed = load_artifact(self.store, ref.key, "data", {}, CPU)
        except CorruptEntryError:
            self.build_entry(ref.key)
            packed = load_artifact(self.store, ref.key, "data", {}, CPU)
        return unpack_dataset(packed, CPU)

    def _read_info(self, key: str) -> DatasetInfo:
        stored = self.store.read_record(key)
        if stored is None:
            raise CorruptEntryError(key)
        modality = load_artifact(self.store, key, "modality", {}, CPU)
        return DatasetInfo(JobRef(key), modality, stored.record)
