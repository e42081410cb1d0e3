import pytest
from click.testing import CliRunner

import arena
from arena.cli.main import main
from arena.report.paper import curves

VALUES = [0, 1, 100, 20]


@pytest.fixture(scope="module")
def results(make_results):
    return make_results(
        verifiers=[*(f"mark[k={k},n=1]" for k in VALUES), "rival"],
        budgets=[100, 1000],
        signal=lambda judge, attack: 0.5,
    )


@pytest.fixture
def draw_figure(monkeypatch):
    """A function that calls `render_figure` and returns its matplotlib figure."""
    monkeypatch.setattr("arena.report.paper.render.serialize_figure", lambda figure, _: figure)
    return lambda results, **options: arena.render_figure(results, **options)["figure.pdf"]


def list_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_sweep_figure_draws_the_values_and_intervals_of_the_results(results, draw_figure):
    figure = draw_figure(results, metric="auc", x="k", names={"mark": "$Ours", "rival": "_R"})
    assert list_legend_labels(figure) == ["$Ours[n=1]", "_R"]
    assert [axes.get_title() for axes in figure.axes] == ["budget 100", "budget 1,000"]
    for axes, budget in zip(figure.axes, (100, 1000), strict=True):
        rows = {row["verifier"]: row for row in results["ownership"] if row["budget"] == budget}
        points = {k: rows[f"mark[k={k},n=1]"] for k in sorted(VALUES)}
        curve, rival_line, _ = axes.lines
        assert curve.get_xydata().tolist() == [[k, row["auc"]] for k, row in points.items()]
        assert [bar[:, 1].tolist() for bar in axes.collections[0].get_segments()] == [
            [row["auc_low"], row["auc_high"]] for row in points.values()
        ]
        assert rival_line.get_ydata()[0] == rows["rival"]["auc"]
        low, high = axes.get_ylim()
        assert all(low <= row["auc_low"] and row["auc_high"] <= high for row in rows.values())
        assert axes.get_xscale() == "symlog"


def test_budget_figure_draws_a_logged_metric(make_results, draw_figure):
    results = make_results(budgets=[10, 1000], verifiers=[])
    for row in results["thefts"]:
        row["metrics"] = {"loss": row["budget"] + row["seed"]}
    (axes,) = draw_figure(results, metric="loss", x="budget").axes
    assert axes.lines[0].get_xydata().tolist() == [[10, 11], [1000, 1001]]


def test_ambiguous_parameter_needs_a_qualified_name(make_results, draw_figure):
    attacks = [f"a[n={first}]+b[n={second}]" for first in (1, 2) for second in ("x", "[3,4]")]
    results = make_results(attacks=attacks, verifiers=[])
    with pytest.raises(arena.InputError, match=r"write attack\.a\.n or attack\.b\.n"):
        draw_figure(results, metric="fidelity", x="n")
    figure = draw_figure(results, metric="fidelity", x="b.n")
    assert list_legend_labels(figure) == ["a[n=1]+b", "a[n=2]+b"]
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ["x", "[3,4]"]


def test_figure_refuses_text_and_too_many_panels(results, monkeypatch):
    with pytest.raises(arena.InputError, match="'worst_attack' is text"):
        arena.render_figure(results, metric="worst_attack", x="budget")
    monkeypatch.setattr(curves, "MAX_PANELS", 1)
    with pytest.raises(arena.InputError, match="--where budget=VALUE"):
        arena.render_figure(results, metric="auc", x="k")


def test_cli_writes_each_figure_format(results, save_results, tmp_path):
    arguments = ["report", str(save_results(results)), "--out", str(tmp_path), "--metric=tpr"]
    arguments += ["--x=k", "--where=budget=100"]
    for format in ("latex", "svg", "png"):
        assert CliRunner().invoke(main, [*arguments, "--format", format]).exit_code == 0
    for extension, signature in (("pdf", b"%PDF"), ("svg", b"<?xml"), ("png", b"\x89PNG")):
        assert (tmp_path / f"figure.{extension}").read_bytes().startswith(signature)
    assert r"\includegraphics{figure.pdf}" in (tmp_path / "figure.tex").read_text()


@pytest.mark.usefixtures("skip_section_figures", "skip_figure_files")
def test_site_plots_only_swept_parameters(results):
    files = arena.render(results, "html")
    paths = [path for path in files if path.endswith(".svg")]
    assert paths == [
        "figures/4-1-mark-tpr-against-k.svg",
        "figures/4-2-mark-auc-against-k.svg",
    ]
    assert all(f'<img src="{path}"' in files["index.html"] for path in paths)
