"""Evasion by rotating the embedding."""

import torch

from arena import Model, Thief, Transcript
from arena_plugins.evasions._embedding_transform import EmbeddingEvasion, EmbeddingTransformModel


class Rotate(EmbeddingEvasion):
    """Rotate the copy's embedding at random, without changing its predictions.

    The head inverts the rotation. Euclidean distances and the true mutual information are
    unchanged.

    Departures: none; the method is this project's own.
    """

    name = "rotate"
    citation = "Extraction Arena"
    trains = False

    def evade(self, model: Model, transcript: Transcript, thief: Thief) -> Model:
        width = model.answer(transcript.inputs[:1]).embedding.shape[1]
        matrix = torch.empty(width, width, device=thief.rng.device)
        torch.nn.init.orthogonal_(matrix, generator=thief.rng)
        return EmbeddingTransformModel(model, matrix.new_zeros(width), matrix)
