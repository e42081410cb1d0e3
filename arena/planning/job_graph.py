"""The job graph, and the keys and seeds of its jobs."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any, Self, TypedDict, TypeVar, cast

from arena.cache.hashing import hash_files, hash_values
from arena.cache.source_hashing import SourceHasher
from arena.contracts.access import Access
from arena.contracts.backbone import Backbone
from arena.contracts.component import Component
from arena.contracts.errors import InputError
from arena.contracts.task import Task
from arena.jobs.job import Job, JobOutput, JobRef
from arena.jobs.runner import execute_job
from arena.registry.selector_paths import is_path, remove_paths

MAX_JOBS = 500_000
RecordT = TypeVar("RecordT")


class PairingLabel(TypedDict, total=False):
    """Identifies the pairing that a job belongs to, or that is skipped, in logs and tables."""

    task: str
    victim: str | None
    defense: str
    seed: int
    attack: str
    thief: str | None
    budget: int
    verifier: str
    monitor: str
    subject: str


def make_label(*parts: Mapping[str, object]) -> PairingLabel:
    """Merge labels and row keys into one label."""
    return cast(PairingLabel, {name: value for part in parts for name, value in part.items()})


def format_label(label: PairingLabel) -> str:
    """Return `label` as a phrase for a message."""
    return ", ".join(f"{key} {value}" for key, value in label.items() if value is not None)


def derive_seed(*names: object) -> int:
    """Return a seed that depends on `names` only, never on a job's position or source code.

    A component contributes its name and its non-default parameters other than paths, so moving a
    file or adding a parameter with a default changes no seed.
    """

    def describe_name(name: object) -> object:
        if not isinstance(name, Component):
            return name
        unseeded = set(name.unseeded_parameters if isinstance(name, Backbone) else ())
        parameters = name.model_dump(exclude_defaults=True, exclude=unseeded).items()
        values = ((key, remove_paths(value)) for key, value in parameters if not is_path(value))
        return name.name, sorted((key, repr(value)) for key, value in values)

    return int(hash_values(*map(describe_name, names))[:15], 16)


@dataclass
class JobGraph:
    """Jobs by key in topological order, and the pairings that each belongs to."""

    platform: str
    """The torch version, device type and precision, which are part of every key."""
    jobs: dict[str, Job] = field(default_factory=dict)
    labels: dict[str, dict[tuple[Any, ...], PairingLabel]] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    """By key, an identifier that is the same on every machine: of datasets, and of named jobs."""
    _hasher: SourceHasher = field(default_factory=SourceHasher)
    _component_hashes: dict[int, tuple[Component, str]] = field(default_factory=dict)

    def add_job(
        self,
        function: Callable[..., JobOutput[RecordT]],
        dataset: JobRef[Any],
        label: PairingLabel,
        *,
        seed: int,
        trains: bool = False,
        **arguments: Any,
    ) -> JobRef[RecordT]:
        """Add the job `function(context, **arguments)`, unless one with the same key exists."""
        referenced: list[str] = []
        descriptions = [
            (k, self._describe_value(arguments[k], referenced)) for k in sorted(arguments)
        ]
        # The runner seeds the generators and sets the dtype and TF32, so its source counts too.
        code_hashes = self.hash_function(function), self.hash_function(execute_job)
        key = hash_values(code_hashes, self.platform, dataset.key, seed, descriptions)
        if key not in self.jobs:
            # An auxiliary dataset is referenced but is not a job: it is already in the store.
            dependencies = tuple(other for other in dict.fromkeys(referenced) if other in self.jobs)
            self.jobs[key] = Job(
                key, function, dataset, seed, arguments, dependencies, trains, self._hasher.snapshot
            )
            if len(self.jobs) > MAX_JOBS:
                raise InputError(f"This spec needs more than {MAX_JOBS:,} jobs, the limit.")
        self.labels.setdefault(key, {})[tuple(label.items())] = label
        return JobRef(key)

    def select_jobs(self, refs: Iterable[JobRef[Any]]) -> Self:
        """Return a graph of only `refs` and their direct and indirect dependencies."""
        keys = {ref.key for ref in refs}
        for job in reversed(self.jobs.values()):
            if job.key in keys:
                keys.update(job.dependencies)
        return dataclasses.replace(self, jobs={k: job for k, job in self.jobs.items() if k in keys})

    def limit_probe_fields(self, fields: Set[Access]) -> frozenset[Access]:
        """Return those of a model's `fields` that this graph's jobs can give to a verifier."""
        return frozenset(fields)

    def validate_judges(self, judges: Iterable[Component]) -> None:
        """Raise `InputError` if this graph's jobs cannot provide what one of `judges` needs."""

    def get_label(self, key: str) -> PairingLabel:
        """Return the first pairing that the job `key` belongs to."""
        return next(iter(self.labels[key].values()))

    def hash_function(self, function: Callable[..., Any]) -> str:
        """Return the hash of the code that `function` can reach."""
        return self._hasher.hash_code(cast(FunctionType, function))

    def hash_component(self, component: Component) -> str:
        """Return the hash of a component's code, parameters, files and resolved revision."""
        if id(component) not in self._component_hashes:
            parameters, revision = vars(component) | (component.model_extra or {}), None
            if isinstance(component, Backbone):
                files, revision = list(component.files()), component.resolve_revision()
            elif isinstance(component, Task):
                files = []  # They are part of the dataset's key.
            else:
                files = [v for v in parameters.values() if isinstance(v, Path) and v.is_file()]
            values = [(name, sort_unordered(parameters[name])) for name in sorted(parameters)]
            code_hash = self._hasher.hash_code(type(component))
            component_hash = hash_values(code_hash, values, hash_files(files), revision)
            self._component_hashes[id(component)] = component, component_hash
        return self._component_hashes[id(component)][1]

    def _describe_value(self, value: Any, referenced: list[str]) -> Any:
        """Return a hashable description of `value`, and append its job keys to `referenced`."""
        if isinstance(value, JobRef):
            referenced.append(value.key)
            return value.key
        if isinstance(value, Component):
            return self.hash_component(value)
        if isinstance(value, list | tuple):
            return [self._describe_value(item, referenced) for item in value]
        if dataclasses.is_dataclass(value):
            return self._describe_value(list(vars(value).values()), referenced)
        return sort_unordered(value)


def sort_unordered(value: Any) -> Any:
    """Return a set or a dictionary as a sorted list, and any other `value` as it is."""
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return sorted(value.items()) if isinstance(value, dict) else value
