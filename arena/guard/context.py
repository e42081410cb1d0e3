"""Lets a guard call the tournament's job functions, with artifacts in memory."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

from arena.contracts.data import Dataset, Inputs, Split
from arena.contracts.defense import Deployment
from arena.guard.bundle import Bundle
from arena.guard.entropy import fork_torch_generators
from arena.jobs.context import MAX_DERIVED_BYTES, JobContext, LruCache
from arena.jobs.job import JobOutput, JobRef

T = TypeVar("T")


class GuardContext(JobContext):
    """A context without a store, for one thread at a time. Artifacts are not copied on load."""

    def __init__(self, bundle: Bundle) -> None:
        self.data, self.device, self.log = bundle.dataset, bundle.device, None
        self.seed, self.rng = 0, self.make_generator(0)
        self.shared = self._list_shared_objects()
        self._outputs: dict[str, JobOutput[Any]] = {}
        self._derived = LruCache(MAX_DERIVED_BYTES)

    @contextmanager
    def start_job(self, seed: int) -> Iterator[None]:
        """Seed this context, and no global generator."""
        self.seed = seed
        self.rng.manual_seed(seed)
        with torch.enable_grad():
            yield

    @contextmanager
    def start_preparation(self, seed: int) -> Iterator[None]:
        """Start the job that prepares a judge, which may initialise a network."""
        with self.start_job(seed), fork_torch_generators(seed, self.device):
            yield

    def add_output(self, name: str, output: JobOutput[T]) -> JobRef[T]:
        """Make `output` that of the job `name`, in place of any earlier one."""
        if name in self._outputs:
            self._derived.clear()
        self._outputs[name] = output
        return JobRef(name)

    def add_artifacts(self, name: str, record: Any = None, **artifacts: Any) -> JobRef[Any]:
        return self.add_output(name, JobOutput(record or {}, artifacts))

    def add_deployment(self, name: str, deployment: Deployment) -> JobRef[Any]:
        secret = deployment.defense, deployment.key
        is_stateful = deployment.open_client(self.make_generator(0)).state is not None
        record = {"is_stateful": is_stateful}
        return self.add_artifacts(name, record, model=deployment.model, secret=secret)

    def add_auxiliary(self, auxiliary: dict[str, Any] | None) -> JobRef[Any] | None:
        """Add the inputs of a component's auxiliary task, as `arena export` stored them."""
        return self.add_artifacts("auxiliary", **auxiliary) if auxiliary else None

    def load_dataset(self, ref: JobRef[Any]) -> Dataset:
        inputs: Inputs = self.data.modality.unpack(self.load_artifact(ref, "inputs"))
        public = Split(inputs, self.data.public.labels.new_zeros(len(inputs)))
        return dataclasses.replace(self.data, public=public)

    def load_artifact(self, ref: JobRef[Any], name: str = "model") -> Any:
        return self._outputs[ref.key].artifacts[name]

    def load_record(self, ref: JobRef[T]) -> T:
        return self._outputs[ref.key].record

    def get_derived(
        self, key: object, compute: Callable[[], T], count_bytes: Callable[[T], int]
    ) -> T:
        return self._derived.get_or_compute(key, compute, count_bytes)
