"""Every view of a ranking shows the worst false-accusation rate and the unranked entrants."""

import re
from pathlib import PurePosixPath

import pytest
from markupsafe import Markup

import arena
from arena.report.collection import PublishedTournament
from arena.report.formats.terminal import render_terminal
from arena.report.headline import build_headline
from arena.report.index_page import render_markdown_index
from arena.report.sections import build_sections
from arena.report.site import ranking_figures
from arena.report.site.shared_pages import render_html_index

UNRANKED_TEXTS = [
    "none / biased",
    "accuses too many innocents",
    "supervised",
    "uses too many true labels",
]


@pytest.fixture(scope="module")
def results(make_results, rescore_results):
    """Results with more defenders than any view shows, and an unranked defender and attack."""
    results = make_results(
        verifiers=["biased", *(f"v{index}" for index in range(21))],
        attacks=["copy", "supervised"],
        true_labels={"supervised": 501},
        signal=lambda *_: 9,
        seeds=list(range(4)),
    )
    for row in results["scores"]:
        if row["role"] in ("held-out", "twin"):
            row["p_value"] = 0.05 if (row["judge"], row["role"]) == ("biased", "twin") else 1.0
    return rescore_results(results)


@pytest.mark.parametrize("view", ["terminal", "md", "latex", "csv", "html", "index", "html index"])
@pytest.mark.usefixtures("skip_section_figures")
def test_view_shows_headline_worst_fpr_and_unranked_entrants(results, view):
    if view == "terminal":
        text = render_terminal(results)
        assert "… and 10 more" in text
    elif view.endswith("index"):
        tournaments = [PublishedTournament(results, PurePosixPath("a"))]
        text = render_markdown_index(tournaments, "boards")
        if view == "html index":
            text = Markup(render_html_index(tournaments)).striptags()
    else:
        files = arena.render(results, view)
        text = "".join(files.values()) if view == "csv" else next(iter(files.values()))
    text = " ".join(re.sub(r"</?a\b[^>]*>", "", text).split())
    summary = build_headline(build_sections(results)[0].boards[0]).summary
    expected_texts = [summary, *UNRANKED_TEXTS, "twin", "stranger", "worst FPR", "100"]
    if view == "csv":
        expected_texts = [summary, *UNRANKED_TEXTS[1:], "worst_fpr_kind", ",twin,"]
    assert [expected for expected in expected_texts if expected not in text] == []


def test_figures_show_worst_fpr_and_unranked_entrants(results, monkeypatch):
    monkeypatch.setattr(ranking_figures, "render_figure", lambda figure, *_: figure)
    board = build_sections(results)[0].boards[0]
    figures = [*ranking_figures.plot_defenders(board), *ranking_figures.plot_attacks(board)]
    figures.append(ranking_figures.plot_heat_map(board))
    defenders, protection, attacks, heat_map = (
        " ".join(
            " ".join(text.get_text().split())
            for text in figure.findobj(lambda artist: hasattr(artist, "get_text"))
        )
        for figure in figures
    )
    assert all("FPR 0.0%, stranger" in text for text in (defenders, protection, heat_map))
    assert "FPR 100.0%, twin not ranked: accuses too many innocents" in defenders
    assert "not ranked: uses too many true labels" in attacks


def test_tables_show_each_thief_backbone_and_client_kind(make_results):
    results = make_results(
        thieves=["big", "small"],
        monitors=["monitor"],
        client_kinds=("uniform", "skewed"),
        signal=lambda *_: -9,
        utility=lambda theft: 0.9 if theft["thief"] == "big" else 0.2,
    )
    tables = {table.title: table for table in build_sections(results)[0].report_tables}

    def get_column(title, header):
        return [row[tables[title].headers.index(header)] for row in tables[title].rows]

    assert [cell.value for cell in get_column("Every match", "copy")] == pytest.approx(
        [row["uncaught_utility"] for row in results["defenders"]], abs=1e-6
    )
    assert set(get_column("Defenders", "worst thief")) == {"big"}
    assert get_column("Verifiers, by attack", "thief") == ["big", "small"]
    assert get_column("Monitors, by attack", "thief") == ["big", "small"]
    assert str(get_column("Monitors", "rejected")[0]) == "0 of 1"
    skewed_accepted = results["monitoring"][0]["skewed_accepted"]
    assert get_column("Monitors", "skewed accepted")[0].value == skewed_accepted
    assert get_column("Verifiers, by attack", "other copy FPR")[0].value == 0
    assert str(get_column("Thefts", "true labels")[0]) == "0"


@pytest.mark.parametrize(
    ("metric", "chance", "row_count", "value", "has_note"),
    [
        ("accuracy", 0.975, 800, 1.0, False),
        ("accuracy", 0.975, 800, 0.98, True),
        ("accuracy", 0.975, 80, 1.0, True),
        ("accuracy", 0.01, 800, 0.03, False),
        ("accuracy", 0.5, 800, 0.52, True),
        ("accuracy", 0.5, 800, 0.0, True),
        ("spearman", 0.0, 100, 0.15, True),
        ("spearman", 0.0, 100, 0.5, False),
    ],
)
def test_chance_note_accounts_for_class_balance(
    make_results, metric, chance, row_count, value, has_note
):
    results = make_results(verifiers=[])
    results["tasks"][0].update(metric=metric, chance=chance, n_test=row_count)
    for row in results["deployments"]:
        row.update(accuracy=value, accuracy_drop=0.0)
    notes = build_sections(results)[0].notes
    assert any("not significantly better than chance" in note for note in notes) == has_note
