import dataclasses
from pathlib import Path, PurePosixPath

import pytest

import arena
from arena.report.collection import PublishedTournament
from arena.report.method_links import format_match_fragment
from arena.report.method_profiles import build_method_profiles
from arena.report.site.shared_pages import render_method_pages

FORMAT_1_PATH = Path(__file__).parents[1] / "results" / "format-1.json"
UTILITIES = {"weak": 0.3, "strong": 0.9, "strong+hide[n=1]": 0.6, "supervised": 1.0}
METHODS = [("defense", "none"), ("attack", "strong"), ("evasion", "hide"), ("attack", "unused")]
METHODS += [("task", "toy"), ("backbone", "net"), ("backbone", "big")]


@pytest.fixture(scope="module")
def results(make_results):
    """`mark` detects only `strong`. The defense `costly` and `supervised` are unranked."""
    results = make_results(
        defenses=["none", "costly"],
        attacks=list(UTILITIES),
        thieves=["net", "big"],
        utility=lambda theft: (
            UTILITIES[theft["attack"]] - 0.1 * (theft["thief"] == "net")
            if theft["defense"] == "none"
            else 0.1
        ),
        signal=lambda judge, attack: 9 if attack == "strong" else -9,
        true_labels={"supervised": 501},
    )
    for row in results["defenders"]:
        if row["defense"] == "costly":
            row |= dict.fromkeys(("rank", "rank_best", "rank_worst")) | {"unranked": "too costly"}
    results["defenders"].sort(key=lambda row: row["rank"] is None)
    texts = {"summary": "A `summary` <i>.", "citation": "", "departures": ""}
    results["methods"].extend({"kind": kind, "name": name, **texts} for kind, name in METHODS)
    return results


@pytest.fixture(scope="module")
def boards(results):
    profiles = build_method_profiles([PublishedTournament(results)])
    return {profile.key.name: profile.records[0].boards for profile in profiles}


def test_defender_opponents_exclude_attack_over_label_budget(boards):
    standing, unranked = boards["mark"][0].standings
    worst, best = standing.worst_opponent, standing.best_opponent
    assert (standing.label, unranked.rank_range) == ("none / mark", "too costly")
    assert (worst.label, best.label, best.tie_count) == ("strong+hide[n=1]", "strong", 0)
    assert worst.uncaught_utility.value == pytest.approx(standing.row["uncaught_utility"])
    assert worst.fragment == format_match_fragment(standing.row, worst.label)
    assert standing.ranked_count == 2


def test_attack_opponents_are_ranked_defenders(boards):
    standings = {standing.label: standing for standing in boards["strong"][0].standings}
    assert list(standings.keys() - {"strong"}) == [boards["hide"][0].standings[0].label]
    worst, best = standings["strong"].worst_opponent, standings["strong"].best_opponent
    assert (worst.label, worst.uncaught_utility.value, best.label) == ("none / mark", 0, "none")
    evasive = standings["strong+hide[n=1]"].worst_opponent
    assert evasive.uncaught_utility.value > 0.5 and evasive.tie_count == 1


def test_task_and_backbone_records_give_roles(boards):
    assert len(boards["toy"]) == 1 and boards["unused"] == []
    assert boards["net"][0].notes[0] == "It is the victim."
    assert "worst thief for 0 of 2 ranked defenders" in boards["net"][0].notes[1]
    assert "worst thief for 2 of 2 ranked defenders" in boards["big"][0].notes[0]


@pytest.mark.usefixtures("skip_section_figures")
def test_single_tournament_site_has_page_for_every_method(results):
    files = arena.render(results, "html")
    expected_paths = {f"methods/{row['kind']}-{row['name']}.html" for row in results["methods"]}
    assert {path for path in files if path.startswith("methods/")} == expected_paths
    page = files["methods/evasion-hide.html"]
    assert "A <code>summary</code> &lt;i&gt;." in page and 'href="../index.html#task=toy' in page


def test_page_prefers_current_description_and_links_only_web_addresses(make_results):
    old, new = arena.Results.load(FORMAT_1_PATH), make_results(monitors=["prada"])
    empty = {"arxiv": "", "doi": "", "url": ""}
    references = [
        empty | {"title": "Preprint", "arxiv": "1805.02628"},
        empty | {"title": "Script", "url": "javascript:alert(1)"},
    ]
    new["methods"][-1] |= {"departures": "a new one.", "references": references}
    tournaments = [PublishedTournament(old, PurePosixPath("a"))]
    tournaments.append(PublishedTournament(new, PurePosixPath("b")))
    page = render_method_pages(tournaments)["methods/monitor-prada.html"]
    assert "</strong> a new one." in page and page.count("a version with other departures") == 1
    assert 'href="https://arxiv.org/abs/1805.02628"' in page and "javascript:" not in page


@pytest.mark.parametrize("partial", [None, "interrupted"])
def test_page_says_whether_finding_is_provisional(results, partial):
    tournament = PublishedTournament(dataclasses.replace(results, partial=partial))
    page = render_method_pages([tournament])["methods/verifier-mark.html"]
    assert f"The board's {'provisional ' if partial else ''}finding:" in page
