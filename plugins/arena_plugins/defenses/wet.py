"""WET: a watermark that is a secret linear transform of every embedding."""

import torch
from pydantic import Field
from torch import Tensor

from arena import Answer, Deployment, Inputs, Owner
from arena_plugins.common.citations.ownership import SHETTY_2025
from arena_plugins.defenses._embedding_watermark import EmbeddingWatermark, make_marked_answer

CIRCULANT_KEY = "circulant-key"
"""The key kind whose value is the first row of a circulant matrix."""
MIN_EIGENVALUE = 1e-5


def apply_circulant(first_row: Tensor, embedding: Tensor) -> Tensor:
    """Multiply each row of `embedding` by the matrix whose row i is `first_row` shifted by i."""
    spectrum = torch.fft.rfft(embedding) * torch.fft.rfft(first_row).conj()
    return torch.fft.irfft(spectrum, len(first_row))


class Wet(EmbeddingWatermark):
    """Multiply every served embedding by a secret matrix, which a copy then reproduces.

    The matrix is sparse and circulant.

    Departures: a served embedding keeps its norm and its width.
    """

    name = "wet"
    citation = SHETTY_2025
    makes_key = CIRCULANT_KEY
    k: int = Field(25, ge=1, le=16384, description="Nonzero entries in each row of the matrix.")

    def deploy(self, owner: Owner) -> Deployment:
        width = owner.victim.answer(owner.data.inputs[:1]).embedding.shape[1]
        return Deployment(self, owner.victim, self._sample_first_row(width, owner.rng))

    def draw_key(self, deployment: Deployment, rng: torch.Generator) -> Tensor:
        return self._sample_first_row(len(deployment.key), rng)

    def respond(self, deployment: Deployment, inputs: Inputs, rng: torch.Generator) -> Answer:
        clean = deployment.model.answer(inputs).embedding
        return make_marked_answer(apply_circulant(deployment.key, clean), clean)

    def _sample_first_row(self, width: int, rng: torch.Generator) -> Tensor:
        """Return a row of sum 1 whose circulant matrix is invertible."""
        while True:
            is_nonzero = torch.randperm(width, generator=rng, device=rng.device) < self.k
            row = torch.rand(width, generator=rng, device=rng.device) * is_nonzero
            if torch.fft.rfft(row).abs().min() > MIN_EIGENVALUE * row.sum():
                return row / row.sum()
