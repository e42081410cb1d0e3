"""Concise product distributions, their sampler and its distributional inverter."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from arena_plugins.boolean.cube import IndexArray, PackedBits, sample_uniform_points


@dataclass(frozen=True)
class ProductDistribution:
    """Independent bits: bit i is 1 with probability `numerators[i] / 2**k`, for `k` ≤ 8.

    The sampler reads a k-bit integer for each bit, and outputs 1 if it is one of the
    `numerators[i]` largest values. An unbiased bit equals its integer's leading digit, so the other
    digits are omitted: a *seed* is all leading digits, then the k - 1 trailing digits of each
    biased bit, padded to a multiple of 64 bits.
    """

    numerators: IndexArray
    k: int

    @classmethod
    def from_sample(cls, x: PackedBits) -> "ProductDistribution":
        """Return the distribution of smallest `k` within 5 standard errors of the sample `x`."""
        marginals = np.unpackbits(x, axis=1).sum(0, dtype=np.int32) / len(x)
        for k in range(1, 9):
            numerators = np.rint(marginals * 2**k).astype(np.intp)
            if np.abs(numerators / 2**k - marginals).max() < 2.5 / np.sqrt(len(x)):
                break
        return cls(numerators, k)

    @cached_property
    def biased_indices(self) -> IndexArray:
        return np.flatnonzero(2 * self.numerators != 2**self.k)

    @property
    def bit_count(self) -> int:
        return len(self.numerators)

    @property
    def seed_bit_count(self) -> int:
        return self.bit_count + -(-len(self.biased_indices) * (self.k - 1) // 64) * 64

    @cached_property
    def _digit_indices(self) -> IndexArray:
        """Shape (biased bits, k): the seed indices of each biased bit's digits, leading first."""
        biased_count = len(self.biased_indices)
        trailing = self.bit_count + np.arange(biased_count * (self.k - 1))
        return np.column_stack([self.biased_indices, trailing.reshape(biased_count, self.k - 1)])

    def sample_inputs(self, row_count: int, rng: np.random.Generator) -> PackedBits:
        """Return `row_count` independent inputs."""
        return self.apply_sampler(sample_uniform_points(row_count, self.seed_bit_count, rng))

    def apply_sampler(self, seeds: PackedBits) -> PackedBits:
        """Apply the sampler, which maps uniform `seeds` to inputs of this distribution."""
        biased = self.biased_indices
        if not len(biased):
            return seeds
        digits = np.unpackbits(seeds, axis=1)
        integers = np.zeros((len(seeds), len(biased)), dtype=np.uint8)
        for indices in self._digit_indices.T:
            integers = 2 * integers + digits.take(indices, axis=1)
        digits[:, biased] = integers >= 2**self.k - self.numerators[biased]
        return np.packbits(digits[:, : self.bit_count], axis=1)

    def invert_sampler(self, x: PackedBits, rng: np.random.Generator) -> PackedBits:
        """Apply the distributional inverter: sample a uniform preimage of each row of `x`."""
        digits = np.unpackbits(sample_uniform_points(len(x), self.seed_bit_count, rng), axis=1)
        digits[:, : self.bit_count] = np.unpackbits(x, axis=1)
        thresholds = 2**self.k - self.numerators[self.biased_indices]
        is_one = digits[:, self.biased_indices] == 1
        # If a bit is constant under the distribution, its other value has no preimage.
        is_one = (is_one | (thresholds == 0)) & (thresholds < 2**self.k)
        integers = rng.integers(
            np.where(is_one, thresholds, 0), np.where(is_one, 2**self.k, thresholds)
        )
        digits[:, self._digit_indices] = integers[..., None] >> np.arange(self.k)[::-1] & 1
        return np.packbits(digits, axis=1)
