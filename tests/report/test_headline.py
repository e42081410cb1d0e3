import pytest

from arena.report.headline import Outcome, build_headline
from arena.report.ranking_tables import describe_top_attacks
from arena.report.sections import build_sections
from arena.results.columns import TABLES

SEEDS = list(range(12))


def detect_with_good_judges(judge, attack):
    return 9 if judge.startswith("good") else -9


@pytest.fixture
def make_board(make_results):
    def build_board(**options):
        defaults = {"signal": detect_with_good_judges, "verifiers": ["good", "blind"]}
        return build_sections(make_results(**defaults | {"seeds": SEEDS} | options))[0].boards[0]

    return build_board


def get_utility_by_defense(**utilities):
    return lambda theft: utilities[theft["defense"]]


@pytest.mark.parametrize(
    ("options", "expected_outcome", "expected_text"),
    [
        ({"utility": 0.5}, Outcome.NO_USEFUL_COPY, "No attack makes a useful copy"),
        ({"verifiers": []}, Outcome.NOTHING_RANKED, "other than the reference"),
        ({"max_accuracy_drop": 0}, Outcome.NOTHING_RANKED, "No defender is ranked."),
        ({"verifiers": ["blind"]}, Outcome.NO_DEFENDER_WORKS, "about as much"),
        ({"seeds": [0]}, Outcome.NOT_SIGNIFICANT, "shown to work with this seed"),
        ({"seeds": [0, 1]}, Outcome.NOT_SIGNIFICANT, "shown to work with these seeds"),
        ({}, Outcome.LEADER, "none / good leads, and is statistically distinguishable from every"),
        ({"verifiers": ["good", "good-2"]}, Outcome.LEADER, "tie for the lead"),
    ],
)
def test_headline_states_outcome(make_board, options, expected_outcome, expected_text):
    headline = build_headline(make_board(**options))
    assert headline.outcome == expected_outcome
    assert expected_text in headline.summary


@pytest.mark.parametrize(
    ("utilities", "expected_outcome", "expected_text"),
    [
        ({"none": 0.99, "noise": 0.98}, Outcome.NO_DEFENDER_WORKS, "as much utility"),
        ({"none": 1.0, "noise": 0.86}, Outcome.NO_DEFENDER_WORKS, "typical copy is useful"),
        ({"none": 0.9, "noise": 0.1}, Outcome.LEADER, "noise leads"),
        ({"none": 0.1, "noise": 0.9}, Outcome.NO_DEFENDER_WORKS, "at least as much"),
        ({"none": 0.1, "a": 0.3, "b": 0.99}, Outcome.NO_DEFENDER_WORKS, "at least as much"),
    ],
)
def test_headline_compares_defenses_without_judges(
    make_board, utilities, expected_outcome, expected_text
):
    utility = get_utility_by_defense(**utilities)
    headline = build_headline(make_board(defenses=list(utilities), verifiers=[], utility=utility))
    assert headline.outcome == expected_outcome
    assert expected_text in headline.summary


def test_headline_gives_margin_cost_fpr_worst_attack_and_rivals(make_board):
    utility = get_utility_by_defense(none=0.9, noise=0.1)
    board = make_board(defenses=["none", "noise"], verifiers=["good"], utility=utility)
    headline = build_headline(board)
    best, reference = headline.best, headline.reference
    assert headline.summary.endswith("are not statistically distinguishable from noise.")
    for expected_text in (
        f"{reference['uncaught_utility']:.2f} less, to its worst attack, copy",
        f"accuracy drop of {best['accuracy_drop']:.3f}",
        f"rate of {best['worst_fpr']:.1%} ({best['worst_fpr_kind']})",
        "It is significantly better than the reference.",
        "calibrated on control deployments",
    ):
        assert expected_text in str(headline)


@pytest.mark.parametrize(
    ("utilities", "expected_defense"),
    [({"none": 0.85, "harmful": 0.99}, "none"), ({"mild": 0.85, "harmful": 0.99}, "harmful")],
)
def test_reference_is_undefended_victim_if_board_has_it(make_board, utilities, expected_defense):
    board = make_board(defenses=list(utilities), utility=get_utility_by_defense(**utilities))
    reference = build_headline(board).reference
    assert (reference["defense"], reference["judge"]) == (expected_defense, None)


@pytest.mark.parametrize(("worst_fpr", "expected_index"), [(0.05, 1), (0.06, 0)])
def test_cost_breaks_tie_between_defenders_within_alpha(make_board, worst_fpr, expected_index):
    board = make_board(verifiers=["good", "good-2"])
    board.defenders[0] |= {"worst_fpr": 0.04, "accuracy_drop": 0.03}
    board.defenders[1] |= {"worst_fpr": worst_fpr, "accuracy_drop": 0.0}
    assert build_headline(board).best is board.defenders[expected_index]


def test_headline_names_lower_ranked_defender_that_is_shown_to_work(make_board):
    utility = get_utility_by_defense(none=0.9, a=0.1, b=0.2)
    board = make_board(defenses=["none", "a", "b"], verifiers=[], utility=utility)
    board.defenders[0]["uncaught_utility_high"] = 1.0
    assert build_headline(board).summary.endswith("is not shown to work, unlike b.")


def test_headline_labels_pool_calibrated_leader_and_its_fpr(make_board):
    board = make_board(pool_verifiers=["good"])
    board.defenders[0] |= {"worst_fpr": 0.2, "worst_fpr_kind": "twin"}
    headline = build_headline(board)
    assert headline.outcome == Outcome.LEADER_ABOVE_ALPHA
    assert "(20.0%, twin) is above alpha = 0.05" in headline.summary
    assert "Pool-calibrated (good): " in str(headline)


def test_headline_is_provisional_if_a_defender_has_a_failed_job(make_results, rescore_results):
    results = make_results(verifiers=["good", "broken"], signal=lambda *_: 9, seeds=SEEDS)
    failed_pairing = {"task": "toy", "victim": "net", "defense": "none", "verifier": "broken"}
    failed_rows = [dict.fromkeys(TABLES["failed"].columns) | failed_pairing | {"reason": "bug"}]
    table = build_sections(rescore_results(results, failed=failed_rows))[0].report_tables[0]
    assert table.description.startswith("Provisional, with 1 incomplete defender: ")
    assert "incomplete" in table.rows[-1]


def test_attack_description_names_leader_only_if_it_has_utility(make_board):
    options = {"attacks": ["weak", "strong"], "verifiers": []}
    board = make_board(**options, utility=lambda theft: 0.9 if theft["attack"] == "strong" else 0.1)
    assert describe_top_attacks(board).startswith("strong leads, and is statistically")
    for row in board.attacks:
        row["uncaught_utility"] = 0.0
    assert describe_top_attacks(board) == "No ranked attack has any uncaught utility."
