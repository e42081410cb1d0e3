"""Chebyshev distances between the z-scored rows of a matrix, computed in blocks of rows."""

import math

import torch
import xxhash
from torch import Tensor

BLOCK_SIZE = 1024
MAX_CACHE_BYTES = 256 * 2**20
# `torch.pdist` is nearly twice as fast on slices of this width as on 1,024 columns at once.
_SLICE_WIDTH = 96
MAX_RECENT_TILES = 64
_RECENT_TILES: dict[bytes, Tensor] = {}
"""Tiles of at most 4 MiB by the hash of their rows, least recently used first."""


def standardize_columns(rows: Tensor) -> Tensor:
    """Return the z-scores of each column of `rows`, in float64. Constant columns become 0."""
    centered = rows.double() - rows[0]
    centered -= centered.mean(0)
    std = centered.square().mean(0).sqrt()
    return centered.div_(std.masked_fill(std == 0, 1))


class DistanceMatrix:
    """The n × n distances between `rows`, in tiles cached up to `MAX_CACHE_BYTES`."""

    def __init__(self, rows: Tensor, block_size: int = BLOCK_SIZE) -> None:
        # Rounding float64 distances to float32 keeps the ties of discrete data exact. With many
        # columns, ties come from equal values, which float32 preserves at half the cost.
        dtype = torch.float64 if rows.shape[1] <= _SLICE_WIDTH else torch.float32
        slices = [
            standardize_columns(columns).to(dtype) for columns in rows.split(_SLICE_WIDTH, dim=1)
        ]
        self._blocks = list(zip(*(columns.split(block_size) for columns in slices), strict=True))
        self._tile_cache: dict[tuple[int, int], Tensor] = {}
        self._free_cache_bytes = MAX_CACHE_BYTES

    @property
    def block_count(self) -> int:
        return len(self._blocks)

    def get_row_block(self, block_index: int) -> Tensor:
        """Return the distances from each row of block `block_index` to all n rows."""
        tiles = [
            self._get_tile(block_index, j) if block_index <= j else self._get_tile(j, block_index).T
            for j in range(self.block_count)
        ]
        return torch.cat(tiles, dim=1)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_tile_cache": {}, "_free_cache_bytes": MAX_CACHE_BYTES}

    def _get_tile(self, i: int, j: int) -> Tensor:
        """Return the distances between blocks `i` and `j`, computing them on a cache miss."""
        if (i, j) in self._tile_cache:
            return self._tile_cache[i, j]
        first, second = self._blocks[i], self._blocks[j]
        if i == j:
            tile = _get_diagonal_tile(first)
        else:
            # `pdist` is four times as fast as `cdist`, although half of its result is discarded.
            concatenated = tuple(map(torch.cat, zip(first, second, strict=True)))
            tile = _compute_upper_triangle(concatenated)[: len(first[0]), len(first[0]) :].clone()
        if tile.nbytes <= self._free_cache_bytes:
            self._free_cache_bytes -= tile.nbytes
            self._tile_cache[i, j] = tile
        return tile


def _get_diagonal_tile(slices: tuple[Tensor, ...]) -> Tensor:
    """Return the distances within one block, from `_RECENT_TILES` if it has them.

    The control test compares each suspect with every deployment, so the same rows recur.
    """
    hasher = xxhash.xxh3_128(repr((slices[0].device, slices[0].shape, slices[0].dtype)).encode())
    for columns in slices:
        hasher.update(columns.contiguous().numpy(force=True).data)
    if (tile := _RECENT_TILES.pop(key := hasher.digest(), None)) is None:
        triangle = _compute_upper_triangle(slices)
        tile = triangle + triangle.T
    _RECENT_TILES[key] = tile
    for old_key in list(_RECENT_TILES)[:-MAX_RECENT_TILES]:
        _RECENT_TILES.pop(old_key, None)
    return tile


def _compute_upper_triangle(slices: tuple[Tensor, ...]) -> Tensor:
    """Return the upper-triangular distance matrix of rows that are split into column `slices`."""
    distances = torch.pdist(slices[0], math.inf)
    for columns in slices[1:]:
        torch.maximum(distances, torch.pdist(columns, math.inf), out=distances)
    row_count = len(slices[0])
    mask = torch.ones(row_count, row_count, dtype=torch.bool, device=distances.device).triu_(1)
    return torch.zeros_like(mask, dtype=torch.float32).masked_scatter_(mask, distances.float())
