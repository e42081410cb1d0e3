import math

import pytest
import torch

from arena import InputError
from arena_plugins.credit.certificate import (
    Terms,
    compute_proof_constant,
    false_alarm_bound,
    information_bound,
    miss_bound,
    sensitivity,
    threshold,
)
from arena_plugins.credit.ksg import KSG, compute_max_estimate
from arena_plugins.credit.noise import search_sigma, spectrum, utility_entropy, verification_entropy
from arena_plugins.credit.plots import figure_1

CERTIFY_ARGUMENTS = {"sigma": 0.27, "n": 1000, "width": 1024, "surrogate_mi": 3.2}


@pytest.fixture(scope="module")
def embedding():
    rng = torch.Generator().manual_seed(0)
    factors = torch.randn(200, 12, generator=rng)
    return (factors @ torch.randn(12, 64, generator=rng) / 3).relu()


def test_sensitivity_returns_diameter_or_max_neighbour_distance():
    rows = torch.tensor([[3.0, 0], [6, 0], [0, 8]])
    assert sensitivity(rows) == pytest.approx(10)
    assert sensitivity(rows, "neighbour") == pytest.approx(math.sqrt(2))


def test_beta_and_tau_match_paper_formulas():
    assert information_bound(3, 0.5) == 18
    assert information_bound(3, 0.5, entries=10) == 180
    tau = threshold(2, budget=100, width=10, n=40, rho=0.5, eta=0.5)
    assert tau == pytest.approx(2 - 1 / math.e)
    with pytest.raises(InputError, match="sigma must be positive"):
        information_bound(3, 0)


def test_information_bound_holds_for_diameter_but_not_neighbour():
    rng = torch.Generator().manual_seed(0)
    noiseless = 4.0 * torch.randint(1, 3, (600, 1), generator=rng) + torch.rand(
        600, 1, generator=rng
    )
    information = KSG(noiseless)(noiseless + torch.randn(600, 1, generator=rng))
    diameter_bound, neighbour_bound = (
        information_bound(sensitivity(noiseless, kind), 1) for kind in ("diameter", "neighbour")
    )
    assert neighbour_bound < 0.5 < information < diameter_bound


def test_error_bounds_decrease_with_margin_and_are_1_without_margin():
    assert false_alarm_bound(3, 8, 4) == pytest.approx(math.exp(-9))
    assert false_alarm_bound(3, 8, 4, independent_mi=2) == pytest.approx(math.exp(-1))
    assert miss_bound(3, 8, 4, surrogate_mi=5) == pytest.approx(math.exp(-4))
    assert false_alarm_bound(3, 8, 4, independent_mi=5) == miss_bound(3, 8, 4, surrogate_mi=1) == 1


def test_false_alarm_bound_exceeds_5_percent_with_proof_constant():
    constant = compute_proof_constant(1000, 5)
    assert constant == pytest.approx(152, abs=0.1)
    assert false_alarm_bound(compute_max_estimate(1000, 5), 1000, constant) > 0.05


def test_certify_reports_unreachable_threshold():
    certificate = Terms().certify(delta=21.5, **CERTIFY_ARGUMENTS)
    assert certificate.tau > 1000
    assert certificate.gamma2 == 1
    assert "unreachable" in certificate.faults[0]


def test_certify_reports_violated_assumptions_despite_small_bounds():
    certificate = Terms(sensitivity="neighbour", constant=4).certify(delta=0.9, **CERTIFY_ARGUMENTS)
    assert certificate.gamma2 < 1e-100
    assert all(substring in " ".join(certificate.faults) for substring in ("Δ", "C = 4", "score 0"))


def test_certify_reports_no_faults_when_assumptions_hold():
    terms = Terms(rho=0.5, independent_mi=0.1)
    certificate = terms.certify(sigma=1, delta=4, n=50_000, width=8, surrogate_mi=7.9)
    assert certificate.faults == ()
    assert max(certificate.gamma1, certificate.gamma2) < 1e-6


def test_utility_entropy_matches_log_determinant_and_handles_zero_columns(embedding):
    rows = embedding[:, :5].double()
    expected = (torch.eye(5) + 0.09 * rows.T.cov().inverse()).logdet() / 2
    assert utility_entropy(spectrum(rows), 0.3) == pytest.approx(float(expected))
    with_zero_column = utility_entropy(spectrum(torch.cat([rows, 0 * rows[:, :1]], dim=1)), 0.3)
    assert with_zero_column == pytest.approx(float(expected) + math.log1p(0.09 / 1e-8) / 2)


def test_verification_entropy_is_maximal_at_error_rate_1():
    assert verification_entropy(0, 0) == 0
    assert verification_entropy(0.5, 0, prior=0.25) == pytest.approx(math.log(2) / 4)
    assert verification_entropy(1, 1) == pytest.approx(math.log(2))
    assert verification_entropy(1, 1, cap=1) == 0


def test_search_sigma_finds_interior_optimum_with_low_error_bounds(embedding):
    search = search_sigma(embedding)
    first, best = search.certificates[0], search.best
    assert not search.at_edge
    assert first.gamma2 == 1
    assert best.gamma1 + best.gamma2 < 0.05


def test_search_sigma_flags_grid_endpoint_and_rejects_short_grid(embedding):
    search = search_sigma(embedding, Terms(), grid=[0.3, 0.1, 0.2])
    assert search.at_edge
    assert search.best.sigma == 0.1
    with pytest.raises(InputError, match="at least 3"):
        search_sigma(embedding, grid=[0.1, 0.2])


def test_figure_1_plots_search_and_lists_faults(embedding):
    search = search_sigma(embedding, grid=[0.1, 0.3, 0.5])
    figure = figure_1(search)
    curves = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    assert list(curves["threshold τ"].get_ydata()) == [entry.tau for entry in search.certificates]
    assert list(curves["objective"].get_ydata()) == search.objective.tolist()
    assert figure.get_supxlabel().startswith("Not a guarantee")
