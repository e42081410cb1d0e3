"""A job: one pure, seeded unit of work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from arena.cache.source_snapshot import SourceSnapshot

RecordT = TypeVar("RecordT", covariant=True)


@dataclass(frozen=True)
class JobOutput(Generic[RecordT]):
    """What a job function returns."""

    record: RecordT
    """Its measurements, as a JSON-serializable `TypedDict`."""
    artifacts: Mapping[str, Any] = field(default_factory=dict)
    """The objects that later jobs load, by name."""


@dataclass(frozen=True)
class JobRef(Generic[RecordT]):
    """Identifies a job, whose record has the type `RecordT`, and its entry in the store."""

    key: str


@dataclass(frozen=True)
class Job:
    """`function(context, **arguments)` on `dataset`, with every generator seeded by `seed`."""

    key: str
    function: Callable[..., JobOutput[Any]]
    dataset: JobRef[Any]
    seed: int
    arguments: Mapping[str, Any]
    dependencies: tuple[str, ...]
    trains: bool
    source_snapshot: SourceSnapshot
