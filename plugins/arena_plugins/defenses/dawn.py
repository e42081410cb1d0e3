"""Dynamic adversarial watermarking."""

import hmac
from dataclasses import dataclass

import torch
from pydantic import Field
from torch import Tensor

from arena import Access, Answer, Defense, Deployment, Inputs, Modality, Owner, exportable
from arena_plugins.common.citations.ownership import SZYLLER_2021

QUERY_KEY = "query-key"
"""The key kind whose value is a `QueryKey`."""


@exportable("query-key")
@dataclass(frozen=True)
class QueryKey:
    """An HMAC secret that selects a fraction `rate` of all possible queries as triggers."""

    secret: bytes
    rate: float
    modality: Modality

    def find_triggers(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Return the indices of the triggers in `inputs`, and a keyed hash of each trigger."""
        keyed_hasher = hmac.new(self.secret, digestmod="sha256")

        def compute_digest(row: bytes) -> bytes:
            hasher = keyed_hasher.copy()  # This is faster than setting the key for each row.
            hasher.update(row)
            return hasher.digest()

        digests = map(compute_digest, self.modality.rows(inputs))
        matches = [
            (index, int.from_bytes(digest[8:15]))
            for index, digest in enumerate(digests)
            if int.from_bytes(digest[:8]) < self.rate * 2**64
        ]
        pairs = torch.tensor(matches, dtype=torch.int64, device=inputs.device)
        indices, hashes = pairs.view(-1, 2).T
        return indices, hashes


class Dawn(Defense):
    """Mislabel a secret fraction of all queries (triggers), so that a copy learns those labels.

    The HMAC-SHA256 of an input determines whether it is a trigger, and how its `top` highest
    probabilities are permuted. A repeated query therefore gets the same answer.

    Departures: a trigger's highest probabilities are rotated, not permuted arbitrarily, so its
    label always changes. The input's own bytes are hashed, without the paper's optional mapping
    that tolerates small changes to a query. `rate` is 2%, not below 0.5%, so that 5,000 queries
    contain about 100 triggers.
    """

    name = "dawn"
    citation = SZYLLER_2021
    serves = {Access.LABEL, Access.PROBS}
    access = {Access.PROBS}
    makes_key = QUERY_KEY
    rate: float = Field(0.02, gt=0, le=1, description="Fraction of queries answered incorrectly.")
    top: int = Field(3, ge=2, le=100_000, description="Number of top probabilities permuted.")

    def deploy(self, owner: Owner) -> Deployment:
        secret = torch.randint(256, (32,), generator=owner.rng, device=owner.rng.device)
        key = QueryKey(bytes(secret.tolist()), self.rate, owner.modality)
        return Deployment(self, owner.victim, key)

    def respond(self, deployment: Deployment, inputs: Inputs, rng: torch.Generator) -> Answer:
        probs = deployment.model.answer(inputs).probs
        indices, hashes = deployment.key.find_triggers(inputs)
        top_count = min(self.top, probs.shape[1])
        top_probs, top_classes = probs[indices].topk(top_count)  # [triggers, top_count]
        shifts = 1 + hashes[:, None] % (top_count - 1)
        rotated_ranks = (torch.arange(top_count, device=probs.device) + shifts) % top_count
        probs[indices[:, None], top_classes.gather(1, rotated_ranks)] = top_probs
        return Answer(probs=probs)
