"""Mutual information between two embeddings of the same inputs (Kraskov et al., 2004)."""

import torch
from torch import Tensor

from arena import InputError
from arena_plugins.credit.distances import BLOCK_SIZE, DistanceMatrix

MAX_ROWS = 50_000
_CHUNK_SIZE = 128
"""Rows of distances processed at a time, so that they fit in the CPU cache."""


class KSG:
    """KSG estimator 1 against the embedding `owner`, whose distances are reused for every suspect.

    Columns are z-scored, distance is Chebyshev and counts are strict. The result is the estimate,
    in nats, minus its mean over `shuffles` random row pairings, which all suspects share.
    Above `block` rows, a shuffle permutes rows within random blocks of that size, so that one row
    block of each distance matrix serves all pairings and memory grows with n, not n².
    """

    def __init__(
        self,
        owner: Tensor,
        *,
        k: int = 5,
        shuffles: int = 1,
        rng: torch.Generator | None = None,
        block: int = BLOCK_SIZE,
    ) -> None:
        owner = to_matrix(owner, "The owner's embedding")
        row_count = len(owner)
        if k < 1 or shuffles < 0:
            raise InputError(
                f"KSG requires k >= 1 and shuffles >= 0, got k={k} and shuffles={shuffles}."
            )
        if not k < row_count <= MAX_ROWS:
            raise InputError(
                f"KSG with k={k} requires {k + 1} to {MAX_ROWS:,} rows, got {row_count:,}."
            )
        rng = rng or torch.Generator(owner.device).manual_seed(0)

        def sample_permutation(size: int) -> Tensor:
            return torch.randperm(size, generator=rng, device=rng.device).to(owner.device)

        self.k, self._block_size = k, block
        self._order = sample_permutation(row_count)
        identity = torch.arange(row_count, device=owner.device)
        self._pairings = [identity] + [
            torch.cat(
                [indices[sample_permutation(len(indices))] for indices in identity.split(block)]
            )
            for _ in range(shuffles)
        ]
        if row_count <= block:
            # In their own order, a suspect's rows have one cached tile for all estimators.
            self._pairings, self._order = [identity, *self.shuffles], identity
        self._owner_distances = DistanceMatrix(owner[self._order], block)

    @property
    def shuffles(self) -> list[Tensor]:
        """For each shuffle, the index of the suspect's row paired with each row of `owner`."""
        inverse_order = self._order.argsort()
        return [self._order[pairing[inverse_order]] for pairing in self._pairings[1:]]

    def __call__(self, suspect: Tensor) -> float:
        suspect = to_matrix(suspect, "The suspect's embedding").to(self._order.device)
        row_count = len(self._order)
        if len(suspect) != row_count:
            raise InputError(
                f"The suspect's embedding has {len(suspect)} rows, but the owner's has {row_count}."
            )
        distances = DistanceMatrix(suspect[self._order], self._block_size)
        block_sums = [self._sum_digammas(i, distances) for i in range(distances.block_count)]
        sums = torch.stack(block_sums).sum(0)
        estimates = _compute_digamma(row_count) + _compute_digamma(self.k) - sums / row_count
        estimate, *shuffled_estimates = estimates.tolist()
        return estimate - sum(shuffled_estimates) / max(len(shuffled_estimates), 1)

    def _sum_digammas(self, block_index: int, suspect_distances: DistanceMatrix) -> Tensor:
        """Return Σ ψ(nₓ + 1) + ψ(nᵧ + 1) over the rows of block `block_index`, for each pairing."""
        x = self._owner_distances.get_row_block(block_index)
        y = suspect_distances.get_row_block(block_index)
        start = block_index * self._block_size
        sums = []
        for pairing in self._pairings:
            paired_indices = pairing[start : start + len(x)] - start
            counts = [
                _count_neighbours(
                    x_chunk, y.index_select(0, indices).index_select(1, pairing), self.k
                )
                for x_chunk, indices in zip(
                    x.split(_CHUNK_SIZE), paired_indices.split(_CHUNK_SIZE), strict=True
                )
            ]
            sums.append(torch.cat(counts).double().digamma().sum())
        return torch.stack(sums)


def compute_max_estimate(row_count: int, k: int) -> float:
    """Return ψ(`row_count`) − ψ(`k`), KSG's upper bound, which identical embeddings attain."""
    return _compute_digamma(row_count) - _compute_digamma(k)


def to_matrix(values: Tensor, description: str) -> Tensor:
    """Reshape the tensor or array `values` to (rows, columns).

    Raises `InputError`, starting with `description`, if `values` is empty or not finite.
    """
    values = torch.as_tensor(values).detach()
    if values.ndim == 0 or values.numel() == 0:
        raise InputError(f"{description} is empty: its shape is {tuple(values.shape)}.")
    if not values.isfinite().all():
        raise InputError(f"{description} contains NaN or infinite values.")
    return values.reshape(len(values), -1)


def _count_neighbours(x: Tensor, y: Tensor, k: int) -> Tensor:
    """Return nₓ + 1 and nᵧ + 1 for each row of the distances `x` and `y`.

    The + 1 counts the row's zero distance to itself.
    """
    buffer = torch.maximum(x, y)
    radius = buffer.topk(k + 1, largest=False).values[:, k:]
    counts = [torch.lt(distances, radius, out=buffer).sum(1) for distances in (x, y)]
    return torch.cat(counts).clamp_(min=1)


def _compute_digamma(value: int) -> float:
    return torch.tensor(value, dtype=torch.float64, device="cpu").digamma().item()
