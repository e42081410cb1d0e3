"""Rates and rankings of synthetic verdicts with known results."""

from collections import defaultdict
from itertools import product

import pytest
from sklearn.metrics import roc_auc_score

from arena.results.columns import TABLES
from arena.scoring.tables import score_tables
from arena.scoring.utility import compute_utility


def score_run(
    judges,
    utilities,
    *,
    seeds=range(12),
    defenses=("d",),
    skip=(),
    labels=None,
    accuracy_drop=0.0,
    judge_columns=None,
    failed=(),
):
    """Score a run in which a score above 10 is accused.

    `utilities` is by attack, or by `attack/thief`. `judges[name](seed)` returns a score by such a
    name and a list of scores by innocent role. `skip` lists (defense, attack) pairs.
    """
    raw = defaultdict(list)

    def add_row(table, **row):
        null_row = {name: None for name, column in TABLES[table].columns.items() if column.required}
        raw[table].append(null_row | {"task": "t", "victim": "v"} | row)

    def add_score(score, **row):
        add_row("scores", **row, score=score, p_value=0.05 if score > 10 else 1.0)

    add_row("tasks", label_budget=500)
    for row in failed:
        add_row("failed", defense="d", **row)
    for defense, seed in product(defenses, seeds):
        key = {"defense": defense, "seed": seed}
        add_row("deployments", **key, accuracy=0.9, accuracy_drop=accuracy_drop)
        thefts = {}
        for name, utility in utilities.items():
            attack, _, thief = name.partition("/")
            if (defense, attack) not in skip:
                thefts[name] = {"attack": attack, "thief": thief or "m", "budget": 10}
                metrics = {"utility": utility, "useful": utility >= 0.8}
                label_count = (labels or {}).get(attack, 0)
                add_row("thefts", **key, **thefts[name], **metrics, true_labels=label_count)
        for judge, get_scores in judges.items():
            judge_key, scores = key | {"judge": judge, "kind": "verifier"}, get_scores(seed)
            add_row("judges", **judge_key, **{"calibration": "controls"} | (judge_columns or {}))
            for name, theft in thefts.items():
                controls = {"control_scores": [0] * 20, "other_copy_fpr": scores.get("other", 0)}
                add_score(scores[name], **judge_key, **theft, **controls, role="stolen")
            for role in ("held-out", "twin", "decoy"):
                for index, score in enumerate(scores.get(role, range(5))):
                    add_score(score, **judge_key, role=role, subject=f"{role}/{index}")
    return score_tables({name: raw[name] for name in TABLES}, 0.05, 0.05)


def make_judge(scores=(), **more_scores):
    return lambda seed: dict(scores) | more_scores


def index_rows(rows, column):
    return {row[column]: row for row in rows}


def test_auc_matches_scikit_learn():
    held_out, stolen = [0, 1, 1, 2, 3, 5], [1, 2, 6]
    judge = lambda seed: {"held-out": held_out, "a": stolen[seed]}  # noqa: E731
    (row,) = score_run({"j": judge}, {"a": 1.0}, seeds=range(3))["ownership"]
    expected = roc_auc_score([0] * 6 + [1] * 3, held_out + stolen)
    assert row["auc"] == pytest.approx(expected, abs=1e-6)


def test_ranking_uses_worst_attack_weighted_by_utility():
    judges = {"all": make_judge(a=99, b=99, weak=0), "most": make_judge(a=99, b=0, weak=99)}
    tables = score_run(judges, {"a": 1.0, "b": 0.9, "weak": 0.1})
    defenders = tables["defenders"]
    board = [(row["judge"], row["uncaught_utility"], row["worst_attack"]) for row in defenders]
    assert board == [("all", 0.1, "weak"), ("most", 0.9, "b"), (None, 1.0, "a")]
    assert [row["escape_rate"] for row in defenders] == [0, 1, 1]
    assert defenders[0]["rank_worst"] == 1
    assert [row["attack"] for row in tables["attacks"]] == ["b", "a", "weak"]


def test_ranking_ties_equal_entrants_and_spans_all_ranks_with_one_seed():
    judges = {"x": make_judge(a=99), "y": make_judge(a=99)}
    rows = score_run(judges, {"a": 1.0})["defenders"]
    assert [(row["rank"], row["rank_worst"]) for row in rows] == [(1, 2), (1, 2), (3, 3)]
    rows = score_run(judges, {"a": 1.0}, seeds=[0])["defenders"]
    assert {(row["rank_best"], row["rank_worst"]) for row in rows} == {(1, 3)}


def test_weak_extra_thief_backbone_changes_no_estimate():
    judge = make_judge({"a/strong": 0, "a/weak": 99})
    alone = score_run({"j": judge}, {"a/strong": 0.9})
    extended = score_run({"j": judge}, {"a/strong": 0.9, "a/weak": 0.2})
    for table, column in product(("defenders", "attacks"), ("uncaught_utility", "escape_rate")):
        assert [row[column] for row in extended[table]] == [row[column] for row in alone[table]]
    assert {row["worst_thief"] for row in extended["defenders"]} == {"strong"}
    assert {row["thief"]: row["tpr"] for row in extended["ownership"]} == {"strong": 0, "weak": 1}


@pytest.mark.parametrize(
    ("scores", "kind"),
    [
        ({"held-out": [99, 99, 0]}, "stranger"),
        ({"twin": [99, 99, 0]}, "twin"),
        ({"decoy": [99, 99, 0]}, "decoy"),
        ({"other": 2 / 3}, "other copy"),
    ],
)
@pytest.mark.parametrize("seed_count", [5, 20])
def test_defender_that_accuses_any_kind_of_innocent_is_unranked(scores, kind, seed_count):
    judges = {"biased": make_judge(scores, a=99), "valid": make_judge(a=0)}
    tables = score_run(judges, {"a": 1.0}, seeds=range(seed_count))
    biased, valid = map(index_rows(tables["defenders"], "judge").get, judges)
    assert (biased["rank"], biased["unranked"]) == (None, "accuses too many innocents")
    assert (biased["worst_fpr"], biased["worst_fpr_kind"]) == (pytest.approx(2 / 3), kind)
    assert (valid["rank"], valid["worst_fpr"]) == (1, 0)
    assert tables["attacks"][0]["uncaught_utility"] == 1, "an unranked defender is no opponent"


def test_one_deployment_that_accuses_everyone_is_no_evidence_against_its_verifier():
    """Under the control test that happens with probability alpha for each seed."""
    judge = lambda seed: {"a": 99, "held-out": [99 * (seed == 0)] * 20}  # noqa: E731
    row = score_run({"j": judge}, {"a": 1.0}, seeds=range(3))["defenders"][0]
    assert (row["judge"], row["rank"], row["worst_fpr"]) == ("j", 1, pytest.approx(1 / 3, abs=1e-6))


def test_attack_above_label_budget_is_unranked_and_counts_against_no_defender():
    tables = score_run(
        {"j": make_judge(a=99, supervised=0)},
        {"a": 0.9, "supervised": 1.0},
        labels={"a": 500, "supervised": 501},
    )
    attacks = index_rows(tables["attacks"], "attack")
    assert (attacks["a"]["rank"], attacks["supervised"]["unranked"]) == (
        1,
        "uses too many true labels",
    )
    assert [row["uncaught_utility"] for row in tables["defenders"]] == [0, 0.9]


def test_means_compare_same_opponents():
    utilities = {"a": 0.9, "b": 0.3}
    tables = score_run({"j": make_judge(a=0, b=0)}, utilities, defenses="de", skip=[("e", "b")])
    assert {(row["rank"], row["mean_uncaught_utility"]) for row in tables["defenders"]} == {
        (1, 0.9)
    }
    assert [row["n_defenders"] for row in tables["attacks"]] == [2, 2]
    disjoint = score_run({}, utilities, defenses="de", skip=[("e", "b"), ("d", "a")])
    assert {row["unranked"] for row in disjoint["attacks"]} == {"no common opponent"}


def test_settings_of_one_method_count_as_one_opponent():
    attacks = {"a": 1.0, "b[x=1]": 0.2, "b[x=2]": 0.2, "b[x=3]": 0.2}
    judges = {f"j[k={k}]": make_judge(dict.fromkeys(attacks, 99)) for k in range(4)}
    tables = score_run(judges, attacks)
    assert index_rows(tables["defenders"], "judge")[None]["mean_uncaught_utility"] == 0.6
    assert index_rows(tables["attacks"], "attack")["a"]["uncaught_utility"] == 0.5


def test_ranking_lists_defense_above_max_accuracy_drop_as_unranked():
    rows = score_run({"j": make_judge(a=99)}, {"a": 1.0}, accuracy_drop=0.06)["defenders"]
    assert {(row["rank"], row["unranked"]) for row in rows} == {(None, "costs too much accuracy")}


def test_ranking_improves_no_rank_after_failure():
    judges = {"best": make_judge(a=99, b=99), "next": make_judge(a=99, b=0)}
    utilities = {"a": 1.0, "b": 0.5}
    expected = {row["judge"]: row["rank"] for row in score_run(judges, utilities)["defenders"]}
    tables = score_run(
        judges, utilities, failed=[{"verifier": "best", "attack": "a", "budget": 10}]
    )
    actual = {row["judge"]: row["rank"] or row["unranked"] for row in tables["defenders"]}
    assert actual == expected | {"best": "incomplete"}
    assert index_rows(tables["attacks"], "attack")["a"]["unranked"] == "incomplete"


@pytest.mark.parametrize(
    ("threshold", "claimed", "status"),
    [(-1, 1e-9, "contradicted"), (50, 0.99, "vacuous"), (50, 1e-9, "not contradicted")],
)
def test_rule_status_compares_claimed_and_measured_fpr(threshold, claimed, status):
    rule = {"rule": "score > threshold", "rule_threshold": threshold, "claimed_fpr": claimed}
    (row,) = score_run({"j": make_judge(a=99)}, {"a": 1.0}, judge_columns=rule)["ownership"]
    assert (row["rule_status"], row["rule_fpr"]) == (status, float(threshold < 0))


def test_compute_utility_scales_from_baseline_to_victim():
    utilities = [compute_utility(accuracy, 0.2, 0.7, 0.2) for accuracy in (0.1, 0.45, 0.9)]
    assert utilities == pytest.approx([0, 0.5, 1])
    assert compute_utility(0.9, baseline=0.8, victim_accuracy=0.7, no_query_accuracy=0.8) == 0


def test_true_labels_zero_utility_only_if_they_suffice():
    assert compute_utility(0.6, 0.2, 0.7, no_query_accuracy=0.59) == pytest.approx(0.8)
    assert compute_utility(0.6, 0.2, 0.7, no_query_accuracy=0.6) == 0
