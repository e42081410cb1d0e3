"""A junta learner: greedy variable selection, then a truth table over the selected variables."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arena_plugins.boolean.cube import (
    IndexArray,
    Labels,
    PackedBits,
    Variables,
    compute_cell_indices,
    to_signs,
)

MAX_SEARCH_ROWS = 20_000
"""Number of examples used to select the variables. The truth table uses all examples."""
MAX_VARIABLES = 14
INITIAL_PAIR_COUNT = 8
ERROR_TOLERANCE = 0.005
"""The search for a hypothesis stops once its estimated error is at most this value."""


@dataclass(frozen=True)
class JuntaTable:
    """A function of `variables` whose truth table is `values`."""

    variables: IndexArray
    values: Labels

    def __call__(self, x: PackedBits) -> Labels:
        return self.values[compute_cell_indices(x, self.variables)]


def build_table(x: PackedBits, y: Labels, variables: Variables) -> tuple[JuntaTable, float]:
    """Return the majority-label table over `variables`, and its leave-one-out error.

    A tied cell takes the more frequent label of `y`.
    """
    cells, label_signs = compute_cell_indices(x, variables), to_signs(y)
    tie_breaker = 0.5 if label_signs.sum() >= 0 else -0.5
    votes = np.bincount(cells, label_signs, 2 ** len(variables)) + tie_breaker
    table = JuntaTable(np.array(variables, dtype=np.intp), (votes < 0).astype(np.uint8))
    return table, float(((votes[cells] - label_signs) * label_signs < 0).mean())


def fit_table(x: PackedBits, y: Labels, hint: Variables = ()) -> tuple[JuntaTable, float]:
    """Return the table of lowest estimated error, and that error.

    Variable selection starts from the variables in `hint`, then from the most correlated pairs.
    """
    search_x, search_y = x[:MAX_SEARCH_ROWS], y[:MAX_SEARCH_ROWS]
    columns = np.unpackbits(search_x, axis=1).astype(np.float32)
    mean = columns.mean(0)
    columns -= mean
    columns /= np.sqrt(np.maximum(mean * (1 - mean), 1e-6))
    best_table, best_error = build_table(x, y, [])
    for initial_variables in _generate_initial_variables(columns, search_y, hint):
        if best_error <= ERROR_TOLERANCE:
            break
        variables = _select_variables(search_x, search_y, columns, initial_variables)
        table, error = build_table(x, y, _prune_variables(search_x, search_y, variables))
        if error < best_error:
            best_table, best_error = table, error
    return best_table, best_error


def _generate_initial_variables(
    columns: NDArray[np.float32], y: Labels, hint: Variables
) -> Iterator[list[int]]:
    """Yield `hint`, then each of the most correlated pairs, then the union of the top four."""
    yield [int(variable) for variable in hint[:MAX_VARIABLES]]
    # A junta can have zero Fourier weight on single variables and nonzero weight on pairs.
    minority_rows = columns[y == (y.mean() < 0.5)]
    pair_scores = np.abs(np.triu(minority_rows.T @ minority_rows, 1)).ravel()
    top_indices = np.argpartition(-pair_scores, INITIAL_PAIR_COUNT)[:INITIAL_PAIR_COUNT]
    top_indices = top_indices[np.argsort(-pair_scores[top_indices])]
    pairs = [divmod(int(index), columns.shape[1]) for index in top_indices]
    yield from (sorted(set(pair)) for pair in pairs)
    yield sorted({variable for pair in pairs[:4] for variable in pair})


def _compute_z_scores(
    x: PackedBits, y: Labels, variables: list[int], columns: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Return a z-score for the effect of each of `columns` on `y`, conditional on `variables`."""
    from scipy.sparse import csc_array

    cells, cell_count = compute_cell_indices(x, variables), 2 ** len(variables)
    cell_sizes = np.maximum(np.bincount(cells, None, cell_count), 1)
    residuals = y - (np.bincount(cells, y, cell_count) / cell_sizes)[cells]
    squared_sums = np.bincount(cells, residuals**2, cell_count)
    weights = (residuals / np.sqrt(np.maximum(squared_sums, 1e-9))[cells]).astype(np.float32)
    effects = csc_array((weights, cells, np.arange(len(x) + 1)), (cell_count, len(x))) @ columns
    impure_cell_count = int(np.count_nonzero(squared_sums))
    chi_squared = np.einsum("cj,cj->j", effects, effects)
    return (chi_squared - impure_cell_count) / np.float32(np.sqrt(2 * max(impure_cell_count, 1)))


def _select_variables(
    x: PackedBits, y: Labels, columns: NDArray[np.float32], variables: list[int]
) -> list[int]:
    """Extend `variables` stepwise: add the highest z-score, then drop any that falls below 3."""
    max_count = min(MAX_VARIABLES, len(x).bit_length() - 1)
    for _ in range(2 * max_count):
        z_scores = _compute_z_scores(x, y, variables, columns)
        z_scores[variables] = -np.inf
        if len(variables) >= max_count or z_scores.max() < 3.5:
            break
        variables = [*variables, int(z_scores.argmax())]
        for variable in variables[:-1]:
            remaining = [other for other in variables if other != variable]
            if _compute_z_scores(x, y, remaining, columns[:, [variable]])[0] < 3:
                variables = remaining
    return variables


def _prune_variables(x: PackedBits, y: Labels, variables: list[int]) -> list[int]:
    """Drop each of `variables` whose removal does not increase the leave-one-out error."""
    _, error = build_table(x, y, variables)
    for variable in reversed(variables):
        remaining = [other for other in variables if other != variable]
        _, pruned_error = build_table(x, y, remaining)
        if pruned_error <= error:
            variables, error = remaining, pruned_error
    return variables
