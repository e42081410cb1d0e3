"""LPN-masked queries, and the decoder that finds a heavy Fourier coefficient from their answers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from arena_plugins.boolean.cube import IndexArray, Labels, PackedBits, to_signs
from arena_plugins.boolean.fourier import find_heavy_parity

PROPAGATION_ROUNDS = 30


@dataclass(frozen=True)
class Masks:
    """The thief's secret. Masked query r is `noise[r]` XOR the `anchors` at `secrets[r]`."""

    anchors: PackedBits
    secrets: IndexArray
    noise: PackedBits

    @classmethod
    def from_random_secrets(
        cls,
        anchors: PackedBits,
        mask_count: int,
        weight: int,
        noise_rate: float,
        rng: np.random.Generator,
    ) -> "Masks":
        """Sample `mask_count` masks of `weight` distinct anchors, with Bernoulli noise."""
        secrets = np.empty((mask_count, weight), dtype=np.intp)
        # Floyd's algorithm for sampling without replacement.
        for column, max_index in enumerate(range(len(anchors) - weight, len(anchors))):
            indices = rng.integers(0, max_index + 1, mask_count)
            is_duplicate = (secrets[:, :column] == indices[:, None]).any(1)
            secrets[:, column] = np.where(is_duplicate, max_index, indices)
        shape = (mask_count, 8 * anchors.shape[1])
        noise = rng.integers(0, 2**16, shape, dtype=np.uint16) < round(noise_rate * 2**16)
        return cls(anchors, secrets, np.packbits(noise, axis=1))

    def build_queries(self) -> PackedBits:
        """Return the anchors, followed by the masked queries."""
        return np.concatenate([self.anchors, self._xor_anchors(self.noise)])

    def rebase_on_queries(self, queries: PackedBits) -> "Masks":
        """Return masks with the same `secrets`, whose anchors and noise produce `queries`.

        A sampler is nonlinear, but its effect on each query is known, so it is treated as noise.
        """
        anchors, masked_queries = np.split(queries, [len(self.anchors)])
        noise = replace(self, anchors=anchors)._xor_anchors(masked_queries)
        return Masks(anchors, self.secrets, noise)

    def _xor_anchors(self, rows: PackedBits) -> PackedBits:
        """Return each `rows[r]` XOR the anchors at `secrets[r]`."""
        for anchor_indices in self.secrets.T:
            rows = rows ^ self.anchors.take(anchor_indices, axis=0)
        return rows

    def unmask_answers(self, answers: Labels) -> Labels:
        """Return each masked query's answer XOR the answers to its anchors.

        As a sign, its mean is the sum over sets S of f̂(S)^(weight + 1) χ_S(noise).
        """
        return answers[len(self.anchors) :] ^ np.bitwise_xor.reduce(answers[self.secrets], axis=1)


def decode_parity(masks: Masks, answers: Labels) -> IndexArray | None:
    """Return the variables of a parity that correlates with `answers` to `masks`, or `None`."""
    candidates = (
        (np.flatnonzero(log_odds < 0), np.argsort(np.abs(log_odds)))
        for log_odds in propagate_beliefs(masks, answers, PROPAGATION_ROUNDS)
    )
    return find_heavy_parity(masks.build_queries(), answers, candidates)


def propagate_beliefs(
    masks: Masks, answers: Labels, round_count: int
) -> Iterator[NDArray[np.float64]]:
    """Yield, after each of `round_count` rounds, each bit's log-odds of *not* being in the parity.

    The target is modelled as one parity with some answers flipped. An unmasked answer is then a
    noisy check on the parity's bits among its noise bits, and on whether its anchors' answers were
    flipped. The first round ranks bits by correlation; later rounds cancel the known terms.
    """
    bit_count, anchor_count = 8 * masks.noise.shape[1], len(masks.anchors)
    check_signs = to_signs(masks.unmask_answers(answers))
    check_count, weight = masks.secrets.shape
    noise_rows, noise_bits = np.divmod(
        np.flatnonzero(np.unpackbits(masks.noise).view(bool)), bit_count
    )
    degrees = np.bincount(noise_rows, minlength=check_count) + weight
    offsets = np.cumsum(degrees) - degrees
    # The variable node of each edge, grouped by check: first its anchors, then its noise bits.
    edge_nodes = np.empty(degrees.sum(), dtype=np.intp)
    edge_nodes[offsets[:, None] + np.arange(weight)] = bit_count + masks.secrets
    edge_nodes[np.arange(len(noise_rows)) + (noise_rows + 1) * weight] = noise_bits
    # The odd power weight + 1 preserves the sign of a negative coefficient.
    if weight % 2 == 0 and check_signs.sum() < 0:
        check_signs = -check_signs
    # Priors: about log2(bit_count) parity variables, and a coefficient fitted to the mean check.
    parity_fraction = np.log2(bit_count) / bit_count
    attenuation = (
        1 - 2 * parity_fraction * len(noise_rows) / (check_count * bit_count)
    ) ** bit_count
    coefficient = float(
        np.clip((abs(check_signs.mean()) / attenuation) ** (1 / (weight + 1)), 0.5, 0.9)
    )
    prior = np.arctanh(np.repeat([1 - 2 * parity_fraction, coefficient], [bit_count, anchor_count]))
    beliefs, messages = prior, np.zeros(len(edge_nodes), dtype=np.float32)
    for round_index in range(round_count):
        cavity_means = np.tanh(beliefs.astype(np.float32).take(edge_nodes) - messages)
        cavity_means[cavity_means == 0] = 1e-6
        check_products = coefficient * check_signs * np.multiply.reduceat(cavity_means, offsets)
        new_messages = np.arctanh(np.repeat(check_products, degrees) / cavity_means)
        messages = (messages + new_messages) / 2 if round_index else new_messages
        beliefs = prior + np.bincount(edge_nodes, messages, bit_count + anchor_count)
        yield 2 * beliefs[:bit_count]
