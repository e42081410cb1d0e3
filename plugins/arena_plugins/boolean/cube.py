"""Bit-packed points of the boolean cube, and its Fourier transform."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

PackedBits = NDArray[np.uint8]
"""Shape (rows, bit_count / 8), in the order of `np.packbits`. `bit_count` is a multiple of 64."""
Labels = NDArray[np.uint8]
"""Shape (rows,), with values 0 and 1."""
IndexArray = NDArray[np.intp]
Variables = Sequence[int] | IndexArray


def sample_uniform_points(row_count: int, bit_count: int, rng: np.random.Generator) -> PackedBits:
    """Return `row_count` uniform random points of `bit_count` bits each."""
    return rng.integers(0, 2**64, (row_count, bit_count // 64), dtype=np.uint64).view(np.uint8)


def compute_hamming_weights(x: PackedBits) -> IndexArray:
    """Return the number of set bits in each row of `x`."""
    words = np.ascontiguousarray(x).view(np.uint64)
    return np.einsum("ij->i", np.bitwise_count(words), dtype=np.intp)


def compute_cell_indices(x: PackedBits, variables: Variables) -> IndexArray:
    """Return each row's truth-table index: bit t of the index is the value of `variables[t]`."""
    indices = np.zeros(len(x), dtype=np.intp)
    for shift, variable in enumerate(variables):
        values = x[:, variable >> 3] >> (7 - (int(variable) & 7)) & 1
        indices |= values.astype(np.intp) << shift
    return indices


def compute_parity(x: PackedBits, variables: Variables) -> Labels:
    """Return the XOR of `variables` for each row of `x`."""
    mask = np.zeros(8 * x.shape[1], dtype=np.uint8)
    mask[np.asarray(variables, dtype=np.intp)] = 1
    return (compute_hamming_weights(x & np.packbits(mask)) & 1).astype(np.uint8)


def to_signs(bits: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Map 0 to +1 and 1 to -1, so that XOR becomes multiplication."""
    return 1 - 2 * bits.astype(np.float32)


def compute_walsh_hadamard(values: NDArray[np.number]) -> NDArray[np.float32]:
    """Return the unnormalised transform along axis 0: entry s is Σₜ `values[t]` (-1)^(s·t)."""
    transform = values.astype(np.float32)
    for level in range(len(transform).bit_length() - 1):
        pairs = transform.reshape(len(transform) >> level + 1, 2, -1)
        pairs[:, 0], pairs[:, 1] = pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]
    return transform
