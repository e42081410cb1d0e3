"""PRADA: the distances between a benign client's queries are approximately normally distributed."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from arena import Judge, Monitor, Rule, Ruled, Transcript, Watch, iterate_batches, map_rows
from arena_plugins.common.citations.defenses import JUUTI_2019
from arena_plugins.common.sampling import sample_seed

BLOCK_SIZE = 128
MIN_DISTANCES = 100
"""The paper applies the test only to more than this number of distances."""


class Prada(Monitor):
    """How far the distances between a client's queries are from a normal distribution.

    Each predicted class keeps a growing set of well-separated queries. Every query's distance to
    the nearest of them is recorded, and those beyond three standard deviations are dropped. The
    score is 1 - W, where W is the Shapiro-Wilk statistic; the paper's alarm is W < `delta`.
    Distances are Euclidean, and Hamming on bits.

    Departures: at most `window` queries are read. Distances that are all equal, as repeated queries
    give, get the highest score. Every class counts; the authors' code omits those with fewer than
    10 distances.
    """

    name = "prada"
    citation = JUUTI_2019
    delta: float = Field(
        0.95, gt=0, lt=1, description="The paper's threshold on the Shapiro-Wilk statistic W."
    )
    window: int = Field(
        2000, gt=MIN_DISTANCES, description="Maximum number of queries, sampled at random."
    )

    def prepare(self, watch: Watch) -> Judge[Transcript]:
        modality, seed = watch.modality, sample_seed(watch.rng)

        def score_transcript(transcript: Transcript) -> float:
            sample = transcript.sample_in_order(self.window, seed)
            labels, use_hamming = sample.answer.label, modality.name == "bits"
            inputs_by_class = (
                sample.inputs[(labels == label).nonzero()[:, 0]] for label in labels.unique()
            )
            distances = [
                compute_growing_set_distances(modality.features(inputs), use_hamming)
                for inputs in inputs_by_class
            ]
            return 1 - compute_shapiro_statistic(np.concatenate(distances))

        return Ruled(score_transcript, Rule(f"W < {self.delta:g}", 1 - self.delta))


def compute_growing_set_distances(x: Tensor, squared: bool) -> NDArray[np.float64]:
    """Return the distance from each row of `x[1:]` to the growing set of the preceding rows.

    A row is added to the set if its distance exceeds a threshold. The threshold is the running
    maximum of the mean minus the standard deviation of the members' distances. `squared` selects
    squared Euclidean distance, which is Hamming distance on bits.
    """
    # Duplicates of the first row become exact zeros, and a common offset loses no precision.
    origin = x[0]
    x = map_rows(lambda rows: rows - origin, x)
    squared_norms = torch.cat([torch.einsum("ij,ij->i", rows, rows) for rows in iterate_batches(x)])
    members, distances = [0], []
    threshold = distance_sum = squared_sum = 0.0
    for start in range(1, len(x), BLOCK_SIZE):
        block = slice(start, min(start + BLOCK_SIZE, len(x)))
        candidates = torch.as_tensor(np.r_[members, block], device=x.device)
        # The block's own norms are the same down each column, so they are added after the minimum.
        partial_matrix = _subtract_products(
            squared_norms[candidates, None], x.index_select(0, candidates), x[block].T
        )
        member_minima = partial_matrix[: len(members)].amin(0, keepdim=True)
        squared_matrix = torch.cat([member_minima, partial_matrix[len(members) :]])
        squared_matrix += squared_norms[block]
        # Zero the rounding error in the distance between duplicate rows.
        squared_matrix.masked_fill_(squared_matrix < 2e-5 * squared_norms[block], 0)
        matrix = (squared_matrix if squared else squared_matrix.sqrt_()).cpu().numpy()
        min_distances, block_matrix = matrix[0], matrix[1:]
        for offset, row_distances in enumerate(block_matrix):
            distance = float(min_distances[offset])
            distances.append(distance)
            if distance > threshold:
                members.append(start + offset)
                np.minimum(min_distances, row_distances, out=min_distances)
                distance_sum += distance
                squared_sum += distance * distance
                mean = distance_sum / len(members)
                std = math.sqrt(max(squared_sum / len(members) - mean * mean, 0))
                threshold = max(threshold, mean - std)
    return np.array(distances)


def _subtract_products(norms: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return `norms - 2 * rows @ columns`, reading one batch of `rows` at a time."""
    blocks, end = [], 0
    for batch in iterate_batches(rows):
        end += len(batch)
        blocks.append(torch.addmm(norms[end - len(batch) : end], batch, columns, alpha=-2))
    return torch.cat(blocks)


def compute_shapiro_statistic(distances: NDArray[np.float64]) -> float:
    """Return Shapiro-Wilk's W of `distances` without outliers; 1 for `MIN_DISTANCES` or fewer."""
    from scipy.stats import shapiro

    if len(distances) <= MIN_DISTANCES:
        return 1.0
    inliers = np.sort(distances[np.abs(distances - distances.mean()) <= 3 * distances.std()])
    if len(inliers) < 3 or inliers[-1] - inliers[0] <= 1e-5 * inliers[-1]:
        return 0.0
    # SciPy warns about its p-value above 5,000 values; 5,000 quantiles preserve the distribution.
    indices = np.linspace(0, len(inliers) - 1, min(len(inliers), 5000)).round().astype(int)
    return float(shapiro(inliers[indices])[0])
