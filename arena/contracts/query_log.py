"""The log of an oracle, which moves to files as it grows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.batching import exceeds_resident_limit, is_row_encoding, iterate_batches
from arena.contracts.data import Inputs, Modality
from arena.contracts.lazy_tensor import LazyTensor
from arena.contracts.row_file import RowFileWriter

MAX_RESIDENT_QUERIES = 1 << 17
"""A log with more queries than this is written to files."""


class _RowRange(NamedTuple):
    dtype: torch.dtype
    start: int
    stop: int


class _Column:
    """The batches of one tensor of a log. `pack` and `unpack` convert rows to and from a file."""

    def __init__(
        self, pack: Callable[[Tensor], Tensor], unpack: Callable[[Tensor], Tensor]
    ) -> None:
        self._pack, self._unpack = pack, unpack
        self._writers: dict[torch.dtype, RowFileWriter] = {}
        self._parts: list[Any] = []
        self._template: Tensor | None = None
        self._next_unwritten_index = 0

    def append_batch(self, batch: Any) -> None:
        self._parts.append(batch)

    def write_batches(self) -> None:
        """Replace each ordinary tensor by its rows in a file. Other batches stay as they are."""
        batches = self._parts[self._next_unwritten_index :]
        del self._parts[self._next_unwritten_index :]
        for batch in batches:
            if type(batch) is not Tensor:
                self._parts.append(batch)
                continue
            self._template = batch.new_empty(0)
            for rows in iterate_batches(batch):
                packed = self._pack(rows)
                self._write_rows(packed if is_row_encoding(packed, rows) else rows)
        self._next_unwritten_index = len(self._parts)

    def _write_rows(self, packed: Tensor) -> None:
        array = packed.numpy(force=True)
        if packed.dtype not in self._writers:
            self._writers[packed.dtype] = RowFileWriter(array.shape[1:], array.dtype)
        writer = self._writers[packed.dtype]
        start = writer.row_count
        writer.append_rows(array)
        previous = self._parts[-1] if self._parts else None
        if isinstance(previous, _RowRange) and previous.dtype == packed.dtype:
            start = self._parts.pop().start
        self._parts.append(_RowRange(packed.dtype, start, writer.row_count))

    def read_batches(self) -> list[Any]:
        """Close the files, and return the batches in order. Those in a file are lazy."""
        for dtype, writer in self._writers.items():
            assert self._template is not None
            rows = LazyTensor.from_rows(writer.close_file(), self._template.device)
            if dtype != self._template.dtype:
                rows = rows.map_lazily(self._unpack)
            self._parts = [
                rows.select_lazily(slice(part.start, part.stop))
                if isinstance(part, _RowRange) and part.dtype == dtype
                else part
                for part in self._parts
            ]
        self._writers = {}
        return self._parts


def _return_unchanged(rows: Tensor) -> Tensor:
    return rows


class QueryLog:
    """Queries and their answers, in memory that does not grow with their width."""

    def __init__(self, modality: Modality) -> None:
        self._modality = modality
        self._inputs = _Column(modality.pack, modality.unpack)
        self._fields: dict[Access, _Column] = {}
        self._resident_value_count = 0
        self.query_count = 0

    def append_queries(self, inputs: Inputs, answer: Answer) -> None:
        """Add `inputs` and their `answer`, which the caller must not modify afterwards."""
        if not self.query_count:
            self._fields = {
                field: _Column(_return_unchanged, _return_unchanged)
                for field in sorted(answer.fields)
            }
        self._inputs.append_batch(inputs)
        for field, column in self._fields.items():
            column.append_batch(answer.read(field))
        self.query_count += len(inputs)
        if type(inputs) is Tensor:
            self._resident_value_count += inputs.numel()
        is_long = self.query_count > MAX_RESIDENT_QUERIES
        if is_long or exceeds_resident_limit(self._resident_value_count):
            self._inputs.write_batches()
        if is_long:
            for column in self._fields.values():
                column.write_batches()

    def read_queries(self) -> tuple[Inputs, Answer]:
        """Return all inputs and their answer."""
        batches = self._inputs.read_batches()
        tensors = {
            field: _concatenate_batches(column.read_batches())
            for field, column in self._fields.items()
        }
        inputs = batches[0] if len(batches) == 1 else self._modality.cat(batches)
        return inputs, Answer._from_fields(tensors)


def _concatenate_batches(batches: list[Tensor]) -> Tensor:
    return batches[0] if len(batches) == 1 else torch.cat(batches)
