import csv
import io
import json
import re
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

import arena
from arena.cli.main import main
from arena.report.formats.terminal import MAX_LINE_WIDTH, render_terminal
from arena.report.formatting import strip_control_characters
from arena.report.sections import build_sections
from arena.tables.rows import average_column, group_rows


def invoke_report(*arguments):
    return CliRunner().invoke(main, ["report", *map(str, arguments)])


def test_markdown_escapes_markup_in_names(markup_results, markup_names):
    tokens = MarkdownIt("js-default", {"html": True}).parse(
        arena.render(markup_results)["README.md"]
    )
    inline_groups = [token.children for token in tokens if token.type == "inline"]
    token_types = {child.type for children in inline_groups for child in children}
    assert token_types == {"text", "strong_open", "strong_close", "code_inline"}
    html_blocks = [token.content for token in tokens if token.type == "html_block"]
    assert all(
        re.fullmatch(r"(<details><summary>[\w ,']+</summary>|</details>)\n", block)
        for block in html_blocks
    )
    cells = {children[0].content for children in inline_groups if len(children) == 1}
    assert set(map(strip_control_characters, markup_names)) <= cells


def test_csv_escapes_formulas_in_names(markup_results, markup_names):
    text = arena.render(markup_results, "csv")["thefts.csv"]
    rows = list(csv.DictReader(io.StringIO(text, newline="")))
    assert {row["attack"] for row in rows} == {"'=1+1", *markup_names} - {"=1+1"}
    assert [float(row["utility"]) for row in rows] == [
        row["utility"] for row in markup_results["thefts"]
    ]


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")),
    reason="requires pdflatex and pdftotext on PATH",
)
def test_latex_compiles_and_escapes_markup_in_names(markup_results, markup_names, tmp_path):
    arena.render(markup_results, "latex", tmp_path)
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "leaderboard.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    log = (tmp_path / "leaderboard.log").read_text(errors="replace")
    assert "Overfull" not in log and "too large" not in log
    text = subprocess.check_output(["pdftotext", tmp_path / "leaderboard.pdf", "-"], text=True)
    assert all(name in text for name in [*markup_names[:6], "(U+732B)"])


def test_terminal_summary_fits_line_width_and_strips_control_characters(
    make_results, markup_results
):
    long_name_results = make_results(
        defenses=["d" * 70], attacks=["distill+" * 12], monitors=["m" * 40]
    )
    for text in map(render_terminal, (long_name_results, markup_results)):
        assert max(map(len, text.splitlines())) <= MAX_LINE_WIDTH
        assert "\x1b" not in text


def test_csv_writes_control_scores_as_json(make_results):
    results = make_results()
    rows = csv.DictReader(io.StringIO(arena.render(results, "csv")["scores.csv"], newline=""))
    assert [json.loads(row["control_scores"] or "null") for row in rows] == [
        row["control_scores"] for row in results["scores"]
    ]


def test_scale_description_excludes_skipped_components(make_results):
    results = make_results(attacks=["a", "b"], skip=[("none", "b")])
    assert "1 defense, 1 attack, 1 verifier;" in arena.render(results)["README.md"]


def test_theft_tables_group_by_thief_and_budget(make_results):
    results = make_results(thieves=["big", "small"], budgets=[10, 100])
    budget_10_section, budget_100_section, cross_budget_section = build_sections(results)
    expected_means = {
        key: pytest.approx(average_column(rows, "fidelity"))
        for key, rows in group_rows(results["thefts"], "thief", "budget").items()
    }
    for section, budget in ((budget_10_section, 10), (budget_100_section, 100)):
        assert "worst case over the thieves' backbones: big, small." in section.notes[-1]
        actual_means = {row[2]: row[4].value for row in section.report_tables[-1].rows}
        assert actual_means == {thief: expected_means[thief, budget] for thief in ("big", "small")}
    actual_means = {
        row[2]: [cell.value for cell in row[3:]]
        for row in cross_budget_section.report_tables[0].rows
    }
    assert actual_means == {
        thief: [expected_means[thief, 10], expected_means[thief, 100]] for thief in ("big", "small")
    }


def test_section_notes_list_attacks_restricted_by_only():
    spec = {"defenses": ["none", "top1"], "attacks": ["copycat"], "verifiers": [], "monitors": []}
    spec |= {"tasks": ["digits"], "seeds": [0], "training": {"epochs": 1, "min_steps": 0}}
    for only in ({}, {"copycat": ["none"]}):
        text = render_terminal(arena.run(spec, only=only, workers=0))
        assert ("runs copycat against some defenses only" in text) == bool(only)


def test_renderers_do_not_import_torch(make_results, save_results, tmp_path):
    script = (
        "import sys, arena\n"
        "from arena.cli.main import main\n"
        "from arena.report.render import RENDERERS\n"
        "for format in RENDERERS:\n"
        "    main(['report', *sys.argv[1:], '--format', format], standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    paths = save_results(make_results()), save_results(make_results(attacks=["b"]))
    subprocess.run([sys.executable, "-c", script, *paths, "--out", tmp_path], check=True)
    assert {"index.html", "leaderboard.tex", "thefts.csv"} <= {
        path.name for path in tmp_path.iterdir()
    }


def test_report_renders_tournament_directory_in_place_with_index(make_results, tmp_path):
    for name in ("one", "t[w]o 2"):
        arena.render(make_results(tasks=[name]), "json", tmp_path / name)
    assert invoke_report(tmp_path, "--out", tmp_path).exit_code == 0
    assert invoke_report(tmp_path, "--out", tmp_path).exit_code == 0
    assert (tmp_path / "one/README.md").read_text("utf-8") == invoke_report(tmp_path / "one").stdout
    page = MarkdownIt().render((tmp_path / "README.md").read_text("utf-8"))
    assert '<a href="t%5Bw%5Do%202/README.md">t[w]o 2</a>' in page


def test_report_refuses_to_overwrite_user_readme(make_results, save_results, tmp_path):
    (tmp_path / "README.md").write_text("# My thesis")
    result = invoke_report(save_results(make_results()), "--out", tmp_path)
    assert result.exit_code == 2 and "will not be replaced" in result.stderr
    assert (tmp_path / "README.md").read_text() == "# My thesis"


def test_render_removes_only_unmodified_stale_files_of_same_format(make_results, tmp_path):
    arena.render(make_results(), "csv", out=tmp_path)
    previous_paths = arena.render(make_results(budgets=[10, 20]), "latex", out=tmp_path).keys()
    edited_path, *stale_paths = sorted(
        previous_paths - arena.render(make_results(), "latex").keys()
    )
    (tmp_path / edited_path).write_text("user edit")
    arena.render(make_results(), "latex", out=tmp_path)
    assert stale_paths and not any((tmp_path / path).exists() for path in stale_paths)
    assert (tmp_path / edited_path).read_text() == "user edit" and (
        tmp_path / "thefts.csv"
    ).exists()


def test_report_exits_with_2_on_invalid_arguments(make_results, save_results, tmp_path):
    results_path = save_results(make_results())
    for arguments, expected_message in [
        ([results_path, "--format", "latx"], "Did you mean 'latex'?"),
        ([results_path, "--format", "html"], "give --out DIR"),
        ([tmp_path], "Cannot read"),
        ([results_path, save_results(make_results(alpha=0.2))], "alpha is 0.2, not 0.05"),
    ]:
        result = invoke_report(*arguments)
        assert result.exit_code == 2 and expected_message in result.stderr


@pytest.mark.parametrize("format", ["md", "csv", "latex", "html"])
def test_render_reports_failure_when_no_theft_completed(make_results, format):
    results = make_results(attacks=[])
    failed_pairing = {"task": "toy", "victim": "net", "defense": "none", "reason": "Out of memory"}
    results["failed"].append(failed_pairing)
    assert any("Out of memory" in str(text) for text in arena.render(results, format).values())
