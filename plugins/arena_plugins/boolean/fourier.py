"""Search of labelled examples for a parity that correlates with the labels."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from arena_plugins.boolean.cube import (
    IndexArray,
    Labels,
    PackedBits,
    compute_cell_indices,
    compute_parity,
    compute_walsh_hadamard,
    to_signs,
)

MAX_UNCERTAIN_VARIABLES = 16
"""Number of variables that one Walsh-Hadamard transform searches exhaustively."""
MAX_VALIDATION_ROWS = 10_000
"""Number of examples that validate a candidate: enough to detect a coefficient of 0.07."""


def estimate_coefficient(x: PackedBits, y: Labels, variables: IndexArray) -> float:
    """Return the absolute correlation of `y` with the parity of `variables`."""
    return abs(1 - 2 * float((y ^ compute_parity(x, variables)).mean()))


def is_heavy(x: PackedBits, y: Labels, variables: IndexArray) -> bool:
    """Return whether the coefficient exceeds 7 standard errors, significant even after a search."""
    return estimate_coefficient(x, y, variables) > 7 / np.sqrt(len(x))


def compute_variable_correlations(x: PackedBits, y: Labels) -> NDArray[np.float64]:
    """Return the correlation of `y` with each variable of `x`."""
    label_signs = to_signs(y)
    byte_sums = np.stack([np.bincount(column, label_signs, 256) for column in x.T])
    bit_signs = to_signs(np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1))
    return (byte_sums @ bit_signs).ravel() / len(x)


def find_heavy_parity(
    x: PackedBits, y: Labels, candidates: Iterable[tuple[IndexArray, IndexArray]]
) -> IndexArray | None:
    """Return the variables of the first candidate that refines to a heavy parity, or `None`.

    A candidate is a parity's variables, paired with uncertain variables, least certain first.
    """
    x, y = x[:MAX_VALIDATION_ROWS], y[:MAX_VALIDATION_ROWS]
    for candidate, uncertain_variables in candidates:
        variables = refine_parity(x, y, candidate, uncertain_variables[:MAX_UNCERTAIN_VARIABLES])
        if is_heavy(x, y, variables):
            return variables
    return None


def refine_parity(
    x: PackedBits, y: Labels, candidate: IndexArray, uncertain_variables: IndexArray
) -> IndexArray:
    """Return the variables of a locally heaviest parity, starting from `candidate`.

    The search is exhaustive over `uncertain_variables`, then greedy, one variable at a time.
    """
    uncertain_count = len(uncertain_variables)
    cell_sums = np.bincount(
        compute_cell_indices(x, uncertain_variables),
        to_signs(y ^ compute_parity(x, candidate)),
        2**uncertain_count,
    )
    best_subset = np.abs(compute_walsh_hadamard(cell_sums)).argmax()
    is_toggled = best_subset >> np.arange(uncertain_count) & 1 == 1
    variables = np.setxor1d(candidate, uncertain_variables[is_toggled])
    while True:
        correlations = np.abs(compute_variable_correlations(x, y ^ compute_parity(x, variables)))
        if correlations.max() <= estimate_coefficient(x, y, variables) + 1 / len(x):
            return variables
        variables = np.setxor1d(variables, [correlations.argmax()])
