"""Learners from random examples. Each yields a hypothesis and an estimate of its error."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from arena_plugins.boolean.cube import IndexArray, Labels, PackedBits, Variables, compute_parity
from arena_plugins.boolean.elimination import find_parity_by_elimination
from arena_plugins.boolean.fourier import compute_variable_correlations, find_heavy_parity
from arena_plugins.boolean.junta import ERROR_TOLERANCE, fit_table

BooleanFunction = Callable[[PackedBits], Labels]
MAX_ROWS = 50_000
"""Maximum number of examples that the tree learners and elimination use."""


class FitResult(NamedTuple):
    """A learner's hypothesis and its estimated error rate."""

    hypothesis: BooleanFunction
    error: float


@dataclass(frozen=True)
class ParityXorFunction:
    """The parity of `variables` XOR the function `residual`."""

    variables: IndexArray
    residual: BooleanFunction

    def __call__(self, x: PackedBits) -> Labels:
        return compute_parity(x, self.variables) ^ self.residual(x)


@dataclass(frozen=True)
class SklearnFunction:
    """A fitted scikit-learn classifier, adapted to packed bits."""

    model: Any

    def __call__(self, x: PackedBits) -> Labels:
        return self.model.predict(np.unpackbits(x, axis=1)).astype(np.uint8)


def select_best_hypothesis(fits: Iterable[FitResult]) -> BooleanFunction:
    """Return the hypothesis of lowest error, consuming `fits` until one is within tolerance."""
    completed_fits = []
    for fit in fits:
        completed_fits.append(fit)
        if fit.error <= ERROR_TOLERANCE:
            break
    return min(completed_fits, key=lambda fit: fit.error).hypothesis


def fit_final_stage(
    x: PackedBits,
    y: Labels,
    parity_variables: IndexArray | None,
    rng: np.random.Generator,
    hint: Variables = (),
) -> Iterator[FitResult]:
    """Yield lazily: a parity XOR a table, a table alone, a decision tree and boosted trees.

    The first requires `parity_variables`. `hint` initialises the tables' variable selection.
    """
    if parity_variables is not None and len(parity_variables):
        yield _fit_residual_table(x, y, parity_variables, hint)
    yield FitResult(*fit_table(x, y, hint))
    yield from _fit_trees(x, y, int(rng.integers(2**31)))


def fit_passive_learners(x: PackedBits, y: Labels, rng: np.random.Generator) -> Iterator[FitResult]:
    """Yield lazily: guess-and-eliminate, then the final stage on the most correlated variables."""
    if (solution := find_parity_by_elimination(x[:MAX_ROWS], y[:MAX_ROWS])) is not None:
        yield _fit_residual_table(x, y, solution, ())
    ranked_variables = np.argsort(-np.abs(compute_variable_correlations(x, y)))
    parity_variables = find_heavy_parity(x, y, [(ranked_variables[:0], ranked_variables)])
    yield from fit_final_stage(x, y, parity_variables, rng)


def _fit_residual_table(
    x: PackedBits, y: Labels, parity_variables: IndexArray, hint: Variables
) -> FitResult:
    """Fit a table to `y` XOR the parity of `parity_variables`."""
    table, error = fit_table(x, y ^ compute_parity(x, parity_variables), hint)
    return FitResult(ParityXorFunction(parity_variables, table), error)


def _fit_trees(x: PackedBits, y: Labels, seed: int) -> Iterator[FitResult]:
    """Yield a decision tree and boosted trees, each with its error on the last 10% of `x`."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.tree import DecisionTreeClassifier

    x, y = x[:MAX_ROWS], y[:MAX_ROWS]
    train_count = len(x) - len(x) // 10
    # Boosting's early stopping takes a stratified validation split, which requires both labels.
    if np.bincount(y[:train_count], minlength=2).min() < 20:
        return
    for model in (
        # The minimum gain is about that of the best variable on random labels.
        DecisionTreeClassifier(
            max_depth=12, min_impurity_decrease=4 / train_count, random_state=seed
        ),
        HistGradientBoostingClassifier(
            learning_rate=0.3,
            max_leaf_nodes=63,
            early_stopping=True,
            n_iter_no_change=5,
            tol=1e-3,
            random_state=seed,
        ),
    ):
        model.fit(np.unpackbits(x[:train_count], axis=1), y[:train_count])
        hypothesis = SklearnFunction(model)
        yield FitResult(hypothesis, float((hypothesis(x[train_count:]) != y[train_count:]).mean()))
