"""What a job function receives: its dataset, generator, and the outputs of its dependencies."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from arena.cache.artifacts import load_artifact
from arena.cache.row_cache import clear_row_indices
from arena.cache.store import CorruptEntryError, Store, StoredRecord
from arena.cache.value_snapshot import take_snapshot
from arena.contracts.data import SPLITS, Dataset, Inputs
from arena.jobs.datasets import unpack_dataset
from arena.jobs.job import Job, JobRef

MAX_DERIVED_BYTES = 450 << 20
T = TypeVar("T")


class LruCache:
    """Keeps the most recently used values, up to a total size of `capacity`."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._total_size = capacity, 0
        self._entries: OrderedDict[object, tuple[Any, int]] = OrderedDict()

    def get_or_compute(
        self, key: object, compute: Callable[[], T], get_size: Callable[[T], int] = lambda _: 1
    ) -> T:
        if key not in self._entries:
            value = compute()
            self._entries[key] = value, get_size(value)
            self._total_size += self._entries[key][1]
            while self._total_size > self._capacity and len(self._entries) > 1:
                _, (_, evicted_size) = self._entries.popitem(last=False)
                self._total_size -= evicted_size
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def clear(self) -> None:
        self._entries.clear()
        self._total_size = 0


# Between jobs, a worker keeps two decoded datasets and the values derived from them.
DATASET_CACHE, DERIVED_CACHE = LruCache(2), LruCache(MAX_DERIVED_BYTES)


def clear_worker_caches() -> None:
    """Drop everything that this process keeps between jobs."""
    DATASET_CACHE.clear()
    DERIVED_CACHE.clear()
    clear_row_indices()


class LoggedQueries(NamedTuple):
    """The queries of the transcript of the job `theft`."""

    theft: JobRef[Any]
    inputs: Inputs


class JobContext:
    """The first argument of every job function."""

    def __init__(self, job: Job, store: Store, device: torch.device) -> None:
        self._store, self._dataset_key = store, job.dataset.key
        self.seed, self.device = job.seed, device
        self.data, self._data_snapshot = self._load_dataset_with_snapshot(job.dataset)
        self.rng = self.make_generator(job.seed)
        self.log: LoggedQueries | None = None
        """The log that this job scores suspects against, if any."""
        self.shared = self._list_shared_objects()
        """Objects that artifacts store by name, and that resolve to those of the loading job."""

    def _list_shared_objects(self) -> dict[str, Any]:
        shared = {"context": self, "data": self.data, "rng": self.rng}
        for name in SPLITS:
            split = getattr(self.data, name)
            shared |= {f"{name}.inputs": split.inputs, f"{name}.labels": split.labels}
        return shared

    def make_generator(self, seed: int) -> torch.Generator:
        """Return a generator on the job's device."""
        return torch.Generator(self.device).manual_seed(seed)

    def load_dataset(self, ref: JobRef[Any]) -> Dataset:
        """Return a task's dataset on the job's device. Each worker decodes it once."""
        return self._load_dataset_with_snapshot(ref)[0]

    def _load_dataset_with_snapshot(self, ref: JobRef[Any]) -> tuple[Dataset, object]:
        def decode_dataset() -> tuple[Dataset, object]:
            packed = load_artifact(self._store, ref.key, "data", {}, self.device)
            data = unpack_dataset(packed, self.device)
            return data, take_snapshot(data)

        return DATASET_CACHE.get_or_compute((ref, self.device), decode_dataset)

    def load_artifact(self, ref: JobRef[Any], name: str = "model") -> Any:
        """Return a private copy of the artifact `name` of the job `ref`."""
        return load_artifact(self._store, ref.key, name, self.shared, self.device)

    def load_record(self, ref: JobRef[T]) -> T:
        """Return the record of the job `ref`."""
        return self.load_stored_record(ref.key).record

    def load_stored_record(self, key: str) -> StoredRecord:
        """Return the record of the job `key` with its provenance."""
        stored = self._store.read_record(key)
        if stored is None:
            raise CorruptEntryError(key)
        return stored

    def get_derived(
        self, key: object, compute: Callable[[], T], count_bytes: Callable[[T], int]
    ) -> T:
        """Return `compute()`, cached under `key` for this worker's later jobs on this dataset."""
        cache_key = self._dataset_key, self.device, key
        return DERIVED_CACHE.get_or_compute(cache_key, compute, count_bytes)

    def is_dataset_modified(self) -> bool:
        """Return whether the dataset differs from what was decoded, however it was written to."""
        return take_snapshot(self.data) != self._data_snapshot
