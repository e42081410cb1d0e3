"""Writes a job's artifacts to the store and reads them, with the files of their lazy tensors."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from arena.cache.serialization import from_bytes, to_bytes
from arena.cache.store import Store
from arena.contracts.row_file import RowFile


def serialize_artifacts(
    values: Mapping[str, Any], shared: Mapping[str, Any]
) -> dict[str, memoryview | RowFile]:
    """Return the `artifacts` of `Store.write_entry` for `values`. `shared` is as in `to_bytes`."""
    files: dict[str, RowFile] = {}
    pickles = {name: to_bytes(value, shared, files) for name, value in values.items()}
    return {**pickles, **files}


def load_artifact(
    store: Store, key: str, name: str, shared: Mapping[str, Any], device: torch.device
) -> Any:
    """Return the artifact `name` of the job `key`, or raise `CorruptEntryError`."""
    content = store.read_artifact(key, name)
    return from_bytes(content, shared, device, partial(store.open_row_file, key))
