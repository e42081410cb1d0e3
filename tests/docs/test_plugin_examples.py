"""The examples in the plugin tutorial and the API reference run verbatim."""

import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import arena
from arena.cli.main import main
from arena.conformance.violations import RULE_HINTS

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["plugins.md", "api.md"])
def test_examples_run_and_print_documented_output(page, example_environment):
    """A block that starts with `# FILE` is saved; `$ arena` lines and other Python are run."""
    namespace, executed_count = {"__name__": "__main__"}, 0
    text = (DOCS_DIRECTORY / page).read_text()
    for language, code in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        if filename_match := re.match(r"# (\S+\.(?:py|toml))\n", code):
            assert len(code.splitlines()) - 1 <= 25, filename_match[1]
            Path(filename_match[1]).write_text(code)
        elif language == "python":
            exec(code, namespace)
            executed_count += 1
        for line, expected_output in re.findall(r"(?m)^\$ arena (.*)\n((?:[^$].*\n)*)", code):
            result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
            assert result.exit_code == ("FAIL" in expected_output), result.output
            assert expected_output in result.output
            executed_count += 1
    assert executed_count >= 3


def test_docs_cover_every_public_name_and_rule():
    reference, tutorial = ((DOCS_DIRECTORY / page).read_text() for page in ("api.md", "plugins.md"))
    assert [name for name in arena.__all__ if not re.search(rf"`{name}\b", reference)] == []
    assert [rule for rule in RULE_HINTS if f"| `{rule}` |" not in tutorial] == []
