"""The bibliography: its entries, and its compilation by BibTeX and pdfLaTeX."""

import dataclasses
import re
import shutil
import subprocess
import unicodedata
from pathlib import Path

import pytest

import arena
from arena import Citation, Results
from arena.registry.registry import Registry
from arena.report.formats.bibtex import render_bibliography

FORMAT_1_FILE = Path(__file__).parents[1] / "results" / "format-1.json"
requires_latex = pytest.mark.skipif(
    not all(map(shutil.which, ("pdflatex", "bibtex", "pdftotext"))),
    reason="requires pdflatex, bibtex and pdftotext on PATH",
)


def make_method_row(name, *citations, text=""):
    references = [dataclasses.asdict(citation) for citation in citations]
    return {"kind": "attack", "name": name, "citation": text, "references": references}


def render_methods(rows):
    return render_bibliography(Results({}, {}, {}, {"methods": rows}))


def list_builtin_classes():
    return [cls for classes in Registry().classes.values() for cls in classes.values()]


def list_keys(bibliography):
    return re.findall(r"(?m)^@\w+\{(.*),$", bibliography)


def compile_bibliography(bibliography, directory, preamble):
    """Return the text of a PDF of all entries, without whitespace. A BibTeX warning fails."""
    (directory / "references.bib").write_text(bibliography, encoding="ascii")
    body = r"\nocite{*}\bibliographystyle{plain}\bibliography{references}"
    (directory / "paper.tex").write_text(
        rf"\documentclass{{article}}{preamble}\hyphenpenalty=10000\pagestyle{{empty}}"
        rf"\begin{{document}}{body}\end{{document}}"
    )
    latex = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    for command in (latex, ["bibtex", "paper"], latex, ["pdftotext", "-raw", "paper.pdf", "-"]):
        process = subprocess.run(command, cwd=directory, capture_output=True, errors="replace")
        assert process.returncode == 0 and "Warning--" not in process.stdout, process.stdout
    return "".join(unicodedata.normalize("NFKC", process.stdout).split())


def test_each_builtin_paper_has_one_definition():
    classes = list_builtin_classes()
    citations = {id(item): item for cls in classes for item in cls.list_citations()}.values()
    assert len({item.key for item in citations}) == len(citations)
    assert len({item.title.lower() for item in citations}) == len(citations)
    texts = {cls.citation for cls in classes if isinstance(cls.citation, str)}
    assert texts == {"", "Extraction Arena"}


@requires_latex
def test_builtin_bibliography_compiles_without_packages(tmp_path):
    classes = list_builtin_classes()
    rows = [
        make_method_row(cls.name, *cls.list_citations(), text=cls.format_citation())
        for cls in classes
    ]
    bibliography = render_methods(rows)
    assert "(U+" not in bibliography
    text = compile_bibliography(bibliography, tmp_path, preamble="")
    assert text.count("CREDIT:CertifiedOwnershipVerificationofDeepNeuralNetworks") == 1
    assert "Queries,Representation&Detection" in text
    assert f"[{len(list_keys(bibliography))}]" in text


@requires_latex
def test_special_characters_stay_text(tmp_path):
    title = r"100% {A & B_c} }} #1 $x^2$ \input{x} @misc ~ <DNN>"
    authors = [
        "Łukasz Żak",
        "Ana Țurcanu",
        "Jo\u0308rg Groß",
        "Food and Drug",
        "a, b, c, d",
        "李明",
    ]
    citation = Citation(
        key="k", authors=authors, title=title, year=2020, venue="S&P", url="https://x/{a}\\ b%20"
    )
    rows = [make_method_row("a@b\n", citation), make_method_row("{é}", text="Note} 5% \\bye")]
    preamble = r"\usepackage[T1]{fontenc}\usepackage{lmodern}"
    text = compile_bibliography(render_methods(rows), tmp_path, preamble)
    for expected in (
        title,
        "Łukasz Żak",
        "Jörg Groß",
        "Food and Drug",
        "(U+674E)",
        r"Note} 5% \bye",
    ):
        assert expected.replace(" ", "") in text


def test_equal_entries_are_merged_and_conflicting_keys_get_suffixes():
    first = Citation(key="doe", authors=["J. Doe"], title="A", year=2020, venue="X")
    second = dataclasses.replace(first, title="B")
    rows = [make_method_row("a", first), make_method_row("b", first, second), make_method_row("c")]
    bibliography = render_methods(rows)
    assert list_keys(bibliography) == ["doe", "doe-2"]
    assert "% attack a, attack b\n@inproceedings{doe," in bibliography


def test_released_results_yield_notes():
    bibliography = render_bibliography(Results.load(FORMAT_1_FILE))
    assert set(re.findall(r"(?m)^@\w+", bibliography)) == {"@misc"}
    assert r"note = {Tram{\`{e}}r et al., Stealing Machine Learning Models" in bibliography


def test_references_survive_saving_and_loading(tmp_path):
    entrants = {"defenses": ["top1"], "attacks": ["knockoff"], "verifiers": [], "monitors": []}
    spec = {"tasks": ["sample-table"], "training": {"epochs": 1, "min_steps": 0}}
    results = arena.run(spec, **entrants, seeds=[0], budgets=[50], store=tmp_path, workers=0)
    (tmp_path / "results.json").write_text(results.to_json())
    keys = list_keys(render_bibliography(Results.load(tmp_path)))
    assert keys == ["orekondy2019knockoff", "tramer2016stealing"]
