import json
import subprocess
import sys

import pytest
import tomli_w
from click.testing import CliRunner

from arena.cli.main import main


@pytest.fixture
def invoke_cli(small_spec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spec.toml").write_text(tomli_w.dumps(small_spec))
    return lambda *args: CliRunner().invoke(main, [str(arg) for arg in args])


def test_run_prints_leaderboards_and_report_renders_same_page(
    invoke_cli, baseline_results, tmp_path
):
    result = invoke_cli("run", "spec.toml", "--workers", 0, "--device", "cpu")
    assert result.exit_code == 0
    assert all(title in result.output for title in ("Defenders", "Attacks", "Monitors"))
    page = (tmp_path / "arena-results" / "README.md").read_text()
    assert invoke_cli("report", "arena-results").output == page


def test_run_options_override_spec_and_dry_run_trains_nothing(invoke_cli, tmp_path):
    overrides = ["--attack", "distill", "--verifier", "trigger", "--monitor", "", "--seed", 5]
    result = invoke_cli("run", "spec.toml", *overrides, "--dry-run", "--store", "store")
    # 5 victims and controls, their 5 watermarked models, 2 stolen models and 5 innocents.
    assert "17 models to train" in result.output and "needs a key" in result.output
    assert "knockoff" not in result.output and "prada" not in result.output
    assert len(list((tmp_path / "store" / "jobs").iterdir())) == 1
    assert not (tmp_path / "arena-results").exists()


def test_run_exits_with_1_if_job_fails(invoke_cli, faulty_plugin_path):
    result = invoke_cli(
        "run",
        "spec.toml",
        "--plugin",
        faulty_plugin_path,
        "--attack",
        "faulty[fault=raise]",
        "--workers",
        0,
    )
    assert result.exit_code == 1 and "KeyError: 'oops'" in result.output


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["run", "quik"], "Did you mean 'quick'"),
        (["run", "missing.toml"], "Cannot read the spec"),
        (["run", "--plugin", "missing.py"], "does not exist"),
        (["run", "spec.toml", "--out", "spec.toml"], "Cannot write to spec.toml"),
        (["list", "defences"], "Did you mean 'defense'"),
        (["report", "spec.toml"], "spec.toml"),
    ],
)
def test_cli_exits_with_2_without_traceback_on_invalid_input(invoke_cli, args, message):
    result = invoke_cli(*args)
    assert (result.exit_code, type(result.exception)) == (2, SystemExit)
    assert message in result.output


def test_list_describes_parameters(invoke_cli):
    rows = {row["name"]: row for row in json.loads(invoke_cli("list", "attacks", "--json").output)}
    parameters = rows["query-averaging"]["parameters"]
    assert {parameter["name"]: parameter["default"] for parameter in parameters}["repeats"] == 4
    assert "repeats=4" in invoke_cli("list", "attack").output


def test_cli_and_catalog_import_heavy_libraries_lazily():
    script = """
import sys, arena.cli.main
assert not {"torch", "numpy", "pydantic"} & set(sys.modules)
arena.components()
assert not {"torch_geometric", "torchvision", "sklearn", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
