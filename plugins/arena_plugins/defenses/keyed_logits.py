"""A watermark that adds a secret smooth function of the input to the logits."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from arena import Access, Answer, Defense, Deployment, Inputs, Modality, Owner, exportable
from arena_plugins.common.bisection import find_max_strength
from arena_plugins.common.public_features import compute_input_features
from arena_plugins.common.sampling import sample_rows

SHIFT_KEY = "logit-shift"
"""The key kind whose value is a `ShiftKey`."""
MIN_PROBABILITY = 1e-30
MIN_RELATIVE_VARIANCE = 1e-5
MAX_ROWS = 5000
"""The owner's rows on which the features are fitted, and those on which the cost is measured."""
MAX_STRENGTH = 30.0
NORMAL_QUANTILE_95 = 1.645
CALIBRATION_VALUES = 1 << 22
"""The cost is averaged over as many keys, from 4 to 64, as give this many logits in total."""


def compute_log_probs(answer: Answer) -> Tensor:
    """Return the logarithm of `answer.probs`, which is finite even where they are 0."""
    return answer.probs.clamp_min(MIN_PROBABILITY).log()


def read_sources(modality: Modality, inputs: Inputs, answer: Answer) -> list[Tensor]:
    """Return what the features are made of: the embedding, or else the logits and the inputs."""
    if Access.EMBEDDING in answer.fields & modality.fields:
        return [answer.embedding]
    log_probs = compute_log_probs(answer)
    return [log_probs - log_probs.mean(1, keepdim=True), compute_input_features(modality, inputs)]


def fit_whitening(sample: Tensor, max_components: int) -> Tensor:
    """Return the projection of `sample` on its main components, with a total variance of 1."""
    centered = (sample - sample.mean(0)).double()
    variances, vectors = torch.linalg.eigh(centered.T @ centered / len(sample))
    variances, vectors = variances[-max_components:], vectors[:, -max_components:]
    is_kept = variances > MIN_RELATIVE_VARIANCE * variances[-1]
    return (vectors[:, is_kept] / (variances[is_kept] * is_kept.sum()).sqrt()).float()


@exportable("feature-map")
@dataclass(frozen=True)
class FeatureMap:
    """Maps a query to whitened features. It depends on the victim and its data, but on no key."""

    modality: Modality
    means: list[Tensor]
    projections: list[Tensor]
    strength: float = 1.0

    def compute_features(self, inputs: Inputs, answer: Answer) -> Tensor:
        """Return the features of `inputs`, given the victim's clean `answer` to them."""
        parts = zip(
            read_sources(self.modality, inputs, answer), self.means, self.projections, strict=True
        )
        return self.strength * torch.cat([(x - mean) @ matrix for x, mean, matrix in parts], 1)

    def sample_signs(self, rng: torch.Generator) -> Tensor:
        """Return a secret: a random ±1, as int8, for each feature and class."""
        shape = sum(matrix.shape[1] for matrix in self.projections), self.modality.classes
        return 2 * torch.randint(2, shape, generator=rng, device=rng.device, dtype=torch.int8) - 1


@exportable("shift-key")
class ShiftKey(NamedTuple):
    """The served logits are the victim's plus the features times `signs`."""

    feature_map: FeatureMap
    signs: Tensor


def estimate_cost_bound(log_probs: Tensor, shifts: Tensor, labels: Tensor) -> float:
    """Return an upper 95% confidence bound on the mean cost of `shifts` [keys, n, classes]."""
    shifted_accuracy = ((log_probs + shifts).argmax(2) == labels).float().mean(0)
    losses = (log_probs.argmax(1) == labels).float() - shifted_accuracy
    return float(losses.mean() + NORMAL_QUANTILE_95 * losses.std(correction=0) / len(losses) ** 0.5)


class KeyedLogits(Defense):
    """Add a secret linear function of the victim's features to its logits, for a copy to learn.

    The features are the whitened main components of the embedding. A black box without one uses
    those of its logits and of the input. The shift is smooth, so even a copy of low capacity that
    trains on labels learns it. It is as strong as `cost` allows, measured on `verify` and averaged
    over keys. Nothing is trained, and a repeated query gets the same answer.

    Departures: none; the method is this project's own. Related watermarks add a secret sinusoid to
    the probabilities: CosWM (Charette et al., 2022), DRW (Zhao et al., 2022) and GINSEW (2023).
    """

    name = "keyed-logits"
    citation = "Extraction Arena"
    access = {Access.PROBS}
    serves = {Access.LABEL, Access.PROBS}
    makes_key = SHIFT_KEY
    cost: float = Field(0.02, gt=0, le=0.5, description="Bound on the mean drop in accuracy.")
    components: int = Field(64, ge=1, le=1024, description="Features from each source.")

    def deploy(self, owner: Owner) -> Deployment:
        rng, modality = owner.rng, owner.modality
        inputs = sample_rows(owner.data, MAX_ROWS, rng).inputs
        sources = read_sources(modality, inputs, owner.victim.answer(inputs))
        feature_map = FeatureMap(
            modality,
            means=[source.mean(0) for source in sources],
            projections=[fit_whitening(source, self.components) for source in sources],
        )
        feature_map = replace(feature_map, strength=self._calibrate_strength(feature_map, owner))
        return Deployment(self, owner.victim, ShiftKey(feature_map, feature_map.sample_signs(rng)))

    def draw_key(self, deployment: Deployment, rng: torch.Generator) -> ShiftKey:
        feature_map = deployment.key.feature_map
        return ShiftKey(feature_map, feature_map.sample_signs(rng))

    def respond(self, deployment: Deployment, inputs: Inputs, rng: torch.Generator) -> Answer:
        answer, (feature_map, signs) = deployment.model.answer(inputs), deployment.key
        shift = feature_map.compute_features(inputs, answer) @ signs.float()
        return Answer(probs=(compute_log_probs(answer) + shift).softmax(1))

    def _calibrate_strength(self, feature_map: FeatureMap, owner: Owner) -> float:
        data = sample_rows(
            owner.data if owner.verify is None else owner.verify, MAX_ROWS, owner.rng
        )
        answer = owner.victim.answer(data.inputs)
        log_probs = compute_log_probs(answer)
        key_count = min(max(CALIBRATION_VALUES // log_probs.numel(), 4), 64)
        signs = torch.stack([feature_map.sample_signs(owner.rng) for _ in range(key_count)])
        shifts = feature_map.compute_features(data.inputs, answer) @ signs.float()
        return find_max_strength(
            lambda strength: estimate_cost_bound(log_probs, strength * shifts, data.labels),
            self.cost,
            MAX_STRENGTH,
        )
