"""The files of a tournament's page: their size, their completeness and their numbers."""

import csv
import io

import pytest

import arena
from arena.report.formats import markdown
from arena.report.sections import build_sections
from arena.report.site import ranking_figures, sweep_figures

pytestmark = pytest.mark.usefixtures("skip_section_figures")


@pytest.fixture
def list_figure_texts(skip_figure_files):
    """A function that returns the texts of the figures that were rendered during the test."""
    return lambda: [
        [text.get_text() for text in figure.findobj(lambda artist: hasattr(artist, "get_text"))]
        for figure in dict.fromkeys(skip_figure_files)
    ]


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_table_csv_has_unrounded_values_and_inert_text(markup_results):
    files = arena.render(markup_results, "html")
    rows = read_csv(files["tables/1-attacks.csv"])
    for row, attack in zip(rows, markup_results["attacks"], strict=True):
        assert row["attack"] == attack["attack"].replace("=1+1", "'=1+1")
        assert row["rank range"].startswith(str(attack["rank_best"]))
        for column in ("uncaught_utility", "uncaught_utility_low", "escape_rate_high"):
            assert float(row[column.replace("_", " ")]) == attack[column]
    assert {row["useful"] for row in read_csv(files["tables/1-thefts.csv"])} == {"2 of 2"}
    assert "" in {row["50%_x"] for row in read_csv(files["tables/1-every-match.csv"])}


def test_page_size_is_independent_of_seed_count(make_results):
    small, large = (arena.render(make_results(seeds=list(range(n))), "html") for n in (3, 30))
    assert len(large["index.html"]) < 1.02 * len(small["index.html"])


@pytest.mark.parametrize(("utility", "expected"), [(0.125, "0.13"), (0.985, "0.99")])
def test_tie_is_rounded_alike_in_every_view(
    make_results, rescore_results, list_figure_texts, utility, expected
):
    results = make_results(verifiers=[], seeds=[0, 1, 2])
    thefts = [row | {"utility": utility} for row in results["thefts"]]
    results = rescore_results(results, thefts=thefts)
    site = arena.render(results, "html")
    ranking_figures.plot_heat_map(build_sections(results)[0].boards[0])
    views = [
        site["index.html"].partition("<main>")[2].partition("</main>")[0],
        *(text for path, text in site.items() if path.startswith("data/")),
        *(site[f"tables/1-{slug}.tex"] for slug in ("defenders", "every-match", "thefts")),
        arena.render(results, "md")["README.md"],
        list_figure_texts()[0],
    ]
    assert all(expected in view for view in views)
    assert not any(f"{utility:.2f}{end}" in view for view in views for end in ' <"')


def test_figures_have_every_row_and_name_metric_and_board(make_results, list_figure_texts):
    names = [f"d{index}" for index in range(22)]
    board = build_sections(make_results(defenses=names, verifiers=[]))[0].boards[0]
    next(ranking_figures.plot_defenders(board))
    ranking_figures.plot_heat_map(board)
    for texts, title in zip(list_figure_texts(), ("Defenders", "Every match"), strict=True):
        assert {*names, f"{title}\ntoy · victim net · 100 queries"} <= set(texts)
        assert any(text.startswith("uncaught utility") for text in texts)


def test_sweep_continues_in_further_figures(make_results, list_figure_texts, monkeypatch):
    monkeypatch.setattr(sweep_figures, "MAX_PANELS", 2)
    monkeypatch.setattr(sweep_figures, "MAX_FIGURES", 1)
    results = make_results(attacks=["a+b[k=1]", "a+b[k=2]"], budgets=[10, 20, 30], verifiers=[])
    rendered, notes = sweep_figures.plot_sweeps(results)
    assert [figure.title[-8:] for figure in rendered] == ["(1 of 2)", "(2 of 2)"]
    assert rendered[0].title.parts[0].method == ("evasion", "b")
    assert "more sweeps" in notes[0] and len(list_figure_texts()) == 2


def test_markdown_shortens_detail_tables_to_fit(make_results, monkeypatch):
    results = make_results(attacks=[f"a{index}" for index in range(40)])
    complete_size = len(markdown.render_markdown(results).encode())
    monkeypatch.setattr(markdown, "MAX_BYTES", complete_size - 1)
    page = markdown.render_markdown(results)
    assert len(page.encode()) < complete_size and "10 more rows" in page
