"""P-values keep their level, whatever the scores."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from arena.scoring.calibration import (
    compute_control_p_values,
    compute_p_values,
    find_first_alarms,
    is_significant,
    to_rankable_scores,
)

SCORES = st.one_of(st.none(), st.integers(0, 3), st.floats(allow_nan=False, allow_infinity=False))


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=30), st.integers(-1, 6))
def test_compute_p_values_matches_definition_with_ties(pool, score):
    expected = (1 + sum(other >= score for other in pool)) / (len(pool) + 1)
    assert compute_p_values([score], pool)[0] == expected


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(SCORES, min_size=2, max_size=64), st.floats(1e-3, 0.999))
def test_control_test_accuses_at_most_alpha_of_any_deployments(scores, alpha):
    """Given the scores, an independent suspect's victim is equally likely to be any deployment."""
    values = to_rankable_scores(scores)
    p_values = compute_control_p_values(values)
    for index, p_value in enumerate(p_values):
        assert p_value == (1 + (np.delete(values, index) >= values[index]).sum()) / len(values)
    assert is_significant(p_values, alpha).mean() <= alpha + 1e-12


@pytest.mark.parametrize(
    ("distribution", "parameters", "is_continuous"),
    [
        ("normal", (0, 1), True),
        ("pareto", (0.3,), True),
        ("binomial", (1, 0.03), False),
        ("poisson", (2,), False),
        ("binomial", (0, 0.5), False),
    ],
)
@pytest.mark.parametrize(("deployment_count", "alpha"), [(20, 0.05), (33, 0.1)])
def test_control_test_false_accusation_rate_is_at_most_alpha(
    distribution, parameters, is_continuous, deployment_count, alpha
):
    rng, trial_count = np.random.default_rng(0), 10_000
    score_rows = getattr(rng, distribution)(*parameters, size=(trial_count, deployment_count))
    suspect_offsets = rng.integers(100, size=(trial_count, 1))
    rate = np.mean(
        [compute_control_p_values(row)[0] <= alpha for row in score_rows + suspect_offsets]
    )
    tolerance = 3 * (alpha / trial_count) ** 0.5
    assert rate <= alpha + tolerance
    if is_continuous:
        assert rate >= int(alpha * deployment_count) / deployment_count - tolerance


def test_find_first_alarms_controls_false_alarm_rate_over_checkpoints():
    rng, stds = np.random.default_rng(0), np.array([100, 30, 10, 3, 1, 0.3])
    corrected_alarms, uncorrected_alarms = [], []
    for _ in range(400):
        pool, scale, clients = (rng.normal(size=(count, 6)) * stds for count in (19, 6, 20))
        corrected_alarms.append(find_first_alarms(clients, [pool], scale, 0.05) >= 0)
        p_values = [compute_p_values(clients[:, index], pool[:, index]) for index in range(6)]
        uncorrected_alarms.append(is_significant(p_values, 0.05).any(0))
    assert np.mean(corrected_alarms) == pytest.approx(0.05, abs=0.012)
    assert np.mean(uncorrected_alarms) > 0.2
    late_alarm_scores = np.array([[0, 0, 0, 300, 100, 30.0]])
    assert find_first_alarms(late_alarm_scores, [pool], scale, 0.05).tolist() == [3]
    assert find_first_alarms(late_alarm_scores, [pool, pool + 400], scale, 0.05).tolist() == [-1]
