"""Evasion by whitening the embedding."""

import torch
from pydantic import Field

from arena import Model, Thief, Transcript
from arena_plugins.evasions._embedding_transform import EmbeddingEvasion, EmbeddingTransformModel


class Whiten(EmbeddingEvasion):
    """Give the copy's embedding equal variance in all directions, without changing its predictions.

    The head inverts the transform. The true mutual information is unchanged, but the few directions
    shared with the victim's embedding no longer dominate the variance.

    Departures: none; the method is this project's own.
    """

    name = "whiten"
    citation = "Extraction Arena"
    trains = False

    sample: int = Field(
        default=2000, ge=2, description="Public inputs used to estimate the covariance."
    )
    floor: float = Field(
        default=1e-4,
        ge=1e-8,
        le=1,
        description="Minimum variance, as a fraction of the mean variance.",
    )

    def evade(self, model: Model, transcript: Transcript, thief: Thief) -> Model:
        embedding = model.answer(thief.draw(min(self.sample, len(thief.pool)))).embedding.double()
        center = embedding.mean(0)
        centered = embedding - center
        variances, eigenvectors = torch.linalg.eigh(centered.T @ centered / len(centered))
        min_variance = self.floor * float(variances.mean())
        if min_variance == 0:  # the embedding is constant
            min_variance = 1
        return EmbeddingTransformModel(
            model, center, eigenvectors / variances.clamp_min(min_variance).sqrt()
        )
