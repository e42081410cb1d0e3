"""Search of a batch of queries for two or four whose XOR has low Hamming weight."""

import numpy as np
from numpy.typing import NDArray

from arena_plugins.boolean.cube import IndexArray, PackedBits, compute_hamming_weights

MATCH_BIT_COUNT = 20
"""Number of coordinates on which two pairs must collide before their XOR's weight is computed."""


def find_min_relation_weight(x: PackedBits, round_count: int, rng: np.random.Generator) -> int:
    """Return the minimum Hamming weight found among XORs of two or four distinct rows of `x`.

    Each of `round_count` rounds pairs the n rows that agree on log2(n) random coordinates, which
    gives about n / 2 pairs, then matches the pairs whose XORs agree on `MATCH_BIT_COUNT` more. A
    low-weight relation is zero on all these coordinates far more often than four random rows are.
    """
    min_weight = bit_count = 8 * x.shape[1]
    byte_columns = np.ascontiguousarray(x.T)
    for _ in range(round_count):
        coordinates = rng.permutation(bit_count)
        pairing_coordinates = coordinates[MATCH_BIT_COUNT:][: max(len(x).bit_length() - 1, 0)]
        left, right = _find_collisions(_compute_keys(byte_columns, pairing_coordinates))
        match_keys = _compute_keys(byte_columns, coordinates[:MATCH_BIT_COUNT])
        first_pairs, second_pairs = _find_collisions(match_keys[left] ^ match_keys[right])
        a, b, c, d = left[first_pairs], right[first_pairs], left[second_pairs], right[second_pairs]
        is_distinct = (a != c) & (a != d) & (b != c) & (b != d)
        quadruples = [indices[is_distinct] for indices in (a, b, c, d)]
        for relations in (quadruples, quadruples[:2], [left[:4096], right[:4096]]):
            xor_sums = np.bitwise_xor.reduce([x.take(indices, axis=0) for indices in relations])
            min_weight = int(compute_hamming_weights(xor_sums).min(initial=min_weight))
    return min_weight


def _compute_keys(byte_columns: NDArray[np.uint8], coordinates: IndexArray) -> NDArray[np.uint32]:
    """Return each query's bits at `coordinates` as an integer. `byte_columns` is (bytes, rows)."""
    keys = np.zeros(byte_columns.shape[1], dtype=np.uint32)
    for coordinate in coordinates.tolist():
        keys += keys
        keys |= byte_columns[coordinate >> 3] & 128 >> (coordinate & 7) != 0
    return keys


def _find_collisions(keys: NDArray[np.uint32]) -> tuple[IndexArray, IndexArray]:
    """Return pairs of indices with equal `keys`.

    Each index pairs with at most the next three in its bucket, so large buckets cost linear time.
    """
    entries = np.sort(keys.astype(np.intp) << 32 | np.arange(len(keys)))
    sorted_keys, order = entries >> 32, entries & 2**32 - 1
    ranks_by_offset = {
        offset: np.flatnonzero(sorted_keys[offset:] == sorted_keys[:-offset])
        for offset in (1, 2, 3)
    }
    return (
        np.concatenate([order[ranks] for ranks in ranks_by_offset.values()]),
        np.concatenate([order[ranks + offset] for offset, ranks in ranks_by_offset.items()]),
    )
