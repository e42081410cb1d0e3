"""Operations in bounded memory, whose results are ordinary tensors if small and otherwise lazy."""

import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from arena.contracts import lazy_tensor
from arena.contracts.lazy_tensor import LazyTensor, Segment, materialize_inputs
from arena.contracts.row_file import write_row_file

MAX_RESIDENT_VALUES = 3 << 26
"""The size above which a new tensor is lazy: 768 MiB as float32, slightly more than CIFAR-10."""


def exceeds_resident_limit(value_count: int) -> bool:
    """Return whether a new tensor of `value_count` values is lazy."""
    return value_count > MAX_RESIDENT_VALUES


def count_batch_rows(inputs: Tensor, max_values: int) -> int:
    """Return the number of rows of `inputs` that have at most `max_values` values; at least 1."""
    return max(max_values // max(math.prod(inputs.shape[1:]), 1), 1)


def iterate_batches(inputs: Tensor, max_values: int = sys.maxsize) -> Iterator[Tensor]:
    """Yield consecutive slices of `inputs` as ordinary tensors of at most `max_values` values.

    No slice exceeds 256 MiB as float32. The slices do not depend on whether `inputs` is lazy.
    """
    batch_size = count_batch_rows(inputs, min(max_values, lazy_tensor.MAX_BATCH_VALUES))
    for start in range(0, len(inputs), batch_size):
        yield materialize_inputs(inputs[start : start + batch_size])


def collect_batches(batches: Iterable[Tensor], row_count: int) -> Tensor:
    """Concatenate `batches`, which have `row_count` rows in total, reading one at a time.

    A large result is written to the store, and returned as a `LazyTensor`.
    """
    remaining = iter(batches)
    first = next(remaining)
    shape, batches = (row_count, *first.shape[1:]), itertools.chain([first], remaining)
    if exceeds_resident_limit(math.prod(shape)):
        arrays = (batch.numpy(force=True) for batch in batches)
        file = write_row_file(arrays, shape, first[:0].numpy(force=True).dtype)
        return LazyTensor.from_rows(file, first.device)
    result, end = first.new_empty(shape), 0
    for batch in batches:
        end += len(batch)
        result[end - len(batch) : end] = batch
    if end != row_count:
        raise ValueError(f"batches must have row_count={row_count} rows in total, got {end}.")
    return result


def map_rows(convert: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Return `convert(inputs)`, as a `LazyTensor` if `inputs` is one or the result is large.

    `convert` must be deterministic, treat each row separately, and work on every device.
    """
    if not isinstance(inputs, LazyTensor):
        if len(inputs) < 2 or not exceeds_resident_limit(len(inputs) * convert(inputs[:1]).numel()):
            return convert(inputs)
        inputs = LazyTensor.from_rows(inputs, inputs.device)
    return inputs.map_lazily(convert)


def concatenate_rows(
    batches: Sequence[Tensor], pack: Callable[[Tensor], Tensor], unpack: Callable[[Tensor], Tensor]
) -> Tensor:
    """Return `torch.cat(batches)`, as a `LazyTensor` if any of them is one or the result is large.

    Ordinary batches are then copied, in the row-wise encoding `pack` if that has a smaller dtype.
    """
    ordinary = [batch for batch in batches if not isinstance(batch, LazyTensor) and len(batch)]
    has_lazy = any(isinstance(batch, LazyTensor) for batch in batches)
    is_large = has_lazy or exceeds_resident_limit(sum(batch.numel() for batch in batches))
    is_uniform = len({(batch.shape[1:], batch.dtype, batch.device) for batch in batches}) == 1
    if not (is_large and is_uniform) or any(batch.requires_grad for batch in batches):
        return torch.cat(list(batches))
    copy, copied_count = _copy_lazily(ordinary, pack, unpack) if ordinary else None, 0
    segment_ids: dict[Segment, int] = {}
    locations = []
    for batch in filter(len, batches):
        if isinstance(batch, LazyTensor):
            part = batch.select_lazily(slice(None))
        else:
            assert copy is not None
            part = copy.select_lazily(slice(copied_count, copied_count + len(batch)))
            copied_count += len(batch)
        ids = np.array([segment_ids.setdefault(item, len(segment_ids)) for item in part.segments])
        locations.append(np.stack([ids[part.locations[:, 0]], part.locations[:, 1]], 1))
    return LazyTensor(list(segment_ids), np.concatenate(locations), part.make_template())


def is_row_encoding(packed: Any, rows: Tensor) -> bool:
    """Return whether `packed` has one row for each of `rows`, in another dtype."""
    return isinstance(packed, Tensor) and packed.dtype != rows.dtype and len(packed) == len(rows)


def _copy_lazily(
    batches: Sequence[Tensor], pack: Callable[[Tensor], Tensor], unpack: Callable[[Tensor], Tensor]
) -> LazyTensor:
    parts = [part for batch in batches for part in iterate_batches(batch)]
    packed_parts = [pack(part) for part in parts]
    is_packed = all(map(is_row_encoding, packed_parts, parts))
    copy = collect_batches(packed_parts if is_packed else parts, sum(map(len, parts)))
    lazy_copy = copy if isinstance(copy, LazyTensor) else LazyTensor.from_rows(copy, copy.device)
    return lazy_copy.map_lazily(unpack) if is_packed else lazy_copy


class LazyRowBytes(Sequence[bytes]):
    """The bytes of each row of `inputs`, read on access."""

    def __init__(self, inputs: Tensor) -> None:
        self._inputs = inputs

    def __len__(self) -> int:
        return len(self._inputs)

    def __getitem__(self, index: Any) -> Any:
        rows = self._inputs[index]
        return LazyRowBytes(rows) if isinstance(index, slice) else rows.numpy(force=True).tobytes()

    def __iter__(self) -> Iterator[bytes]:
        for batch in iterate_batches(self._inputs, lazy_tensor.BLOCK_VALUES):
            yield from (row.tobytes() for row in batch.numpy(force=True))
