"""Goldreich and Levin's unmasked membership queries, and their list decoder."""

import numpy as np

from arena_plugins.boolean.cube import (
    IndexArray,
    Labels,
    PackedBits,
    compute_walsh_hadamard,
    sample_uniform_points,
    to_signs,
)


def make_probe_queries(bit_count: int, dimension: int, rng: np.random.Generator) -> PackedBits:
    """Return each point of a random affine subspace, followed by its `bit_count` neighbours.

    The 2^`dimension` points are pairwise independent, but a parity's values on all of them are
    determined by its values on the subspace's basis, which is small enough to enumerate.
    """
    points = sample_uniform_points(1, bit_count, rng)
    for basis_vector in sample_uniform_points(dimension, bit_count, rng):
        points = np.concatenate([points, points ^ basis_vector])
    flip_masks = np.packbits(np.eye(bit_count + 1, bit_count, -1, dtype=np.uint8), axis=1)
    return (points[:, None] ^ flip_masks).reshape(-1, bit_count // 8)


def find_influential_bits(answers: Labels, bit_count: int) -> IndexArray:
    """Return the bits whose flip changes `answers` at some probe points, but not at all of them."""
    answers_by_point = answers.reshape(-1, bit_count + 1)
    influence = (answers_by_point[:, 1:] ^ answers_by_point[:, :1]).mean(0)
    return np.flatnonzero((influence > 0) & (influence < 1))


def decode_candidates(answers: Labels, bit_count: int) -> list[tuple[IndexArray, IndexArray]]:
    """Return a candidate for each assignment to the subspace's basis, most likely first.

    A candidate is the variables chosen by majority vote, and all variables by ascending margin.
    """
    # Shape (assignments, 1 + bit_count).
    votes = compute_walsh_hadamard(to_signs(answers).reshape(-1, bit_count + 1))
    votes = np.where(votes.sum(1, keepdims=True) < 0, -votes, votes)[:, 1:]
    sorted_votes = votes[np.argsort(-np.abs(votes).sum(1))]
    return [(np.flatnonzero(vote < 0), np.argsort(np.abs(vote))) for vote in sorted_votes]
