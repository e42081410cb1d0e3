"""The verifier of `keyed-logits`."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import Claim, Inputs, KeyVerifier, Suspect
from arena_plugins.common.discriminant import fit_discriminant
from arena_plugins.common.public_features import compute_input_features
from arena_plugins.common.sampling import sample_rows
from arena_plugins.defenses.keyed_logits import MAX_ROWS, SHIFT_KEY, ShiftKey, compute_log_probs
from arena_plugins.verifiers._log_cache import LogCache

SHRINKAGE = 0.1
MIN_LOG_PROBABILITY = -20.0
RIDGE = 1e-3
"""Keeps the fit finite for a suspect whose labels the predictors give exactly."""
KEYS_PER_BLOCK = 100
MIN_EXPONENT = -30.0
"""Avoids subnormal probabilities, which are slow."""


def fit_label_model(predictors: Tensor, labels: Tensor) -> Tensor:
    """Return the probabilities softmax(Σ βᵢ `predictors[i]`) that fit `labels` best."""
    from scipy.optimize import minimize

    # Centred on each row's label, so that the loss is a log-sum-exp.
    centered = predictors - predictors.gather(2, labels.expand(len(predictors), -1)[..., None])

    def predict_log_probs(weights: NDArray[np.float64]) -> Tensor:
        return torch.tensordot(centered.new_tensor(weights), centered, 1).log_softmax(1)

    def compute_loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        log_probs = predict_log_probs(weights)
        gradient = centered.flatten(1) @ log_probs.clamp_min(MIN_EXPONENT).exp_().flatten()
        loss = float(F.nll_loss(log_probs, labels)) + RIDGE * float(weights @ weights) / 2
        return loss, gradient.numpy(force=True) / len(labels) + RIDGE * weights

    start = np.full(len(predictors), 0.5)
    weights = minimize(compute_loss, start, jac=True, method="L-BFGS-B", tol=1e-5).x
    return predict_log_probs(weights).clamp_min_(MIN_EXPONENT).exp_()


def estimate_shift(features: Tensor, predictors: Tensor, labels: Tensor) -> Tensor:
    """Return the unit vector, [features × classes], in which `labels` deviate.

    `predictors` are log-probabilities that do not depend on the key, and the first is the victim's.
    What they leave unexplained is weighted by how far a shift moves the victim's probabilities.
    """
    probs = predictors[0].softmax(1)
    residuals = F.one_hot(labels, probs.shape[1]) - fit_label_model(predictors, labels)
    weighted = probs * (residuals - (probs * residuals).sum(1, keepdim=True))
    return F.normalize((features.T @ weighted).flatten(), dim=0)


class KeyedLogits(KeyVerifier):
    """How far the suspect's labels for a client's queries deviate in the direction of the key.

    The labels are predicted from the victim's clean logits and from a linear discriminant on the
    inputs, and the remainder is correlated with the key. Over random keys the score has mean 0 and
    variance 1 for any suspect and queries that are independent of them. It reads no probabilities,
    so a thief cannot hide the shift by distorting those.

    Departures: none; the method is this project's own.
    """

    name = "keyed-logits"
    citation = "Extraction Arena"
    needs_key = SHIFT_KEY
    reads_log = True
    n: int = Field(20_000, ge=1, description="Maximum number of logged queries, sampled at random.")

    def prepare_keys(self, claim: Claim, keys: Sequence[ShiftKey]) -> Callable[[Suspect], Tensor]:
        modality, victim, feature_map = claim.modality, claim.victim, keys[0].feature_map
        signs = torch.stack([key.signs.flatten() for key in keys])
        data = sample_rows(claim.data, 2 * MAX_ROWS, claim.rng)
        weight, bias = fit_discriminant(
            compute_input_features(modality, data.inputs), data.labels, modality.classes, SHRINKAGE
        )

        def read_log(suspect: Suspect) -> tuple[Inputs, Tensor, Tensor]:
            inputs = suspect.log.sample_in_order(self.n, seed=0).inputs
            answer = victim.query(inputs)
            simple = F.linear(compute_input_features(modality, inputs), weight, bias).log_softmax(1)
            predictors = [compute_log_probs(answer), simple.clamp_min(MIN_LOG_PROBABILITY)]
            return inputs, feature_map.compute_features(inputs, answer), torch.stack(predictors)

        cache = LogCache(read_log)

        def score_keys(suspect: Suspect) -> Tensor:
            inputs, features, predictors = cache.get_value(suspect)
            shift = estimate_shift(features, predictors, suspect.query(inputs).label)
            return torch.cat([block.float() @ shift for block in signs.split(KEYS_PER_BLOCK)])

        return score_keys
