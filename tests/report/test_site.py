import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import arena
from arena.report.formatting import format_number
from arena.report.sections import build_sections
from arena.report.site import fidelity_figures
from arena.report.site.match_details import MatchDetails, compute_roc_curve
from arena.scoring.calibration import (
    combine_p_values,
    compute_p_values,
    compute_threshold,
    is_significant,
)
from arena.tables.rows import average_column, group_rows

STRICT_FORMAT_1_PATH = Path(__file__).parents[1] / "results" / "format-1-strict.json"


@pytest.fixture(scope="module")
def site_directory(markup_results, tmp_path_factory):
    source_directory = tmp_path_factory.mktemp("boards")
    output_directory = tmp_path_factory.mktemp("site")
    arena.render(markup_results, "json", source_directory / "odd #1")
    arena.render(source_directory, "html", output_directory)
    return output_directory


@pytest.mark.parametrize("seed", range(5))
def test_roc_curve_area_equals_auc_with_ties(seed):
    rng = np.random.default_rng(seed)
    stolen_scores, innocent_scores = rng.integers(1, 7, size=6), rng.integers(5, size=(6, 20))
    fpr, tpr = np.array(compute_roc_curve(stolen_scores, innocent_scores)).T
    pairwise_wins = (stolen_scores[:, None] > innocent_scores) + 0.5 * (
        stolen_scores[:, None] == innocent_scores
    )
    assert np.trapezoid(tpr, fpr) == pytest.approx(pairwise_wins.mean(), abs=1e-3)
    assert (fpr[0], tpr[0], fpr[-1], tpr[-1]) == (0, 0, 1, 1)


@pytest.mark.parametrize(("pool_size", "alpha"), [(5, 0.05), (19, 0.05), (39, 0.05), (50, 0.3)])
def test_compute_threshold_agrees_with_p_values(pool_size, alpha):
    pools = np.random.default_rng(pool_size).integers(30, size=(2, pool_size)).astype(float)
    pools[0, :3] = -np.inf
    scores = np.arange(0, 31, 0.5)
    p_values = combine_p_values([compute_p_values(scores, pool) for pool in pools])
    assert ((scores > compute_threshold(pools, alpha)) == is_significant(p_values, alpha)).all()


def collect_dialogs(results):
    """Return each judged heat map cell with its record, plus its row's `nulls` and `strict`."""
    details, dialogs = MatchDetails(results.tables, results.spec["alpha"]), []
    for table in build_sections(results)[0].report_tables:
        for cells in table.heat_map or []:
            row = details.build_row(cells, table.is_strict)
            for cell, record in zip(cells, row["matches"], strict=True):
                if cell is not None and cell.judge is not None:
                    is_strict = table.is_strict and cell.judge_kind == "verifier"
                    dialogs.append((cell, record | {"nulls": row["nulls"], "strict": is_strict}))
    return dialogs


def assert_thresholds_decide_verdicts(dialogs):
    for cell, record in dialogs:
        verdicts = [theft["accused"] for theft in record["thefts"]]
        assert [theft["score"] > theft["threshold"] for theft in record["thefts"]] == verdicts
        column = {"verifier": "tpr", "monitor": "rejected"}[cell.judge_kind]
        expected_rate = cell.row[f"strict_{column}" if record["strict"] else column]
        assert np.mean(verdicts) == pytest.approx(expected_rate, abs=1e-4)
    assert len({theft["accused"] for _, record in dialogs for theft in record["thefts"]}) == 2


def test_dialog_shows_deciding_threshold_for_controls_and_pools(make_results):
    results = make_results(
        verifiers=["keyed", "keyless"],
        pool_verifiers=["keyless"],
        monitors=["monitor"],
        client_kinds=("uniform", "skewed"),
        attacks=list("abc"),
        thieves=["big", "small"],
        seeds=list(range(6)),
    )
    dialogs = collect_dialogs(results)
    assert_thresholds_decide_verdicts(dialogs)
    expected_labels = {
        "keyed": {"strangers", "twins"},
        "keyless": {"pool: strangers", "pool: twins", "pool: decoys"},
        "monitor": {"pool: uniform", "pool: skewed", "uniform clients", "skewed clients"},
    }
    for cell, record in dialogs:
        assert [theft["thief"] for theft in record["thefts"]] == [cell.row["thief"]] * 6
        if cell.judge_kind == "verifier":
            assert [curve["label"] for curve in record["roc"]] == [
                f"against strangers, AUC {format_number(cell.row['auc'])}",
                f"against twins, AUC {format_number(cell.row['twin_auc'])}",
            ]
        for theft in record["thefts"]:
            assert len(theft.get("controls", [])) == (19 if cell.judge == "keyed" else 0)
            assert expected_labels[cell.judge] <= record["nulls"][theft["null_index"]].keys()


def test_dialog_omits_roc_curve_against_one_sampled_twin(make_results, rescore_results):
    results = make_results(seeds=list(range(6)))
    scores = [
        row
        for row in results["scores"]
        if row["role"] != "twin" or row["subject"] == f"twin/{row['seed'] % 5}"
    ]
    ((cell, record),) = collect_dialogs(rescore_results(results, scores=scores))
    assert cell.row["n_twins"] == 5
    expected_label = f"against strangers, AUC {format_number(cell.row['auc'])}"
    assert [curve["label"] for curve in record["roc"]] == [expected_label]


def test_dialog_shows_deciding_threshold_on_both_boards_of_format_1():
    dialogs = collect_dialogs(arena.Results.load(STRICT_FORMAT_1_PATH))
    assert {record["strict"] for _, record in dialogs} == {False, True}
    assert_thresholds_decide_verdicts(dialogs)


def test_fidelity_curves_have_subplot_per_thief_and_shared_y_limits(make_results, monkeypatch):
    monkeypatch.setattr(fidelity_figures, "render_figure", lambda figure, *_: figure)
    options = {"defenses": ["none", "d"], "thieves": ["big", "small"], "budgets": [10, 30, 100]}
    thefts = make_results(**options)["thefts"]
    subplots = [axes for figure in fidelity_figures.plot_fidelity(thefts) for axes in figure.axes]
    theft_groups = group_rows(thefts, "defense", "thief").items()
    for axes, ((_, thief), rows) in zip(subplots, theft_groups, strict=True):
        expected_points = [
            [budget, average_column(budget_rows, "fidelity")]
            for budget, budget_rows in group_rows(rows, "budget").items()
        ]
        assert axes.get_title() == f"thief {thief}"
        assert axes.lines[0].get_xydata() == pytest.approx(np.array(expected_points))
    assert len({axes.get_ylim() for axes in subplots}) == 1


def test_site_links_are_local_and_figures_have_svg_and_pdf(site_directory):
    directory = site_directory / "odd #1"
    links = set(
        re.findall(r'(?:href|src|-url)="([^"#]+)"', (directory / "index.html").read_text("utf-8"))
    )
    assert all((directory / link).is_file() for link in links - {"data:,"})
    svg_paths = [directory / link for link in links if link.endswith(".svg")]
    assert len(svg_paths) == 5
    for path in svg_paths:
        assert not ElementTree.parse(path).findall(".//{*}script")
        assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
