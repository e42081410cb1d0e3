"""Guess-and-eliminate: recover a parity perturbed by a few variables, from random examples."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from arena_plugins.boolean.cube import IndexArray, Labels, PackedBits, compute_cell_indices
from arena_plugins.boolean.fourier import find_heavy_parity

EXTRA_EQUATIONS = 64
"""Equations in excess of the unknowns. A wrong guess is consistent with probability 2^-64."""


def find_linear_dependencies(vectors: NDArray[np.uint8]) -> Iterator[NDArray[np.uint8]]:
    """Yield a basis of the row subsets of the 0/1 matrix `vectors` that XOR to zero.

    Each subset is an indicator vector, whose last set index exceeds that of the previous subset.
    """
    row_count = len(vectors)
    basis: dict[int, int] = {}
    for index, row in enumerate(np.packbits(vectors, axis=1)):
        # The low `row_count` bits record which rows have been XORed into `augmented`.
        augmented = int.from_bytes(row.tobytes()) << row_count | 1 << index
        while pivot := basis.get(augmented.bit_length()):
            augmented ^= pivot
        if augmented >> row_count:
            basis[augmented.bit_length()] = augmented
        else:
            subset = np.frombuffer(augmented.to_bytes(row_count // 8 + 1, "little"), dtype=np.uint8)
            yield np.unpackbits(subset, count=row_count, bitorder="little")


def solve_affine_system(x: PackedBits, y: Labels) -> IndexArray | None:
    """Return the variables of a parity of `x` that equals `y` or its negation, or `None`."""
    columns = np.vstack([np.ones_like(y), np.unpackbits(x, axis=1).T, y])
    for subset in find_linear_dependencies(columns):
        if subset[-1]:
            return np.flatnonzero(subset[1:-1])
    return None


def find_parity_by_elimination(x: PackedBits, y: Labels) -> IndexArray | None:
    """Return the variables of a heavy parity of the examples (`x`, `y`), or `None`.

    `y` must be a parity XOR either a function of three bits, or a function that becomes affine
    when one bit is fixed (an AND or an OR of any size).
    """
    equation_count = 8 * x.shape[1] + 1 + EXTRA_EQUATIONS
    if len(x) < equation_count:
        return None
    candidates = (
        (solution, np.array(guessed_variables, np.intp))
        for guessed_variables, system_x, system_y in _generate_guesses(x, y, equation_count)
        if (solution := solve_affine_system(system_x, system_y)) is not None
    )
    return find_heavy_parity(x, y, candidates)


def _generate_guesses(
    x: PackedBits, y: Labels, equation_count: int
) -> Iterator[tuple[list[int], PackedBits, Labels]]:
    """Yield guessed variables with `equation_count` examples, affine if the guess is correct."""
    system_x, system_y = x[:equation_count], y[:equation_count]
    yield [], system_x, system_y
    if majority_variables := _find_majority_variables(system_x, system_y):
        majority = np.bitwise_count(compute_cell_indices(system_x, majority_variables)) >= 2
        yield majority_variables, system_x, system_y ^ majority
    # A correct guess stays correct when more bits are fixed, so each system fixes as many
    # variables as still leave `equation_count` matching rows.
    for value in (0, 1):
        fixed_variables: list[int] = []
        indices = np.arange(len(x))
        for variable in range(8 * x.shape[1]):
            has_value = compute_cell_indices(x, [variable]) == value
            if has_value.sum() < equation_count:
                continue
            if has_value[indices].sum() < equation_count:
                yield fixed_variables, x[indices[:equation_count]], y[indices[:equation_count]]
                fixed_variables, indices = [], np.arange(len(x))
            fixed_variables, indices = [*fixed_variables, variable], indices[has_value[indices]]
        yield fixed_variables, x[indices[:equation_count]], y[indices[:equation_count]]


def _find_majority_variables(x: PackedBits, y: Labels) -> list[int] | None:
    """Return variables i, j, k such that `y` XOR their majority, ij + ik + jk, is affine.

    Up to affine terms, majority is the only function of three bits that requires two guesses.
    Parity checks on the examples cancel the affine part, so one elimination serves all guesses.
    """
    bits = np.unpackbits(x, axis=1)
    dependencies = list(find_linear_dependencies(np.column_stack([bits, np.ones_like(y)])))
    checks = np.stack(dependencies[:EXTRA_EQUATIONS], axis=1)
    # Shape (rows, 1): a bit mask of the checks that include each example.
    check_masks = np.packbits(checks, axis=1).view(np.uint64)
    label_syndrome = np.bitwise_xor.reduce(check_masks[y == 1, 0])
    masks_by_variable = check_masks * bits
    pair_syndromes = np.stack(
        [np.bitwise_xor.reduce(masks_by_variable[column == 1]) for column in bits.T]
    )
    for i in range(len(pair_syndromes)):
        ij_syndromes, jk_syndromes = pair_syndromes[i, i + 1 :], pair_syndromes[i + 1 :, i + 1 :]
        matches = np.triu(
            jk_syndromes ^ ij_syndromes == (ij_syndromes ^ label_syndrome)[:, None], 1
        )
        if matches.any():
            return [i, *(i + 1 + np.argwhere(matches)[0]).tolist()]
    return None
