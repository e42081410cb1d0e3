import csv
import io
import re
import shutil
import subprocess

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

import arena
from arena.cli.main import main
from arena.report.formatting import strip_control_characters

SIGNALS = {"mark[k=2]": -100, "mark[k=10]": 100, "rival": 0}
UTILITIES = {"weak": 0.5, "strong+prune": 0.9}
PIVOT = {"metrics": "auc", "rows": "verifier", "columns": "attack"}
ONE_BOARD = {"defense": "none", "budget": 1000}


@pytest.fixture(scope="module")
def results(make_results):
    results = make_results(
        defenses=["none", "noise"],
        attacks=list(UTILITIES),
        verifiers=list(SIGNALS),
        budgets=[1000, 2000],
        signal=lambda judge, attack: SIGNALS[judge],
        utility=lambda row: UTILITIES[row["attack"]] - 0.2 * (row["defense"] == "noise"),
    )
    names = {"verifier": "mark rival", "attack": "weak strong", "evasion": "prune"}
    results.tables["methods"] = [
        {"kind": kind, "name": name, "summary": "", "citation": f"On {name}", "departures": ""}
        for kind in names
        for name in names[kind].split()
    ]
    return results


@pytest.fixture
def logged_results(make_results):
    results = make_results(attacks=["a", "b"])
    for row in results["thefts"]:
        loss = 10 * row["seed"] + 100 * (row["attack"] == "b")
        row["metrics"] = {"loss": loss, "steps": 1, "accuracy": 7}
    for row in results["judges"]:
        row["metrics"] = {"steps": 2}
    for row in results["scores"]:
        row["metrics"] = {"margin": 3 if row["role"] == "stolen" else -3}
    return results


def render_markdown_rows(results, **options):
    lines = arena.render_table(results, **options)["table.md"].splitlines()
    return [line[2:-2].split(" | ") for line in lines if re.match(r"\| (?!:--)", line)]


def render_csv_rows(results, **options):
    text = arena.render_table(results, "csv", **options)["table.csv"]
    return list(csv.DictReader(io.StringIO(text, newline="")))


def list_bold_cells(results, **options):
    header, *rows = render_markdown_rows(results, **options)
    return {(row[0], header[i]) for row in rows for i, cell in enumerate(row) if "**" in cell}


def test_pivot_holds_the_values_and_intervals_of_the_results(results):
    rows = render_csv_rows(results, intervals=True, **PIVOT)
    rows_by_key = {(row["defense"], int(row["budget"]), row["verifier"]): row for row in rows}
    assert len(rows) == 12
    for match in results["ownership"]:
        row = rows_by_key[match["defense"], match["budget"], match["verifier"]]
        for suffix in ("", "_low", "_high"):
            assert float(row[match["attack"] + suffix]) == match[f"auc{suffix}"]


def test_omitted_keys_split_the_table(results, monkeypatch):
    text = arena.render_table(results, **PIVOT)["table.md"]
    assert re.findall(r"defense (\w+), thief net, budget ([\d,]+),", text) == [
        (defense, budget) for defense in ("none", "noise") for budget in ("1,000", "2,000")
    ]
    monkeypatch.setattr("arena.report.paper.pivot.MAX_TABLES", 3)
    with pytest.raises(arena.InputError, match="--where defense=VALUE, --where budget=VALUE"):
        arena.render_table(results, **PIVOT)


def test_attack_without_backbone_is_in_each_thief_table(make_results):
    results = make_results(attacks=["a", "b"], thieves=["big", "small"], verifiers=[])
    results.tables["thefts"] = [
        row | {"thief": None} if row["attack"] == "b" else row
        for row in results["thefts"]
        if (row["attack"], row["thief"]) != ("b", "big")
    ]
    rows = render_csv_rows(results, metrics="fidelity", rows="attack")
    assert [row["thief"] + row["attack"] for row in rows] == ["biga", "bigb", "smalla", "smallb"]


@pytest.mark.parametrize(
    ("metric", "rows", "columns", "expected"),
    [
        ("auc", "verifier", "attack", {("mark[k=10]", attack) for attack in UTILITIES}),
        ("auc", "attack", "verifier", {(attack, "mark[k=10]") for attack in UTILITIES}),
        ("uncaught_utility", "verifier", "attack", {("mark[k=10]", name) for name in UTILITIES}),
        ("fidelity", "defense", "attack", {("noise", attack) for attack in UTILITIES}),
        ("fidelity", "attack", "defense", {("strong+prune", name) for name in ("none", "noise")}),
    ],
)
def test_bold_follows_the_direction_of_the_metric(results, metric, rows, columns, expected):
    where = {"budget": 1000} if metric == "fidelity" else ONE_BOARD | {"verifier": "mark"}
    options = {"metrics": metric, "rows": rows, "columns": columns, "where": where}
    assert list_bold_cells(results, **options) == expected
    assert list_bold_cells(results, bold=False, **options) == set()


def test_unranked_defender_is_named_and_never_bold(results, rescore_results):
    deployments = [
        row | {"accuracy_drop": 0.5 * (row["defense"] == "noise")} for row in results["deployments"]
    ]
    costly = rescore_results(results, deployments=deployments)
    options = {"table": "defenders", "where": {"budget": 1000, "judge": None}}
    text = arena.render_table(costly, metrics="uncaught_utility", **options)["table.md"]
    assert "Not ranked (costs too much accuracy): noise." in text and "**" not in text


def test_filter_keeps_ranks_and_sets_the_order(results):
    rows = render_csv_rows(results, where={"budget": 1000, "judge": "rival"})
    expected = [r for r in results["defenders"] if (r["budget"], r["judge"]) == (1000, "rival")]
    assert [int(row["rank"]) for row in rows] == [row["rank"] for row in expected] != [1, 2]
    where = ONE_BOARD | {"verifier": "rival,mark[k=sweep(10,2)]", "attack": ["strong+prune"]}
    rows = render_markdown_rows(results, where=where, **PIVOT)
    assert [row[0] for row in rows] == ["verifier", "rival", "mark[k=10]", "mark[k=2]"]
    rows = render_markdown_rows(results, where=ONE_BOARD | {"k": 2.0}, **PIVOT)
    assert [row[0] for row in rows] == ["verifier", "mark[k=2]", "rival"]


def test_parameter_is_a_key_in_numeric_order(results):
    where = ONE_BOARD | {"verifier": ["mark[k=10]", "mark[k=2]"]}
    rows = render_markdown_rows(results, metrics="auc", rows="attack", columns="k", where=where)
    assert rows[:2] == [["attack", "k = 2", "k = 10"], ["weak", "0.00", "**1.00**"]]


def test_names_apply_to_labels_methods_and_headers(results):
    names = {"mark": "Ours", "mark[k=2]": "Same", "rival": "Same", "prune": "P", "verifier": "V"}
    rows = render_markdown_rows(results, names=names, where=ONE_BOARD, **PIVOT)
    assert rows[0] == ["V", "weak", "strong+P"]
    assert [row[0] for row in rows[1:]] == ["Same", "Ours[k=10]", "Same"]


def test_display_names_stay_text_in_markdown_and_csv(results, markup_names):
    for name in [*markup_names, "1. Ours"]:
        options = PIVOT | {"names": dict.fromkeys(["rival", "weak", "auc"], name)}
        text = arena.render_table(results, where=ONE_BOARD, **options)["table.md"]
        tokens = MarkdownIt("js-default", {"html": True}).parse(text)
        children = [child for token in tokens for child in token.children or ()]
        assert tokens[0].type == "paragraph_open"
        assert {child.type for child in children} == {"text", "strong_open", "strong_close"}
        assert [child.content for child in children].count(strip_control_characters(name)) == 2
        row = render_csv_rows(results, **options)[2]
        assert (
            row["verifier"] == (f"'{name}" if name == "=1+1" else name) and row["verifier"] in row
        )


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")),
    reason="requires pdflatex and pdftotext on PATH",
)
@pytest.mark.parametrize("metrics", [["auc"], ["auc", "tpr"]])
def test_latex_compiles_with_markup_in_names(results, markup_names, tmp_path, metrics):
    labels = [*SIGNALS, "none", "noise", "verifier", "auc", *UTILITIES]
    options = PIVOT | {"metrics": metrics, "names": dict(zip(labels, markup_names, strict=True))}
    files = arena.render_table(results, "latex", tmp_path, intervals=True, **options)
    assert list(files) == ["table.tex", "table-preview.tex", "references.bib"]
    assert r"\textbf{1.00} {\scriptsize" in files["table.tex"]
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "table-preview.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    text = subprocess.check_output(["pdftotext", tmp_path / "table-preview.pdf", "-"], text=True)
    assert all(name in text for name in markup_names[:6])


def test_bibliography_has_only_the_methods_shown(results):
    where = {"verifier": "mark", "attack": "strong+prune"}
    for format in ("bib", "latex"):
        text = arena.render_table(results, format, where=where, **PIVOT)["references.bib"]
        assert set(re.findall(r"On (\w+)", text)) == {"mark", "strong", "prune"}
        assert arena.render(results, format)["references.bib"].count("@misc") == 5


def test_tables_and_reports_coexist_in_one_directory(results, tmp_path):
    (tmp_path / "references.bib").write_text("mine")
    with pytest.warns(UserWarning, match="references.bib is not replaced"):
        arena.render_table(results, "latex", tmp_path, stem="first", **PIVOT)
        arena.render(results, "latex", tmp_path)
        arena.render_table(results, "latex", tmp_path, stem="second", **PIVOT)
    assert {"first", "second", "leaderboard"} <= {path.stem for path in tmp_path.glob("*.tex")}
    assert (tmp_path / "references.bib").read_text() == "mine"


def test_logged_metric_is_a_mean_over_seeds(logged_results):
    metrics = ["loss", "margin", "judges.metrics.steps", "thefts.metrics.accuracy", "auc"]
    first, second = render_csv_rows(logged_results, metrics=metrics, intervals=True)
    assert [float(first[name]) for name in metrics[:4]] == [10, 3, 2, 7]
    assert float(second["loss_high"]) == pytest.approx(110 + 4.302653 * 10 / 3**0.5)
    assert list_bold_cells(logged_results, metrics="loss") == set()
    assert list_bold_cells(logged_results, metrics="loss", lowest="loss") == {("a", "loss")}
    with pytest.raises(arena.InputError, match=r"judges\.metrics\.steps or thefts\.metrics\.steps"):
        arena.render_table(logged_results, metrics="steps")


def test_logged_metrics_are_in_the_report_and_the_csv_export(logged_results, results):
    page = arena.render(logged_results)["README.md"]
    assert "| none | b | loss | 110 [85.2, 135] | 3 |" in page
    assert "| twin | margin | \\-3 [-3, -3] | 3 |" in page
    assert "Plugin metrics" not in arena.render(results)["README.md"]
    text = arena.render(logged_results, "csv")["thefts.csv"]
    assert [float(row["metrics.loss"]) for row in csv.DictReader(io.StringIO(text))] == [
        row["metrics"]["loss"] for row in logged_results["thefts"]
    ]


def test_cli_matches_python(results, save_results):
    arguments = "--metric auc,tpr --rows verifier --columns attack --where verifier=mark[k=2] "
    arguments += "--where verifier=rival --name mark[k=2] Ours --digits 0 --intervals"
    result = CliRunner().invoke(main, ["report", str(save_results(results)), *arguments.split()])
    options = PIVOT | {"metrics": ["auc", "tpr"], "where": {"verifier": ["mark[k=2]", "rival"]}}
    expected = arena.render_table(
        results, names={"mark[k=2]": "Ours"}, digits=0, intervals=True, **options
    )
    assert result.stdout == expected["table.md"]


def test_cli_rejects_invalid_selections(results, save_results):
    path = str(save_results(results))
    for arguments, expected_message in [
        ("--metric AUC", "Did you mean 'auc'?"),
        ("--metric auc --rows verifer", "Did you mean 'verifier'?"),
        ("--where atack=weak", "Did you mean 'attack'?"),
        ("--where attack=waek", "Did you mean 'weak'?"),
        ("--where k=3", "Known: 10, 2"),
        ("--name rivl R", "Did you mean 'rival'?"),
        ("--table defender", "Did you mean 'defenders'?"),
        ("--where budget", "expects KEY=VALUE"),
        ("--metric rank --rows verifier", "defenders has task, victim, defense, judge"),
        ("--metric auc,rank", "No table has all of the metrics"),
        ("--metric decoy_fpr", "No selected row has a value"),
        ("--rows attack --columns attack", "selected twice"),
        ("--metric auc --lowest tpr", "Unknown metric of this table"),
        ("--metric auc --format html", "Known: bib, csv, latex, md"),
        ("--metric auc --stem ../a", "stem must be"),
        ("--metric auc --digits -1", "digits must be"),
        ("--metric auc --series attack", "give --x"),
        ("--metric auc --x k", "give --out"),
        ("--x k", "exactly one --metric"),
        ("--metric auc --x k --rows attack", "--rows applies to a table"),
    ]:
        result = CliRunner().invoke(main, ["report", path, *arguments.split()])
        assert result.exit_code == 2 and expected_message in result.stderr, arguments
