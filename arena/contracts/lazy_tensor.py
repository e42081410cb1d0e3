"""A read-only tensor whose rows are read and converted only when they are used."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_map_only

from arena.contracts.errors import InputError
from arena.contracts.row_file import RowFile

MAX_BATCH_VALUES = 1 << 26
"""A selection of rows with at most this many values (256 MiB as float32) is an ordinary tensor."""
MAX_MATERIALIZED_VALUES = 1 << 30
"""The maximum size of a lazy tensor in an operation that reads all of it: 4 GiB as float32."""
BLOCK_VALUES = 1 << 20
"""Rows are converted in blocks of this size, which fit the CPU's cache."""
_READ_ONLY_MESSAGE = (
    "A large batch of inputs is a read-only LazyTensor, so neither it nor a view of it may be "
    "changed in place. Modify a `.clone()` of it, or of a slice."
)
aten = torch.ops.aten


@dataclass(frozen=True, eq=False)
class Segment:
    """Stored rows, and the row-wise functions that convert them, in order."""

    rows: RowFile | Tensor
    conversions: tuple[Callable[[Tensor], Tensor], ...] = ()

    def read_rows(self, indices: NDArray[np.int64], device: torch.device) -> Tensor:
        """Return the converted rows at `indices`, on `device`."""
        if isinstance(self.rows, RowFile):
            batch = torch.from_numpy(self.rows.read_rows(indices)).to(device)
        else:
            batch = self.rows[torch.from_numpy(indices).to(self.rows.device)].to(device)
        for convert in self.conversions:
            batch = convert(batch)
        return batch


class LazyTensor(Tensor):
    """A batch that is too large for memory. Every tensor operation works, except in-place ones.

    Selecting rows copies nothing, and gives an ordinary tensor if the selection is small. Any other
    operation reads all rows, and raises `InputError` above `MAX_MATERIALIZED_VALUES`.
    """

    segments: tuple[Segment, ...]
    locations: NDArray[np.int64]
    """[n, 2]: for each row, the index of its segment and its index in that segment."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(
        cls, segments: Sequence[Segment], locations: NDArray[np.int64], like: Tensor
    ) -> Self:
        """`like` has the dtype, the device and the row shape of the converted rows."""
        shape = (len(locations), *like.shape[1:])
        tensor: Any = Tensor._make_wrapper_subclass(
            cls, shape, dtype=like.dtype, device=like.device
        )
        tensor.segments, tensor.locations = tuple(segments), locations
        return tensor

    def __init__(self, *_: Any) -> None:
        pass

    @classmethod
    def from_rows(cls, rows: RowFile | Tensor, device: torch.device) -> Self:
        """Return a lazy view of all `rows`, on `device`."""
        segment, locations = Segment(rows), _list_locations(rows.shape[0])
        return cls([segment], locations, segment.read_rows(locations[:0, 1], device))

    def materialize(self) -> Tensor:
        """Return all rows as a new ordinary tensor."""
        if self.numel() > MAX_MATERIALIZED_VALUES:
            raise InputError(
                f"An operation reads all of a LazyTensor of shape {list(self.shape)} "
                f"({self.nbytes / 1e9:,.1f} GB), but the limit is {MAX_MATERIALIZED_VALUES:,} "
                "values. Apply it to slices, as `arena.iterate_batches` yields them, or use fewer "
                "or smaller inputs."
            )
        self.validate_unmodified()
        result = torch.empty(self.shape, dtype=self.dtype, device=self.device)
        segment_ids, row_indices = self.locations.T
        for segment_id in np.unique(segment_ids):
            segment = self.segments[segment_id]
            positions = np.flatnonzero(segment_ids == segment_id)
            row_size = max(math.prod(segment.rows.shape[1:]), math.prod(self.shape[1:]))
            block_size = max(BLOCK_VALUES // row_size, 1)
            for block in np.split(positions, range(block_size, len(positions), block_size)):
                rows = segment.read_rows(row_indices[block], self.device)
                result.index_copy_(0, torch.from_numpy(block).to(self.device), rows)
        return result

    def validate_unmodified(self) -> None:
        """Raise if a view was written to. It is a copy, but shares this tensor's version count."""
        if not self.is_inference() and self._version:
            raise InputError(_READ_ONLY_MESSAGE)

    def select_lazily(self, index: slice | NDArray[Any]) -> "LazyTensor":
        """Return the rows at `index` without reading them."""
        self.validate_unmodified()
        return LazyTensor(self.segments, self.locations[index], self.make_template())

    def map_lazily(self, convert: Callable[[Tensor], Tensor]) -> "LazyTensor":
        """Return `convert(self)` without reading it. `convert` must treat each row separately."""
        self.validate_unmodified()
        segments = [Segment(item.rows, (*item.conversions, convert)) for item in self.segments]
        sample = torch.zeros((1, *self.shape[1:]), dtype=self.dtype, device=self.device)
        return LazyTensor(segments, self.locations, convert(sample))

    def make_template(self) -> Tensor:
        """Return an ordinary tensor of no rows, with this one's dtype, device and row shape."""
        return torch.empty((0, *self.shape[1:]), dtype=self.dtype, device=self.device)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        names = [argument.name for argument in func._schema.arguments]
        arguments = dict(zip(names, args, strict=False)) | kwargs
        for argument in func._schema.arguments:
            is_written = argument.alias_info is not None and argument.alias_info.is_write
            if is_written and isinstance(arguments.get(argument.name), LazyTensor):
                raise InputError(_READ_ONLY_MESSAGE)
        if args and isinstance(args[0], LazyTensor):
            result = args[0]._apply_row_operation(func, arguments)
            if result is not None:
                return result
            name = func.overloadpacket.__name__
            if name.startswith("new_") or name.endswith("_like"):  # These read no values.
                args = (args[0].make_template().new_empty(()).expand(args[0].shape), *args[1:])
        args, kwargs = tree_map_only(LazyTensor, LazyTensor.materialize, (args, kwargs))
        return func(*args, **kwargs)

    def _apply_row_operation(self, func: Any, arguments: dict[str, Any]) -> Any:
        """Return the result of `func` if it does not require all rows, else `None`."""
        if arguments.get("dim", 0) not in (0, -self.dim()):
            return None
        if func is aten.slice.Tensor:
            return self._select_rows(slice(*map(arguments.get, ("start", "end", "step"))))
        if func is aten.select.int:
            return self.select_lazily(np.array([arguments["index"]])).materialize()[0]
        if func is aten.index_select.default:
            return self._select_rows(arguments["index"].numpy(force=True).reshape(-1))
        if func is aten.index.Tensor and len(arguments["indices"]) == 1:
            index = arguments["indices"][0]
            if index.dim() == 1 and index.dtype != torch.uint8:
                return self._select_rows(index.numpy(force=True))
        if func in (aten.detach.default, aten.alias.default):
            return self._select_rows(slice(None))
        if func is aten.split.Tensor:
            size = arguments["split_size"]
            return [self.select_lazily(slice(i, i + size)) for i in range(0, len(self), size)]
        if func is aten.view.default and self.numel() > MAX_BATCH_VALUES:
            shape = torch.empty(self.shape, device="meta").view(arguments["size"]).shape
            if shape[0] == len(self):
                return self.map_lazily(partial(torch.reshape, shape=(-1, *shape[1:])))
        if func is aten._to_copy.default and arguments.get("device") not in (None, self.device):
            template = func(**arguments | {"self": self.make_template()})
            if template.dtype == self.dtype:
                self.validate_unmodified()
                return LazyTensor(self.segments, self.locations, template)
        return None

    def _select_rows(self, index: slice | NDArray[Any]) -> Tensor:
        selection = self.select_lazily(index)
        return selection if selection.numel() > MAX_BATCH_VALUES else selection.materialize()

    def numpy(self, *, force: bool = False) -> NDArray[Any]:
        array = self.materialize().numpy(force=force)
        array.flags.writeable = False
        return array

    def tolist(self) -> list[Any]:
        return self.materialize().tolist()

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"LazyTensor(shape={list(self.shape)}, dtype={self.dtype}, device={self.device})"

    def __deepcopy__(self, memo: Any) -> "LazyTensor":
        return self.select_lazily(slice(None))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle a reference to each file in use, and the used rows of each segment in memory."""
        self.validate_unmodified()
        first = self.segments[0]
        is_whole_file = isinstance(first.rows, RowFile) and len(self) == first.rows.shape[0]
        if is_whole_file and np.array_equal(self.locations, _list_locations(len(self))):
            return _load_whole_segment, (first, self.make_template())
        segments, locations = [], self.locations.copy()
        for new_id, segment_id in enumerate(np.unique(self.locations[:, 0])):
            segment, is_member = self.segments[segment_id], self.locations[:, 0] == segment_id
            locations[is_member, 0] = new_id
            if isinstance(segment.rows, Tensor):
                used, new_indices = np.unique(locations[is_member, 1], return_inverse=True)
                locations[is_member, 1] = new_indices
                rows = Segment(segment.rows).read_rows(used, torch.device("cpu"))
                segment = Segment(rows, segment.conversions)
            segments.append(segment)
        return LazyTensor, (segments, locations, self.make_template())


def _list_locations(row_count: int) -> NDArray[np.int64]:
    """Return the locations of the first `row_count` rows of the first segment."""
    locations = np.zeros((row_count, 2), np.int64)
    locations[:, 1] = np.arange(row_count)
    return locations


def _load_whole_segment(segment: Segment, like: Tensor) -> LazyTensor:
    return LazyTensor([segment], _list_locations(segment.rows.shape[0]), like)


def materialize_inputs(inputs: Any) -> Any:
    """Return `inputs` as an ordinary tensor if it is lazy, and any other batch as it is."""
    return inputs.materialize() if isinstance(inputs, LazyTensor) else inputs
