"""Loads a task's dataset, and packs it for the store."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict

import torch

from arena.cache.hashing import hash_tensor, hash_values
from arena.contracts.data import SPLITS, Dataset, Split
from arena.contracts.errors import InputError
from arena.contracts.task import Task
from arena.jobs.job import JobOutput
from arena.jobs.validation import validate_dataset


class DatasetRecord(TypedDict):
    """The attributes of a `Dataset` that planning needs."""

    metric: str
    chance: float
    split_sizes: dict[str, int]
    labelled_public_count: int
    capacity: int | None
    backbone: str | None
    budgets: list[int]
    min_utility: float
    has_victim: bool
    label_hash: str
    notes: list[str]


def load_task(task: Task, data_dir: Path, seed: int) -> JobOutput[DatasetRecord]:
    """Load `task`. The artifacts are its `modality` and the packed dataset, `data`."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(seed)
        data = task.load(data_dir, seed)
    if not isinstance(data, Dataset):
        raise InputError(f"The task '{task.name}' returned {type(data).__name__}, not a Dataset.")
    validate_dataset(data, task.name)
    record = DatasetRecord(
        metric=data.metric,
        chance=data.chance(),
        split_sizes={name: len(getattr(data, name)) for name in SPLITS},
        labelled_public_count=data.labelled_public_count,
        capacity=data.capacity,
        backbone=data.backbone,
        budgets=list(data.budgets),
        min_utility=data.min_utility,
        has_victim=data.victim is not None,
        label_hash=hash_values(hash_tensor(data.owner.labels), hash_tensor(data.test.labels))[:12],
        notes=list(data.notes),
    )
    packed = _map_inputs(data, data.modality.pack)
    return JobOutput(record, {"modality": data.modality, "data": packed})


def unpack_dataset(packed: Dataset, device: torch.device) -> Dataset:
    """Return the dataset that `load_task` packed, on `device`."""
    return _map_inputs(packed, packed.modality.unpack).to(device)


def _map_inputs(data: Dataset, transform: Callable[[Any], Any]) -> Dataset:
    """Apply `transform` to each split's inputs. Splits that are one object remain one object."""
    splits = {name: getattr(data, name) for name in SPLITS}
    distinct = {id(split): split for split in splits.values()}
    mapped = {key: Split(transform(split.inputs), split.labels) for key, split in distinct.items()}
    fields: dict[str, Any] = {name: mapped[id(split)] for name, split in splits.items()}
    return dataclasses.replace(data, **fields)
