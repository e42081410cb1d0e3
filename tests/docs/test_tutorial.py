"""The tutorial and the page on guards run verbatim."""

import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest


def test_tutorial_ends_in_a_document_with_its_table_figure_and_citations(run_examples, capsys):
    outputs = list(run_examples("tutorial.md"))
    assert "prob-gap.py" in outputs[0] and "median" in outputs[-1]
    assert capsys.readouterr().out.startswith("copycat escaped with p")
    if not all(map(shutil.which, ("pdflatex", "bibtex", "pdftotext"))):
        pytest.skip("LaTeX is not installed")
    compile_command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "main"]
    for command in (
        compile_command,
        ["bibtex", "main"],
        compile_command,
        ["pdftotext", "main.pdf"],
    ):
        subprocess.run(command, cwd="paper", check=True, capture_output=True)
    text = Path("paper/main.txt").read_text()
    assert all(part in text for part in ("Table 1 compares", "Ours", "Orekondy", "copycat"))
    assert "figure.pdf" in Path("paper/main.log").read_text(errors="replace")


@pytest.mark.filterwarnings("ignore:The results did not measure")
def test_guard_examples_accuse_the_imitation(run_examples, capsys, monkeypatch):
    monkeypatch.setattr("secrets.randbits", random.Random(0).getrandbits)
    *_, report = run_examples("guards.md")
    assert re.search(r"outputs.npy: .*\n  Likely a copy", report)
    assert "Likely a copy" in capsys.readouterr().out
