"""Centred kernel alignment as a verifier."""

from pydantic import Field

from arena import Access, Claim, Judge, Suspect, Verifier
from arena_plugins.common.citations.learning import KORNBLITH_2019
from arena_plugins.common.cka import compute_linear_cka


class Cka(Verifier):
    """How similar the suspect's embeddings are to the victim's, by centred kernel alignment.

    The kernel is linear, and the score is in [0, 1]. It is invariant to rotation of an embedding,
    but not to whitening.

    Departures: the paper compares layers and proposes no test of ownership.
    """

    name = "cka"
    citation = KORNBLITH_2019
    access = {Access.EMBEDDING}
    preference = 2

    n: int = Field(default=1000, ge=3, description="Maximum number of probes.")

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        probe = claim.probe(self.n)
        victim_embedding = claim.victim.query(probe).embedding
        return lambda suspect: float(
            compute_linear_cka(victim_embedding, suspect.query(probe).embedding)
        )
