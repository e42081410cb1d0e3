"""WET's verifier."""

from collections.abc import Callable, Sequence

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import Access, Claim, KeyVerifier, Suspect
from arena_plugins.defenses import wet


class Wet(KeyVerifier):
    """How well the suspect's embeddings match the victim's once the secret matrix is inverted.

    The score is their mean cosine. A circulant matrix is diagonal in the Fourier basis, so all keys
    take two matrix products.

    Departures: the score is compared with those of other keys on the same suspect, not with that of
    one model trained under another key. A suspect whose embedding has another width than the
    victim's scores 0.
    """

    name = "wet"
    citation = wet.Wet.citation
    modalities = {"text"}
    access = {Access.EMBEDDING}
    needs_key = wet.CIRCULANT_KEY
    n: int = Field(250, ge=1, le=10_000, description="Maximum number of probes.")

    def prepare_keys(self, claim: Claim, keys: Sequence[Tensor]) -> Callable[[Suspect], Tensor]:
        probe = claim.probe(self.n)
        clean = torch.fft.fft(F.normalize(claim.victim.query(probe).embedding), norm="ortho")
        inverse_eigenvalues = 1 / torch.fft.fft(torch.stack(list(keys))).conj().T  # [width, keys]

        def score_keys(suspect: Suspect) -> Tensor:
            embedding = suspect.query(probe).embedding
            if embedding.shape != clean.shape:
                return embedding.new_zeros(inverse_eigenvalues.shape[1])
            spectrum = torch.fft.fft(F.normalize(embedding), norm="ortho")
            products = ((spectrum * clean.conj()) @ inverse_eigenvalues).real
            squared_norms = spectrum.abs().square() @ inverse_eigenvalues.abs().square()
            return (products / squared_norms.sqrt().clamp_min(1e-12)).mean(0)

        return score_keys
