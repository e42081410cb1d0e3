"""A table whose supervised loss penalises nonlinearity, and the selection of that penalty."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from arena import Model, Recipe, Split, exportable
from arena_plugins.modalities.table import Table

STRONG_LINEARITY = 5.0
"""The penalty weight at which a network is as accurate as logistic regression on linear data."""
_FOLD_COUNT = 5
_MAX_SELECTION_ROWS = 20_000
_MIN_VALIDATION_ROWS = 500
"""Cross-validation stops after the fold that brings the validated rows to this count."""


@exportable("regularized-table")
@dataclass(frozen=True)
class RegularizedTable(Table):
    """A `Table` with a penalty that keeps a network from fitting label noise."""

    linearity: float = 0.0
    """The weight of the penalty on the deviation of the logits from an affine function."""

    def loss(self, model: Model, inputs: Tensor, labels: Tensor) -> Tensor:
        if not self.linearity:
            return super().loss(model, inputs, labels)

        def displace_rows(rows: Tensor) -> Tensor:
            return rows + (rows.roll(1, 0) - rows.roll(2, 0)) / 2

        # `displace_rows` commutes with every affine function of a row.
        outputs = model(torch.cat([inputs, displace_rows(inputs)]))
        logits, displaced_logits = outputs.logits.float().chunk(2)
        deviation = displaced_logits - displace_rows(logits)
        deviation = deviation - deviation.mean(1, keepdim=True)
        # Quadratic near zero and linear beyond, because unbounded gradients make SGD diverge.
        penalty = 2 * F.huber_loss(deviation, torch.zeros_like(deviation), delta=0.1) * self.classes
        return F.cross_entropy(logits, labels) + self.linearity * penalty / (self.classes - 1)


def select_linearity(owner: Split, group_ids: NDArray[np.int64], recipe: Recipe) -> float:
    """Return 0 if a network beats logistic regression on `owner`, else `STRONG_LINEARITY`.

    The network, of the default `mlp`'s size, must gain over one standard error of cross-validated
    accuracy. Rows with equal `group_ids` are in the same fold.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier

    sample = owner[:_MAX_SELECTION_ROWS]
    inputs, labels = sample.inputs.numpy(), sample.labels.numpy()
    groups = np.unique(group_ids[:_MAX_SELECTION_ROWS], return_inverse=True)[1]
    folds = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _FOLD_COUNT
    gains: list[int] = []
    for fold_index in range(_FOLD_COUNT):
        is_validation = folds == fold_index
        train_inputs, train_labels = inputs[~is_validation], labels[~is_validation]
        if len(gains) >= _MIN_VALIDATION_ROWS or not is_validation.any():
            break
        if len(np.unique(train_labels)) < 2:
            continue
        batch_size = min(recipe.batch_size, len(train_labels))
        epochs = math.ceil(max(recipe.epochs, recipe.min_steps * batch_size / len(train_labels)))
        network = MLPClassifier(
            (128, 64),
            batch_size=batch_size,
            learning_rate_init=recipe.lr / 2,
            max_iter=epochs,
            random_state=0,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network_hits, linear_hits = (
                model.fit(train_inputs, train_labels).predict(inputs[is_validation])
                == labels[is_validation]
                for model in (network, LogisticRegression())
            )
        gains += (network_hits.astype(int) - linear_hits).tolist()
    is_network_better = sum(gains) > math.sqrt(np.count_nonzero(gains))
    return 0.0 if is_network_better else STRONG_LINEARITY
