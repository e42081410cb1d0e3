import dataclasses

import pytest

import arena
from arena.report.formats.markdown import render_markdown
from arena.report.sections import build_sections
from arena.results.merge import merge_results
from arena.results.results import Results


def merge_all(*all_results):
    return merge_results(all_results, [f"file{index}" for index in range(len(all_results))])


def index_rows(results, table):
    keys = ("defense", "judge", "verifier", "monitor", "attack", "budget", "board")
    return {tuple(row.get(key) for key in keys): row for row in results[table]}


def get_ranks(results, table="defenders"):
    keys = ("defense", "judge") if table == "defenders" else ("attack",)
    return {
        "/".join(filter(None, map(row.get, keys))): row["unranked"] or row["rank"]
        for row in results[table]
    }


@pytest.mark.parametrize("key", ["defenses", "attacks", "verifiers", "monitors"])
def test_merge_with_added_entrant_equals_joint_run(make_results, save_results, key):
    entrants = {
        "defenses": ["none", "d"],
        "attacks": ["a", "b"],
        "verifiers": ["v"],
        "monitors": ["m"],
    }
    merged = Results.load(
        save_results(merge_all(make_results(**entrants), make_results(**entrants | {key: ["new"]})))
    )
    joint = make_results(**entrants | {key: [*entrants[key], "new"]})
    assert merged.spec == joint.spec
    for table in ("defenders", "ownership", "monitoring"):
        assert index_rows(merged, table) == index_rows(joint, table)
    assert get_ranks(merged, "attacks") == get_ranks(joint, "attacks")


def test_merge_calibrates_added_attack_with_its_own_run(make_results):
    """With the retrained victim, every score is 100 higher."""
    added = make_results(attacks=["undetected"], shift=100, signal=lambda *_: -5)
    rows = index_rows(merge_all(make_results(signal=lambda *_: 9), added), "ownership").values()
    rates = {row["attack"]: (row["tpr"], row["rule_tpr"]) for row in rows}
    assert rates == {"copy": (1, 1), "undetected": (0, 0)}


def test_merge_scores_added_verifier_on_its_own_thefts_and_keeps_published_values(
    make_results,
):
    published, added = (
        make_results(),
        make_results(verifiers=["blind"], utility=0.5, signal=lambda *_: -9),
    )
    merged = merge_all(published, added)
    utilities = {row["judge"]: row["uncaught_utility"] for row in merged["defenders"]}
    assert utilities.pop("blind") == added["defenders"][0]["uncaught_utility"] < 0.5
    assert utilities == {row["judge"]: row["uncaught_utility"] for row in published["defenders"]}
    assert (
        build_sections(merged)[0].report_tables[-1]
        == build_sections(published)[0].report_tables[-1]
    )
    assert "Added by a separately calibrated run: blind." in render_markdown(merged)


def test_merge_does_not_rank_defender_with_missing_attack(make_results):
    def get_signal(judge, attack):
        return 9 if attack == "easy" else -9

    published = make_results(attacks=["easy", "hard"], signal=get_signal)
    easy_only = make_results(defenses=["mine"], attacks=["easy"], signal=get_signal)
    merged = merge_all(published, easy_only)
    assert get_ranks(merged)["mine/mark"] == get_ranks(merged)["mine"] == "has not met hard"
    assert merged["attacks"] == published["attacks"]
    assert merged["defenders"][:2] == published["defenders"]
    hard_only = make_results(defenses=["mine"], attacks=["hard"], signal=get_signal)
    assert all(row["rank"] for row in merge_all(merged, hard_only)["defenders"])


def test_merge_excludes_attack_with_missing_defenders_from_rankings(make_results):
    published = make_results(defenses=["none", "strong"], signal=lambda *_: 9)
    merged = merge_all(published, make_results(attacks=["mine"], signal=lambda *_: -9))
    assert get_ranks(merged, "attacks") == {"copy": 1, "mine": "has not met strong and 1 more"}
    assert merged["defenders"] == published["defenders"]


@pytest.mark.parametrize(
    ("published_only", "added_only", "is_ranked"),
    [({}, {}, True), ({}, {"b": ["none"]}, False), ({"b": ["none"]}, {"b": ["none"]}, True)],
    ids=["incompatible", "excluded by the added spec", "excluded by merged specs"],
)
def test_merge_exempts_skipped_match_unless_only_the_added_spec_excludes_it(
    make_results, published_only, added_only, is_ranked
):
    attacks = ["a", "b[n=1]"]
    added = make_results(
        defenses=["mine"], attacks=attacks, skip=[("mine", attacks[1])], only=added_only
    )
    merged = merge_all(make_results(attacks=attacks, only=published_only), added)
    assert isinstance(get_ranks(merged)["mine/mark"], int) == is_ranked


def test_merge_ignores_duplicate_match(make_results):
    with pytest.warns(UserWarning, match="file1 adds no match"):
        assert merge_all(make_results(), make_results(utility=0.1)) == make_results()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"alpha": 0.1}, "alpha is 0.1, not 0.05"),
        ({"seeds": [0, 1]}, r"seeds is \[0, 1\], not \[0, 1, 2\]"),
        ({"budgets": [7]}, "budgets is"),
        ({"tasks": ["other"]}, 'tasks is ."other".'),
        ({"null": {"twins": 9}}, "null.twins is 9, not 5"),
        ({"training": {"epochs": 1}}, "training.epochs is 1, not null"),
    ],
)
def test_merge_rejects_different_protocol(make_results, overrides, message):
    with pytest.raises(arena.InputError, match=f"file1 into file0.*{message}"):
        merge_all(make_results(), make_results(**overrides))


def test_merge_rejects_different_data_with_same_task_label(make_results):
    other = make_results()
    other["tasks"][0]["n_owner"] = 5
    with pytest.raises(arena.InputError, match="n_owner of toy is 5, not 1000"):
        merge_all(make_results(), other)


def test_merge_accepts_explicit_default_backbone(make_results):
    assert (
        len(merge_all(make_results(), make_results(victims=["net"], attacks=["b"]))["attacks"]) == 2
    )


def test_merge_rejects_partial_run(make_results):
    with pytest.raises(arena.InputError, match="file1: it has failed jobs"):
        merge_all(make_results(), dataclasses.replace(make_results(), partial="interrupted"))
