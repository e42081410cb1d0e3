"""Intervals against closed forms, a Monte Carlo reference and exact coverage."""

import numpy as np
import pytest
from scipy import stats

from arena.scoring.design_effect import compute_design_effect, estimate_threshold_correlation
from arena.scoring.intervals import (
    BoundedSample,
    estimate_maximum,
    estimate_student_mean,
    is_significantly_below,
)


def make_binary_sample(success_count, size):
    return BoundedSample((np.arange(size) < success_count).astype(float))


@pytest.mark.parametrize(("success_count", "size"), [(0, 1), (0, 3), (3, 3), (7, 20), (63, 64)])
def test_binary_interval_is_clopper_pearson(success_count, size):
    expected = stats.binomtest(success_count, size).proportion_ci(0.95, "exact")
    assert make_binary_sample(success_count, size).estimate_mean()[1:] == pytest.approx(expected)


@pytest.mark.parametrize("size", [3, 5, 20])
def test_bounded_interval_matches_dirichlet_reference(size):
    rng = np.random.default_rng(size)
    values = rng.uniform(0.5, 1, size) * (rng.random(size) < 0.7)
    weights = rng.dirichlet(np.ones(size + 1), 50_000)
    expected = (
        np.quantile(weights @ [*values, 0], 0.025),
        np.quantile(weights @ [*values, 1], 0.975),
    )
    assert BoundedSample(values).estimate_mean()[1:] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("size", [3, 5, 20])
@pytest.mark.parametrize("escape_rate", [0.1, 0.5, 0.9, 1])
def test_interval_covers_mean_of_uncaught_utilities(size, escape_rate):
    rng = np.random.default_rng(0)
    samples = rng.beta(4, 1, (500, size)) * (rng.random((500, size)) < escape_rate)
    estimates = [BoundedSample(values).estimate_mean() for values in samples]
    assert np.mean([low <= 0.8 * escape_rate <= high for _, low, high in estimates]) >= 0.95


@pytest.mark.parametrize("size", [3, 5, 20, 64])
@pytest.mark.parametrize("rate", [0.02, 0.09, 0.5, 0.9])
def test_interval_of_maximum_of_equal_rates_has_exact_coverage(size, rate):
    attack_count, counts = 13, np.arange(size + 1)
    probabilities = np.diff(stats.binom.cdf(counts, size, rate) ** attack_count, prepend=0)
    estimates = [estimate_maximum([make_binary_sample(k, size)] * attack_count) for k in counts]
    assert probabilities @ [low <= rate <= high for _, low, high in estimates] >= 0.95


def test_design_effect_reduces_effective_sample_size():
    doubled = BoundedSample(np.repeat(make_binary_sample(3, 10).values, 2), design_effect=2)
    assert doubled.estimate_mean() == pytest.approx(make_binary_sample(3, 10).estimate_mean())


def test_threshold_correlation_is_zero_for_noise_and_one_for_fixed_offsets():
    rng = np.random.default_rng(0)
    noise, offsets = rng.normal(size=(20, 20)), rng.normal(size=20)
    np.fill_diagonal(noise, np.nan)
    assert estimate_threshold_correlation(noise) < 0.05
    assert estimate_threshold_correlation(offsets + 1e-6 * noise) > 0.85
    assert estimate_threshold_correlation(0 * noise) == 0
    assert compute_design_effect(20, 19, 0.05, 0, has_victims=True) == 1


def test_design_effect_matches_simulated_variance_with_fixed_pool():
    rng, seed_count = np.random.default_rng(0), 20
    thresholds = rng.normal(size=(20_000, 19)).max(1, keepdims=True)
    rates = (rng.normal(1.84, size=(20_000, seed_count)) > thresholds).mean(1)
    simulated = rates.var() / (rates.mean() * (1 - rates.mean()) / seed_count)
    predicted = compute_design_effect(seed_count, 19, 0.05, 1, has_victims=False)
    assert predicted == pytest.approx(simulated, rel=0.15)


def test_student_interval_matches_scipy():
    values = np.array([0.01, 0.03, -0.01, 0.02])
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert estimate_student_mean(values)[1:] == pytest.approx(expected)
    assert estimate_student_mean(values[:1]) == (0.01, None, None)


@pytest.mark.parametrize("size", [3, 5, 20])
@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_equal_rates_are_separated_in_at_most_five_percent_of_samples(size, rate):
    estimates = [make_binary_sample(count, size).estimate_mean() for count in range(size + 1)]
    is_separated = np.array([[is_significantly_below(a, b) for b in estimates] for a in estimates])
    probabilities = stats.binom.pmf(range(size + 1), size, rate)
    assert probabilities @ (is_separated | is_separated.T) @ probabilities <= 0.05
    assert is_separated[0, size] == (stats.fisher_exact([[0, size], [size, 0]]).pvalue < 0.05)
