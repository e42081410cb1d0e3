"""Tests of `arena new`, from an empty directory to a ranked leaderboard entry."""

import shlex
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

import arena
from arena.cli.main import main
from arena.scaffold.generator import TEMPLATE_KINDS

FAST_RUN_OPTIONS = "--task sample-images --seed 0 --budget 200 --workers 0"


@pytest.fixture(autouse=True)
def _empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke_cli(line, expected_exit_code=0):
    result = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
    assert result.exit_code == expected_exit_code, result.output
    return result.output


@pytest.mark.parametrize("kind", TEMPLATE_KINDS)
def test_new_writes_short_plugin_and_prints_working_commands(kind):
    _, check_command, run_command = invoke_cli(f"arena new {kind} my-own").splitlines()
    assert len(Path("my-own.py").read_text().splitlines()) <= 25
    assert invoke_cli(check_command).startswith(f"ok   {kind} my-own: passed on ")
    assert (
        "my-own"
        in invoke_cli(f"{run_command} {FAST_RUN_OPTIONS} --dry-run").partition("Skipped")[0]
    )


def test_run_ranks_generated_defense():
    invoke_cli("arena new defense mine")
    selection = "--attack knockoff --verifier '' --monitor ''"
    invoke_cli(
        f"arena run --plugin mine.py --defense none --defense mine {FAST_RUN_OPTIONS} {selection}"
    )
    ranks = {
        row["defense"]: row["rank"] for row in arena.Results.load("arena-results")["defenders"]
    }
    assert ranks.keys() == {"none", "mine"} and None not in ranks.values()


def test_new_package_has_entry_point_and_passing_test(monkeypatch):
    package_directory = arena.new("monitor", "my-own", package=True)
    project = tomllib.loads((package_directory / "pyproject.toml").read_text())["project"]
    [module] = project["entry-points"]["arena"].values()
    monkeypatch.syspath_prepend(package_directory / "src")
    assert [cls.name for cls in __import__(module).arena_monitors()] == ["my-own"]
    namespace = {}
    exec((package_directory / "tests" / f"test_{module}.py").read_text(), namespace)
    namespace["test_plugin_conforms"]()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("new defence x", "Did you mean 'defense'?"),
        ("new defense ../x", "Invalid name '../x'"),
        ("new defense none", "already registered by extraction-arena"),
        ("new defense random", "module named 'random' already exists"),
        ("new attack existing", "existing.py already exists"),
        ("check gone.py", "does not exist"),
        ("check knockof", "Did you mean 'knockoff'?"),
        ("check knockoff[poll=1]", "Did you mean 'pool'?"),
        ("check knockoff --task digit", "Did you mean 'digits'?"),
    ],
)
def test_cli_reports_invalid_input_and_writes_nothing(line, message):
    Path("existing.py").write_text("user content")
    assert message in invoke_cli(f"arena {line}", expected_exit_code=2)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [
        ("existing.py", "user content")
    ]


def test_check_exits_with_1_and_prints_hint_on_violation():
    path = arena.new("verifier", "mine")
    path.write_text(path.read_text().replace("-float", "float"))
    assert "Fix: Higher means more suspicious" in invoke_cli(
        "arena check mine.py", expected_exit_code=1
    )


def test_check_of_plugin_file_does_not_download_task_data():
    Path("mine.py").write_text("""
from arena import Task

class Remote(Task):
    name = "remote"
    def files(self, data_dir): raise SystemExit("download")
    def load(self, data_dir, seed): ...
""")
    assert "check it by name" in invoke_cli("arena check mine.py")
    assert "download" in invoke_cli("arena check remote --plugin mine.py", expected_exit_code=1)
