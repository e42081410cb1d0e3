import dataclasses
from pathlib import Path

import pytest

import arena
from arena.report.findings import list_findings
from arena.report.headline import Outcome

STRICT_FORMAT_1_PATH = Path(__file__).parents[1] / "results" / "format-1-strict.json"


def get_signal(judge, attack):
    return 9 if judge.startswith("good") else -9


@pytest.fixture(scope="module")
def make_board_results(make_results):
    defaults = {"signal": get_signal, "verifiers": ["good"], "seeds": list(range(12))}
    return lambda **options: make_results(**defaults | options)


@pytest.mark.parametrize(
    ("options", "expected_outcome", "expected_verdict", "expected_detail"),
    [
        ({"utility": 0.5}, Outcome.NO_USEFUL_COPY, "No attack makes a useful copy", ""),
        ({"max_accuracy_drop": 0}, Outcome.NOTHING_RANKED, "too few ranked defenders", ""),
        ({"verifiers": ["blind"]}, Outcome.NO_DEFENDER_WORKS, "Nothing works.", "100% of an"),
        ({"seeds": [0]}, Outcome.NOT_SIGNIFICANT, "Nothing is shown", "With 1 seed"),
        (
            {},
            Outcome.LEADER,
            "Deploy the verifier good.",
            "It is significantly better than the undefended model.",
        ),
        (
            {"verifiers": ["good", "good-2"]},
            Outcome.LEADER,
            "though 1 other defender may be as good.",
            "Statistically tied with it: the verifier good",
        ),
        (
            {"verifiers": ["good", "blind"]},
            Outcome.LEADER,
            "Deploy the verifier good.",
            "than the undefended model and than every other ranked defender.",
        ),
    ],
)
def test_finding_recommends_only_a_leader(
    make_board_results, options, expected_outcome, expected_verdict, expected_detail
):
    (finding,) = list_findings(make_board_results(**options))
    assert finding.headline.outcome == expected_outcome
    assert expected_verdict in finding.verdict and expected_detail in " ".join(finding.details)
    text = " ".join([finding.verdict, *finding.details])
    assert ("Deploy" in text) == (expected_outcome == Outcome.LEADER)
    assert [term for term in ("unusual", "provisional", "judge", " / ") if term in text] == []


def test_finding_gives_cost_false_accusations_best_attack_and_close_rivals(make_board_results):
    results = make_board_results(defenses=["none", "noise"], attacks=["weak", "strong"])
    results["tasks"][0]["metric"] = "spearman"
    best, rival, *_ = results["defenders"]
    best |= {"defense": "noise", "accuracy_drop": 0.0126, "worst_attack": "strong"}
    best |= {"uncaught_utility": 0.11, "uncaught_utility_low": 0.01, "uncaught_utility_high": 0.3}
    best |= {"worst_fpr": 0.06, "worst_fpr_kind": "twin", "escape_rate": 0.25, "n_attacks": 1}
    rival |= {"defense": "none", "rank": 2}
    (finding,) = list_findings(results)
    assert finding.verdict.startswith("Deploy the defense noise with the verifier good, though")
    assert finding.details == [
        "The best attack on it, strong, has an uncaught utility of 0.11 [0.01, 0.30], "
        "versus 0.88 for the undefended model.",
        "Up to 25% of an attack's copies are useful and undetected.",
        "It is significantly better than the undefended model and than 1 of the 2 other ranked "
        "defenders.",
        "Statistically tied with it: the verifier good.",
        "It reduces the model's spearman score by 1.3 points.",
        "Its worst false-accusation rate is 6.0%, on retrainings of the victim (above the target "
        "of 5%, though not significantly).",
        "It was evaluated against only 1 of the 2 attacks.",
    ]


def test_finding_counts_many_ties_and_names_two(make_board_results):
    results = make_board_results(defenses=["good", "none", *"abc"], verifiers=["good"])
    for row in results["defenders"]:
        row |= {"accuracy_drop": 0.01 * (row["defense"] != "good"), "worst_fpr": 0.0}
    (finding,) = list_findings(results)
    assert finding.verdict == (
        "Deploy the defense good with its verifier, though 4 other defenders may be as good."
    )
    assert finding.details[1].endswith("and than 4 of the 8 other ranked defenders.")
    assert finding.details[2] == (
        "Statistically tied with it: the defense a with the verifier good, the defense b with the "
        "verifier good and 2 others."
    )


def test_finding_names_lower_ranked_defender_that_is_shown_to_work(make_board_results):
    utilities = {"none": 0.9, "a": 0.1, "b": 0.2}
    results = make_board_results(
        defenses=list(utilities), verifiers=[], utility=lambda theft: utilities[theft["defense"]]
    )
    results["defenders"][0]["uncaught_utility_high"] = 1.0
    (finding,) = list_findings(results)
    assert finding.verdict == "No clear winner."
    assert "It is not shown to work, unlike the defense b alone." in finding.details


@pytest.mark.parametrize(
    ("worst_fpr", "expected_verdict"), [(0.01, "Deploy"), (0.08, "No clear winner.")]
)
def test_finding_explains_pool_calibration(make_board_results, worst_fpr, expected_verdict):
    results = make_board_results(pool_verifiers=["good"])
    best = next(row for row in results["defenders"] if row["judge"])
    assert best["rank"] == 1
    best["worst_fpr"] = worst_fpr
    (finding,) = list_findings(results)
    assert finding.verdict.startswith(expected_verdict)
    assert finding.details[-1].startswith("An accusation shows only that a model is unusual")


def test_finding_mentions_undetected_attack_over_label_budget(make_board_results):
    results = make_board_results(
        attacks=["copy", "supervised"],
        true_labels={"supervised": 501},
        signal=lambda judge, attack: 9 if attack == "copy" else -9,
    )
    (finding,) = list_findings(results)
    assert finding.details[0].startswith("Every attack on it has an uncaught utility of 0.00")
    assert finding.details[-1] == "This excludes 1 attack with too many true labels."


def test_finding_of_partial_results_is_provisional(make_board_results):
    (finding,) = list_findings(dataclasses.replace(make_board_results(), partial="interrupted"))
    assert finding.details[0].startswith("This is provisional")


def test_findings_cover_each_budget_and_skip_strict_board(make_results):
    findings = list_findings(make_results(budgets=[10, 100]))
    assert [(item.section_number, item.title.split(" · ")[-1]) for item in findings] == [
        (1, "10 queries"),
        (2, "100 queries"),
    ]
    (finding,) = list_findings(arena.Results.load(STRICT_FORMAT_1_PATH))
    assert finding.headline.best["board"] == "standard"
