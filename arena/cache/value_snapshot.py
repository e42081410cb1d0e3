"""Digests of tensors, models and datasets, to detect their modification."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import xxhash
from torch import Tensor, nn

from arena.cache.hashing import hash_tensor
from arena.contracts.answer import Answer
from arena.contracts.lazy_tensor import LazyTensor
from arena.contracts.row_file import RowFile


def take_snapshot(value: Any) -> Any:
    """Return a digest of `value`. Two digests differ if the numeric contents do."""
    if isinstance(value, RowFile):
        return value.digest  # It is mapped read-only.
    if isinstance(value, LazyTensor):
        return value._version, take_snapshot([value.locations, value.segments])
    if isinstance(value, Tensor):
        if value.is_cuda and value.dim() > 1:
            # A GPU tensor has no NumPy view, and copying a dataset to the host is slow.
            return value._version, hash_tensor(value.flatten(1).sum(1))
        return hash_tensor(value)
    if isinstance(value, np.ndarray):
        return xxhash.xxh3_128_hexdigest(value.tobytes())
    if isinstance(value, nn.Module):
        layers = [(type(layer), layer.training) for layer in value.modules()]
        gradient_flags = [parameter.requires_grad for parameter in value.parameters()]
        return layers, gradient_flags, take_snapshot(value.state_dict())
    if isinstance(value, Answer):
        value = {field: value.read(field) for field in sorted(value.fields)}
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: take_snapshot(item) for key, item in value.items()}
    if isinstance(value, tuple) and set(map(type, value)) == {str}:
        return value  # It is immutable, and may be all the texts of a dataset.
    if isinstance(value, list | tuple):
        return [take_snapshot(item) for item in value]
    return repr(value) if isinstance(value, int | float | str) else None
