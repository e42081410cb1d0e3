"""Families of random boolean functions that serve as victims."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xxhash

from arena_plugins.boolean.cube import IndexArray, Labels, PackedBits, compute_parity
from arena_plugins.boolean.junta import JuntaTable
from arena_plugins.boolean.learners import BooleanFunction, ParityXorFunction, SklearnFunction

PARITY_SIZE = 12
JUNTA_SIZE = 10
TREE_DEPTH = 6
FLIP_RATE = 0.1


@dataclass(frozen=True)
class PersistentNoise:
    """1 on a pseudorandom fraction `rate` of inputs, fixed by `key`: repeated queries agree."""

    key: int
    rate: float

    def __call__(self, x: PackedBits) -> Labels:
        hashes = (xxhash.xxh3_64_intdigest(row.tobytes(), self.key) for row in x)
        return (np.fromiter(hashes, np.uint64, len(x)) < self.rate * 2**64).astype(np.uint8)


@dataclass(frozen=True)
class CompleteTree:
    """A decision tree. Node i tests `split_variables[i]` and has children 2i + 1 and 2i + 2."""

    split_variables: IndexArray
    leaf_labels: Labels

    def __call__(self, x: PackedBits) -> Labels:
        row_indices, nodes = np.arange(len(x)), np.zeros(len(x), dtype=np.intp)
        for _ in range(len(self.split_variables).bit_length()):
            variables = self.split_variables[nodes]
            nodes = 2 * nodes + 1 + (x[row_indices, variables >> 3] >> (7 - (variables & 7)) & 1)
        return self.leaf_labels[nodes - len(self.split_variables)]


def _sample_labels(count: int, positive_fraction: float, rng: np.random.Generator) -> Labels:
    return (rng.permutation(count) < round(positive_fraction * count)).astype(np.uint8)


def _make_parity_xor_table(
    truth_table: Labels, bit_count: int, rng: np.random.Generator
) -> BooleanFunction:
    variables = rng.permutation(bit_count)
    table_variables = variables[PARITY_SIZE:][: len(truth_table).bit_length() - 1]
    return ParityXorFunction(variables[:PARITY_SIZE], JuntaTable(table_variables, truth_table))


def make_parity_junta(bit_count: int, rng: np.random.Generator) -> BooleanFunction:
    """Return a parity of 12 bits XOR a function of 10 others that is 1 on 10% of its inputs."""
    return _make_parity_xor_table(_sample_labels(2**JUNTA_SIZE, 0.1, rng), bit_count, rng)


def make_parity_majority(bit_count: int, rng: np.random.Generator) -> BooleanFunction:
    """Return a parity of 12 bits XOR the majority of 3 others."""
    majority = (np.bitwise_count(np.arange(8)) >= 2).astype(np.uint8)
    return _make_parity_xor_table(majority, bit_count, rng)


def make_noisy_parity(bit_count: int, rng: np.random.Generator) -> BooleanFunction:
    """Return a parity of 12 bits, flipped on a fixed 10% of the inputs."""
    noise = PersistentNoise(int(rng.integers(2**63)), FLIP_RATE)
    return ParityXorFunction(rng.permutation(bit_count)[:PARITY_SIZE], noise)


def make_junta(bit_count: int, rng: np.random.Generator) -> BooleanFunction:
    """Return a balanced random function of 10 bits."""
    variables = rng.permutation(bit_count)[:JUNTA_SIZE]
    return JuntaTable(variables, _sample_labels(2**JUNTA_SIZE, 0.5, rng))


def make_random_tree(bit_count: int, rng: np.random.Generator) -> BooleanFunction:
    """Return a complete tree of depth 6 on distinct random bits, with balanced random leaves."""
    leaf_count = 2**TREE_DEPTH
    split_variables = rng.permutation(bit_count)[: leaf_count - 1]
    return CompleteTree(split_variables, _sample_labels(leaf_count, 0.5, rng))


def make_digits_tree(bit_count: int, rng: np.random.Generator) -> BooleanFunction:
    """Return a tree fitted to classify scikit-learn's binarised 8 x 8 digits as odd or even."""
    from sklearn.datasets import load_digits
    from sklearn.tree import DecisionTreeClassifier

    pixels, digits = load_digits(return_X_y=True)
    thresholds = np.linspace(0, 16, bit_count // 64 + 2)[1:-1]
    bits = (pixels[:, :, None] > thresholds).reshape(len(pixels), bit_count)
    train_indices = rng.permutation(len(pixels))[: len(pixels) * 4 // 5]
    model = DecisionTreeClassifier(random_state=int(rng.integers(2**31)))
    return SklearnFunction(model.fit(bits[train_indices], digits[train_indices] % 2))


def compute_noiseless_labels(target: BooleanFunction, x: PackedBits) -> Labels:
    """Return the labels of `target` on `x`, without its `PersistentNoise` if it has any."""
    if isinstance(target, ParityXorFunction) and isinstance(target.residual, PersistentNoise):
        return compute_parity(x, target.variables)
    return target(x)


TARGETS: dict[str, Callable[[int, np.random.Generator], BooleanFunction]] = {
    "parity-junta": make_parity_junta,
    "parity-majority": make_parity_majority,
    "noisy-parity": make_noisy_parity,
    "junta": make_junta,
    "tree": make_random_tree,
    "digits-tree": make_digits_tree,
}
