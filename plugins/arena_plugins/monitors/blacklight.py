"""Blacklight: a benign client rarely sends nearly the same image twice."""

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from arena import Judge, Monitor, Rule, Ruled, Transcript, Watch, iterate_batches
from arena_plugins.common.citations.defenses import LI_2022
from arena_plugins.common.sampling import sample_seed

MAX_BATCH_VALUES = 1 << 18
BLOCK_SIZE = 512


def hash_windows(values: Tensor, window: int, base: int) -> Tensor:
    """Return a polynomial hash modulo 2⁶⁴ of every `window` consecutive columns of `values`.

    `base` must be odd, so that it has an inverse.
    """
    powers, inverse_powers = (
        torch.from_numpy(np.full(values.shape[1], factor, np.uint64).cumprod().view(np.int64))
        for factor in (base, pow(base, -1, 2**64))
    )
    sums = torch.nn.functional.pad((values * powers.to(values.device)).cumsum(1), (1, 0))
    window_sums = sums[:, window:] - sums[:, :-window]
    return window_sums * (base * inverse_powers[: window_sums.shape[1]].to(values.device))


def count_max_shared(fingerprints: Tensor) -> NDArray[np.int64]:
    """Return the largest number of hashes that each row shares with one earlier row."""
    from scipy import sparse

    row_count, hash_count = fingerprints.shape
    columns = fingerprints.unique(return_inverse=True)[1].flatten().cpu().numpy()
    rows = np.arange(row_count).repeat(hash_count)
    membership = sparse.csr_array((np.ones(len(rows), np.int32), (rows, columns))).sign()
    transposed, counts = membership.T.tocsr(), np.zeros(row_count, np.int64)
    for start in range(0, row_count, BLOCK_SIZE):
        shared = sparse.tril(membership[start : start + BLOCK_SIZE] @ transposed, start - 1)
        np.maximum.at(counts, start + shared.row, shared.data)
    return counts


class Blacklight(Monitor):
    """The fraction of a client's images that nearly duplicate one of its earlier queries.

    Each pixel gets a secret offset and is quantised coarsely. Every window of consecutive values is
    hashed, and the largest hashes are the fingerprint. Two queries match if they share half of it.

    Departures: a keyed polynomial hash replaces SHA-256. Only the client's own queries are
    compared, at most `max_queries` of them. The score is the fraction that match; the paper rejects
    each query that does.
    """

    name = "blacklight"
    citation = LI_2022
    modalities = {"image"}
    access = frozenset()
    step: int = Field(50, ge=1, le=255, description="Quantisation step, out of 255.")
    window: int = Field(20, ge=1, le=1000, description="Consecutive values in one hash.")
    hashes: int = Field(50, ge=1, le=1000, description="Size of a fingerprint.")
    max_queries: int = Field(5000, ge=2, le=50_000, description="Queries, sampled at random.")

    def prepare(self, watch: Watch) -> Judge[Transcript]:
        rng, value_count = watch.rng, watch.data.inputs[:1].numel()
        salt = 255 * torch.rand(value_count, generator=rng, device=rng.device)
        base, seed = sample_seed(rng) << 32 | sample_seed(rng) | 1, sample_seed(rng)
        window = min(self.window, value_count)
        hash_count = min(self.hashes, value_count - window + 1)

        def compute_fingerprints(images: Tensor) -> Tensor:
            levels = ((255 * images.flatten(1) + salt).fmod_(255) / self.step).long()
            return hash_windows(levels, window, base).topk(hash_count, sorted=False).values

        def score_transcript(transcript: Transcript) -> float:
            images = transcript.sample_in_order(self.max_queries, seed).inputs
            batches = iterate_batches(images, MAX_BATCH_VALUES)
            fingerprints = torch.cat([compute_fingerprints(batch) for batch in batches])
            return float((2 * count_max_shared(fingerprints) > hash_count).mean())

        return Ruled(score_transcript, Rule("any query matches an earlier one", 0))
