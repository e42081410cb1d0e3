"""The points of a sweep count as one opponent together."""

import json
import tomllib

import pytest

import arena
from arena.report.sections import build_sections

UTILITIES = {"swept[x=1]": 0.1, "swept[x=2]": 0.2, "swept[x=3]": 0.6, "single": 0.9}
EXPECTED_MEAN = pytest.approx(((0.1 + 0.2 + 0.6) / 3 + 0.9) / 2, abs=1e-5)


def make_swept_results(make_results, key, column, labels=tuple(UTILITIES)):
    """The fixture's noise on a utility is at most 5 / budget."""
    keys = {key: list(labels), "verifiers": [], "budgets": [10**7]}
    return make_results(utility=lambda theft: UTILITIES[theft[column]], **keys)


def test_attack_sweep_is_one_opponent_of_a_defender(make_results):
    (defender,) = make_swept_results(make_results, "attacks", "attack")["defenders"]
    assert defender["mean_uncaught_utility"] == EXPECTED_MEAN


def test_defense_sweep_is_one_opponent_of_an_attack(make_results):
    (attack,) = make_swept_results(make_results, "defenses", "defense")["attacks"]
    for column in ("uncaught_utility", "utility", "accuracy", "fidelity"):
        assert attack[column] == EXPECTED_MEAN


def test_verifier_sweep_is_one_opponent_of_an_attack(make_results):
    results = make_results(
        verifiers=[f"swept[x={x}]" for x in range(3)], signal=lambda *_: 100, budgets=[10**7]
    )
    assert all(row["rank"] for row in results["defenders"])
    # The sweep detects every theft, and the defense alone none.
    assert results["attacks"][0]["uncaught_utility"] == pytest.approx((0 + 0.9) / 2, abs=1e-5)


def test_attack_sweep_is_one_method_in_a_rule_error_rate(make_results):
    results = make_results(
        attacks=list(UTILITIES), signal=lambda _, attack: 100 if attack == "single" else -100
    )
    tables = {table.title: table for table in build_sections(results)[0].report_tables}
    table = tables["The papers' own rules"]
    assert table.rows[0][table.headers.index("FNR")].value == 0.5


def test_merged_points_join_their_sweep(make_results):
    labels = list(UTILITIES)
    runs = [
        make_swept_results(make_results, "attacks", "attack", part)
        for part in (labels[2:], labels[:2])
    ]
    (defender,) = json.loads(arena.render(runs, "json")["results.json"])["defenders"]
    assert defender["mean_uncaught_utility"] == EXPECTED_MEAN
    assert set(tomllib.loads(arena.render(runs, "spec")["spec.toml"])["attacks"]) == set(labels)
