"""Snapshots of a component's inputs and outputs, to detect mutation and nondeterminism."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

from arena.cache.pickle_compat import pickle_value
from arena.cache.value_snapshot import take_snapshot
from arena.conformance.violations import RuleViolationError

T = TypeVar("T")


@contextmanager
def assert_unchanged(operation: str, shared_values: Mapping[str, Any]) -> Iterator[None]:
    """Raise `RuleViolationError` if the block mutates any of `shared_values`.

    The message names the block as `operation`, and each mutated value by its key.
    """
    before = take_snapshot(shared_values)
    yield
    after = take_snapshot(shared_values)
    if changed_names := [name for name in after if after[name] != before[name]]:
        problem = f"{operation} changed {' and '.join(changed_names)} in place."
        raise RuleViolationError("unchanged", problem)


def round_trip_pickle(value: T, description: str) -> T:
    """Return `value` pickled and unpickled, as is every value that passes between jobs."""
    return make_copy_loader(value, description)()


def make_copy_loader(value: T, description: str) -> Callable[[], T]:
    """Pickle `value` once, and return a function that unpickles a new copy on each call."""
    with _report_serialization_error(description):
        pickled = pickle_value(value)

    def load_copy() -> T:
        with _report_serialization_error(description):
            return pickle.loads(pickled)

    return load_copy


@contextmanager
def _report_serialization_error(description: str) -> Iterator[None]:
    try:
        with torch.device("cpu"):
            yield
    except Exception as error:
        problem = f"{description} cannot be serialized: {error}."
        raise RuleViolationError("stored", problem) from None
