"""Bucks for Buckets: noise that grows with an account's coverage of the embedding space."""

from typing import Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from arena import Access, Answer, Defense, Deployment, Inputs, Owner, exportable
from arena_plugins.common.citations.defenses import DUBINSKI_2023
from arena_plugins.common.sampling import sample_rows

HASH_COUNT = 20
SCALE_ROW_COUNT = 1000
MAX_NOISE_SCALE = 1e3
"""The cap on the noise's relative standard deviation, which keeps it finite for a small `beta`."""


@exportable("bucket-key")
class BucketKey(NamedTuple):
    projections: Tensor
    """[hashes, bits, width]"""
    scale: Tensor
    """The root mean square of the embeddings of the owner's data."""


class Account(NamedTuple):
    is_occupied: Tensor
    """[hashes, buckets]"""
    transform: Tensor
    """The account's linear map of the embeddings, [width, width]."""


def update_coverage(embedding: Tensor, projections: Tensor, is_occupied: Tensor) -> Tensor:
    """Mark the buckets of `embedding` in `is_occupied`; return the coverage after each row, [n]."""
    row_count, device = len(embedding), embedding.device
    powers = 2 ** torch.arange(projections.shape[1], device=device)
    buckets = ((projections @ embedding.T > 0) * powers[:, None]).sum(1)  # [hashes, n]
    positions = torch.arange(row_count, device=device).expand_as(buckets)
    first_positions = torch.full(is_occupied.shape, row_count, device=device)
    first_positions.scatter_reduce_(1, buckets, positions, "amin")
    is_new = (first_positions.gather(1, buckets) == positions) & ~is_occupied.gather(1, buckets)
    counts = is_occupied.sum() + is_new.sum(0).cumsum(0)
    is_occupied.scatter_(1, buckets, True)
    return counts / is_occupied.numel()


class B4b(Defense):
    """Add more noise to a client's embeddings as its queries cover more of the embedding space.

    With c the percentage of buckets that the account has occupied, the noise's standard deviation
    is λ((α/λ)^(c/β) − 1). Each account's embeddings also have their own transform, so that a thief
    with several accounts must align them.

    Departures: the noise is in units of the embeddings' root mean square, and a client's coverage
    is updated at every query, not every batch. The paper also gives each client its own transform
    of the embeddings. Those that change the width are omitted, and the affine one has no offset;
    the default permutes the coordinates, which preserves cosines. Probabilities are computed from
    the noisy embedding.
    """

    name = "b4b"
    citation = DUBINSKI_2023
    access = {Access.EMBEDDING}
    bits: int = Field(12, ge=1, le=16, description="Bits of a hash, which has 2^bits buckets.")
    lam: float = Field(1e-7, ge=1e-12, le=0.1, description="λ: a lower value delays the noise.")
    alpha: float = Field(1.0, gt=0.1, le=100, description="α: the noise at a coverage of `beta`.")
    beta: float = Field(80, gt=0, le=100, description="β: a percentage of the hash buckets.")
    transform: Literal["shuffle", "linear", "none"] = Field(
        "shuffle", description="Each account's transform: a permutation, or a Gaussian matrix."
    )

    def deploy(self, owner: Owner) -> Deployment:
        rng = owner.rng
        sample = sample_rows(owner.data, SCALE_ROW_COUNT, rng)
        embedding = owner.victim.answer(sample.inputs).embedding
        shape = HASH_COUNT, self.bits, embedding.shape[1]
        projections = torch.randn(shape, generator=rng, device=rng.device)
        key = BucketKey(projections, embedding.square().mean().sqrt())
        return Deployment(self, owner.victim, key)

    def make_client_state(self, deployment: Deployment, rng: torch.Generator) -> Account:
        width, device = deployment.key.projections.shape[2], rng.device
        transform = torch.eye(width, device=device)
        if self.transform == "shuffle":
            transform = transform[torch.randperm(width, generator=rng, device=device)]
        elif self.transform == "linear":
            transform = torch.randn(width, width, generator=rng, device=device) / width**0.5
        is_occupied = torch.zeros(HASH_COUNT, 2**self.bits, dtype=torch.bool, device=device)
        return Account(is_occupied, transform)

    def compute_noise_scale(self, coverage: Tensor) -> Tensor:
        """Return the noise's relative standard deviation for each `coverage`, from 0 to 1."""
        growth = (self.alpha / self.lam) ** (100 * coverage / self.beta)
        return (self.lam * (growth - 1)).clamp_max(MAX_NOISE_SCALE)

    def respond(self, deployment: Deployment, inputs: Inputs, rng: torch.Generator) -> Answer:
        key, account = deployment.key, deployment.state

        def add_noise(embedding: Tensor) -> Tensor:
            coverage = update_coverage(embedding, key.projections, account.is_occupied)
            noise = torch.randn(embedding.shape, generator=rng, device=rng.device)
            return embedding + key.scale * self.compute_noise_scale(coverage)[:, None] * noise

        output = deployment.model.predict(inputs, add_noise)
        return output._replace(embedding=output.embedding @ account.transform).answer()
