import math
import pickle
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import digamma

from arena import InputError
from arena_plugins.credit import distances
from arena_plugins.credit.ksg import KSG, MAX_ROWS, compute_max_estimate


def compute_reference_ksg(x, y, k):
    """Evaluate Equation 2 row by row. Scaling after subtraction keeps ties exact."""
    x, y = (np.asarray(values, dtype=np.float64) for values in (x, y))
    stds = [np.where(np.ptp(values, axis=0) > 0, values.std(0), 1) for values in (x, y)]
    total = 0.0
    for i in range(len(x)):
        dx, dy = (
            np.delete((np.abs(values - values[i]) / std).max(1), i)
            for values, std in zip((x, y), stds, strict=True)
        )
        radius = np.sort(np.maximum(dx, dy))[k - 1] * (1 - 1e-12)
        total += digamma((dx < radius).sum() + 1) + digamma((dy < radius).sum() + 1)
    return digamma(k) + digamma(len(x)) - total / len(x)


def assert_matches_reference(x, y, **options):
    estimator = KSG(x, **options)
    shuffled = [
        compute_reference_ksg(x, y[indices], estimator.k) for indices in estimator.shuffles
    ] or [0]
    expected = compute_reference_ksg(x, y, estimator.k) - np.mean(shuffled)
    assert estimator(y) == pytest.approx(expected, abs=1e-4)


def make_correlated_embeddings(row_count, width, seed=0):
    rng = torch.Generator().manual_seed(seed)
    factors = torch.randn(row_count, 4, generator=rng)
    return [factors @ torch.randn(4, width, generator=rng) for _ in range(2)]


def test_ksg_matches_closed_form_for_correlated_gaussians():
    x, noise = torch.randn(2, 3000, generator=torch.Generator().manual_seed(0))
    estimator = KSG(x)
    for rho in (0, 0.3, 0.6, 0.9):
        estimate = estimator(rho * x + math.sqrt(1 - rho**2) * noise)
        assert estimate == pytest.approx(-math.log(1 - rho**2) / 2, abs=0.05)


def test_ksg_matches_scikit_learn_in_one_dimension():
    from sklearn.feature_selection import mutual_info_regression

    x, y = (values[:, :1].double() for values in make_correlated_embeddings(400, 2))
    y = x.square() + y
    (expected,) = mutual_info_regression(x.numpy(), y[:, 0].numpy(), n_neighbors=5, random_state=0)
    assert KSG(x, shuffles=0)(y) == pytest.approx(expected, abs=1e-4)


TRANSFORMS = {
    "identity": lambda rows: rows,
    "relu": torch.relu,
    "ties": torch.round,
    "integers": lambda rows: rows.round().long(),
    "constant columns": lambda rows: torch.cat([rows, torch.full_like(rows[:, :2], 0.1)], dim=1),
    "duplicate rows": lambda rows: torch.cat([rows[:-12], rows[:1].expand(12, -1)]),
    "large offset": lambda rows: rows + 1e4,
}


@pytest.mark.parametrize("block", [1024, 64])
@pytest.mark.parametrize("width", [1, 3, 200])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_ksg_matches_reference_implementation(transform, width, block):
    x, y = map(TRANSFORMS[transform], make_correlated_embeddings(129, width))
    assert_matches_reference(x, y, block=block)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.integers(0, 99), st.integers(6, 40), st.integers(1, 5), st.integers(0, 2), st.integers(5, 50)
)
def test_ksg_matches_reference_at_any_size(seed, row_count, k, shuffles, block):
    x, y = make_correlated_embeddings(row_count, 2, seed)
    assert_matches_reference(x.round(), y.relu(), k=k, shuffles=shuffles, block=block)


def test_ksg_attains_max_estimate_for_identical_embeddings():
    x, _ = make_correlated_embeddings(200, 8)
    assert KSG(x, shuffles=0)(x) == pytest.approx(compute_max_estimate(200, 5))
    assert compute_max_estimate(1000, 5) == pytest.approx(5.4, abs=0.01)


def test_ksg_is_zero_for_constant_embedding():
    x, _ = make_correlated_embeddings(200, 8)
    assert KSG(x)(torch.ones(200, 3)) == pytest.approx(0, abs=1e-9)


def test_ksg_shuffles_class_sorted_rows_across_blocks():
    noise = torch.randn(2, 600, generator=torch.Generator().manual_seed(0))
    x, y = 20 * (torch.arange(600) // 300) + noise
    assert KSG(x, block=300)(y) == pytest.approx(math.log(2), abs=0.1)


def test_ksg_caches_distances_but_does_not_pickle_them(monkeypatch):
    x, y = make_correlated_embeddings(300, 4)
    estimator = KSG(x)
    expected = estimator(y)
    pdist = Mock(wraps=torch.pdist)
    monkeypatch.setattr(torch, "pdist", pdist)
    assert estimator(y) == expected
    KSG(x, rng=torch.Generator().manual_seed(1))(y)
    assert pdist.call_count == 0
    estimator(y.flip(0))
    assert pdist.call_count == 1
    pickled = pickle.dumps(estimator)
    assert len(pickled) < 300 * 300
    assert pickle.loads(pickled)(y) == expected


def test_ksg_recomputes_tiles_that_exceed_cache(monkeypatch):
    x, y = make_correlated_embeddings(100, 4)
    expected = KSG(x, block=30)(y)
    monkeypatch.setattr(distances, "MAX_CACHE_BYTES", 2 * 30 * 30 * 4)
    assert KSG(x, block=30)(y) == expected


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (torch.ones(5, 2), torch.ones(5, 2), "requires 6 to"),
        (torch.ones(MAX_ROWS + 1), torch.ones(9), "to 50,000 rows"),
        (torch.ones(9, 2), torch.ones(8, 2), "8 rows, but the owner's has 9"),
        (torch.ones(9, 2), torch.full((9, 2), math.nan), "suspect's embedding contains NaN"),
        (torch.ones(9, 0), torch.ones(9, 2), "owner's embedding is empty"),
    ],
)
def test_ksg_rejects_invalid_embeddings(x, y, message):
    with pytest.raises(InputError, match=message):
        KSG(x)(y)


@pytest.mark.cuda
def test_ksg_on_cuda_matches_cpu():
    x, y = make_correlated_embeddings(300, 200)
    cuda_estimate = KSG(x.cuda(), shuffles=0, block=128)(y.cuda())
    assert cuda_estimate == pytest.approx(KSG(x, shuffles=0)(y), abs=1e-3)
