import itertools
from collections import Counter

import numpy as np
import pytest
from scipy.linalg import hadamard
from scipy.stats import chisquare

from arena_plugins.boolean.cube import (
    compute_cell_indices,
    compute_hamming_weights,
    compute_parity,
    compute_walsh_hadamard,
    sample_uniform_points,
    to_signs,
)
from arena_plugins.boolean.elimination import (
    find_linear_dependencies,
    find_parity_by_elimination,
    solve_affine_system,
)
from arena_plugins.boolean.fourier import (
    compute_variable_correlations,
    estimate_coefficient,
    find_heavy_parity,
)
from arena_plugins.boolean.goldreich_levin import (
    decode_candidates,
    find_influential_bits,
    make_probe_queries,
)
from arena_plugins.boolean.junta import build_table, fit_table
from arena_plugins.boolean.masking import Masks, decode_parity
from arena_plugins.boolean.product_distribution import ProductDistribution
from arena_plugins.boolean.relations import find_min_relation_weight
from arena_plugins.boolean.targets import make_noisy_parity, make_parity_junta, make_random_tree


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_packed_operations_match_unpacked_reference(rng):
    x, y = sample_uniform_points(200, 128, rng), rng.integers(0, 2, 200, dtype=np.uint8)
    bits, variables = np.unpackbits(x, axis=1).astype(int), [0, 127, 9, 64]
    assert (compute_hamming_weights(x) == bits.sum(1)).all()
    assert (compute_parity(x, variables) == bits[:, variables].sum(1) % 2).all()
    assert (compute_cell_indices(x, variables) == bits[:, variables] @ [1, 2, 4, 8]).all()
    assert compute_variable_correlations(x, y) == pytest.approx(to_signs(y) @ (1 - 2 * bits) / 200)


@pytest.mark.parametrize("shape", [(1,), (32,), (8, 3)])
def test_walsh_hadamard_matches_hadamard_matrix(rng, shape):
    values = rng.normal(size=shape)
    assert compute_walsh_hadamard(values) == pytest.approx(hadamard(shape[0]) @ values, abs=1e-5)


def make_distribution(numerators, k):
    return ProductDistribution(np.array([*numerators] + [2 ** (k - 1)] * (64 - len(numerators))), k)


def enumerate_seeds(distribution):
    """Return all assignments to the seed bits that determine inputs 0 to 2, and their indices."""
    trailing_count = len(distribution.biased_indices) * (distribution.k - 1)
    free_indices = [0, 1, 2, *range(64, 64 + trailing_count)]
    digits = np.zeros((2 ** len(free_indices), distribution.seed_bit_count), dtype=np.uint8)
    digits[:, free_indices] = list(itertools.product([0, 1], repeat=len(free_indices)))
    return np.packbits(digits, axis=1), free_indices


@pytest.mark.parametrize(("numerators", "k"), [([3, 5, 4], 3), ([1, 3, 2], 2), ([0, 8, 7], 3)])
def test_sampler_matches_product_distribution_exactly(numerators, k):
    distribution = make_distribution(numerators, k)
    seeds, _ = enumerate_seeds(distribution)
    counts = np.bincount(
        compute_cell_indices(distribution.apply_sampler(seeds), [0, 1, 2]), minlength=8
    )
    for value, seed_count in enumerate(counts):
        preimage_counts = [
            count if value >> bit & 1 else 2**k - count for bit, count in enumerate(numerators)
        ]
        assert seed_count * 2 ** (3 * k) == np.prod(preimage_counts) * len(seeds)


class ExhaustiveGenerator:
    """A stub generator: row r gets the r-th combination of the inverter's random choices."""

    def integers(self, low, high, size=None, dtype=None):
        if size is not None:
            return np.zeros(size, dtype)
        choices = list(itertools.product(*map(range, low[0], high[0])))
        return np.array(choices * (len(low) // len(choices)))


@pytest.mark.parametrize("value", range(8))
def test_inverter_is_uniform_over_preimages(value):
    distribution = make_distribution([3, 5, 4], 3)
    seeds, free_indices = enumerate_seeds(distribution)
    preimages = seeds[compute_cell_indices(distribution.apply_sampler(seeds), [0, 1, 2]) == value]
    # 225 is a multiple of every possible preimage count: 9, 15 and 25.
    copies = np.repeat(distribution.apply_sampler(preimages[:1]), 225, axis=0)
    counts = Counter(
        compute_cell_indices(
            distribution.invert_sampler(copies, ExhaustiveGenerator()), free_indices
        )
    )
    assert counts == dict.fromkeys(
        compute_cell_indices(preimages, free_indices), 225 // len(preimages)
    )


def test_inverter_returns_uniform_seeds_that_round_trip(rng):
    distribution = make_distribution([3, 5, 1], 3)
    x = distribution.sample_inputs(20_000, rng)
    seeds = distribution.invert_sampler(x, rng)
    assert (distribution.apply_sampler(seeds) == x).all()
    _, free_indices = enumerate_seeds(distribution)
    assert chisquare(np.bincount(compute_cell_indices(seeds, free_indices))).pvalue > 0.01


@pytest.mark.parametrize(("numerators", "k"), [([], 1), ([1, 3], 2), ([3, 5], 3), ([7, 9], 4)])
def test_distribution_estimate_recovers_biases(rng, numerators, k):
    distribution = make_distribution(numerators, k)
    estimated = ProductDistribution.from_sample(distribution.sample_inputs(20_000, rng))
    assert estimated.k == k
    assert (estimated.numerators == distribution.numerators).all()


def test_unmask_answers_returns_parity_of_noise(rng):
    masks = Masks.from_random_secrets(sample_uniform_points(9, 64, rng), 2000, 5, 1 / 16, rng)
    assert (
        masks.unmask_answers(compute_parity(masks.build_queries(), [1, 5, 40]))
        == compute_parity(masks.noise, [1, 5, 40])
    ).all()
    assert all(len(set(secret)) == 5 for secret in masks.secrets)
    assert chisquare(np.bincount(masks.secrets.ravel())).pvalue > 0.01
    assert compute_hamming_weights(masks.noise).mean() == pytest.approx(4, abs=0.15)
    assert (masks.rebase_on_queries(masks.build_queries()).noise == masks.noise).all()


@pytest.mark.parametrize("weight", [1, 3, 7])
def test_unmask_answers_correlation_is_coefficient_to_weight_plus_one(rng, weight):
    target = make_noisy_parity(64, rng)
    masks = Masks.from_random_secrets(
        sample_uniform_points(30_000, 64, rng), 30_000, weight, 0.1, rng
    )
    agreement = to_signs(
        masks.unmask_answers(target(masks.build_queries()))
        ^ compute_parity(masks.noise, target.variables)
    )
    assert agreement.mean() == pytest.approx(0.8 ** (weight + 1), abs=0.025)


@pytest.mark.parametrize(("weight", "negate"), [(3, 0), (3, 1), (4, 0), (4, 1), (7, 0)])
def test_decode_parity_recovers_parity_of_either_sign(rng, weight, negate):
    target = make_parity_junta(256, rng)
    masks = Masks.from_random_secrets(
        sample_uniform_points(2000, 256, rng), 14_000, weight, 1 / 16, rng
    )
    assert set(decode_parity(masks, target(masks.build_queries()) ^ negate)) == set(
        target.variables
    )


def test_parity_search_returns_none_for_random_labels(rng):
    masks = Masks.from_random_secrets(sample_uniform_points(250, 64, rng), 1750, 3, 1 / 16, rng)
    y = rng.integers(0, 2, 2000, dtype=np.uint8)
    assert decode_parity(masks, y) is None
    assert find_parity_by_elimination(masks.build_queries(), y) is None


def test_decode_candidates_recovers_noisy_parity(rng):
    target = make_noisy_parity(128, rng)
    x = sample_uniform_points(2000, 128, rng)
    recovered = find_heavy_parity(
        x, target(x), decode_candidates(target(make_probe_queries(128, 5, rng)), 128)
    )
    assert set(recovered) == set(target.variables)


def test_find_influential_bits_returns_junta_variables(rng):
    target = make_parity_junta(128, rng)
    answers = target(make_probe_queries(128, 7, rng))
    assert set(find_influential_bits(answers, 128)) == set(target.residual.variables)


def test_find_linear_dependencies_spans_null_space(rng):
    for _ in range(20):
        vectors = rng.integers(0, 2, (7, 4), dtype=np.uint8)
        subsets = np.array(list(itertools.product([0, 1], repeat=7)))
        basis = np.array(list(find_linear_dependencies(vectors)))
        span = {tuple(subset[-len(basis) :] @ basis % 2) for subset in subsets}
        assert span == {tuple(subset) for subset in subsets if not (subset @ vectors % 2).any()}


def test_solve_affine_system_solves_only_affine_labels(rng):
    x = sample_uniform_points(150, 64, rng)
    y = compute_parity(x, [3, 9, 63]) ^ 1
    assert solve_affine_system(x, y).tolist() == [3, 9, 63]
    y[0] ^= 1
    assert solve_affine_system(x, y) is None


@pytest.mark.parametrize("seed", range(24))
def test_elimination_recovers_parity_xor_three_bit_function(seed):
    rng = np.random.default_rng(seed)
    x, variables = sample_uniform_points(3000, 64, rng), rng.permutation(64)
    values = np.unpackbits(np.array([0b00010111 if seed == 0 else rng.integers(256)], np.uint8))
    y = compute_parity(x, variables[:12]) ^ values[compute_cell_indices(x, variables[12:15])]
    recovered = find_parity_by_elimination(x, y)
    assert set(variables[:12]) <= set(recovered) <= set(variables[:15])
    assert estimate_coefficient(x, y, recovered) > 0.2


def test_elimination_recovers_parity_xor_conjunction(rng):
    x = sample_uniform_points(3000, 128, rng)
    y = compute_parity(x, range(12)) ^ (compute_cell_indices(x, [20, 50, 70, 90, 127]) == 31)
    assert find_parity_by_elimination(x, y).tolist() == list(range(12))


def test_build_table_returns_leave_one_out_error(rng):
    x, y = sample_uniform_points(60, 64, rng), (rng.random(60) < 0.3).astype(np.uint8)
    errors = [
        build_table(np.delete(x, i, 0), np.delete(y, i), range(4))[0](x[[i]])[0] != y[i]
        for i in range(60)
    ]
    assert build_table(x, y, range(4))[1] == pytest.approx(np.mean(errors))


def test_fit_table_finds_junta_without_degree_one_weight(rng):
    x = sample_uniform_points(2000, 128, rng)
    table, error = fit_table(x, compute_parity(x, [7, 100]) & compute_parity(x, [30, 31]))
    assert set(table.variables) == {7, 30, 31, 100}
    assert error == 0


def test_random_tree_matches_reference_traversal(rng):
    target, x = make_random_tree(64, rng), sample_uniform_points(50, 64, rng)
    for bits, label in zip(np.unpackbits(x, axis=1).tolist(), target(x), strict=True):
        node = 0
        while node < 63:
            node = 2 * node + 1 + bits[target.split_variables[node]]
        assert label == target.leaf_labels[node - 63]


@pytest.mark.parametrize(("weight", "is_detectable"), [(1, True), (2, True), (3, True), (7, False)])
def test_find_min_relation_weight_detects_masks_up_to_weight_three(rng, weight, is_detectable):
    x = Masks.from_random_secrets(
        sample_uniform_points(500, 512, rng), 3500, weight, 1 / 16, rng
    ).build_queries()
    min_weight = find_min_relation_weight(rng.permutation(x), 16, rng)
    assert min_weight < 80 if is_detectable else min_weight > 180


@pytest.mark.parametrize("row_count", [1, 2, 5, 12])
def test_find_min_relation_weight_matches_exhaustive_search(rng, row_count):
    x = np.bitwise_and.reduce([sample_uniform_points(row_count, 64, rng) for _ in range(4)])
    groups = [*itertools.combinations(x, 2), *itertools.combinations(x, 4)]
    weights = [np.bitwise_count(np.bitwise_xor.reduce(group)).sum() for group in groups]
    assert find_min_relation_weight(x, 100, rng) == min(weights, default=64)
