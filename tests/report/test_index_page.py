import shlex
import tomllib

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

import arena
from arena.cli.main import main
from arena.report.findings import list_findings
from arena.report.index_page import format_finding_markdown

BOARD_NAME = "it's a `board`"


@pytest.fixture(scope="module")
def results(make_results):
    descriptions = {"title": "A <b>title</b>", "purpose": "1. A *purpose*."}
    return make_results(signal=lambda *_: 9, seeds=list(range(12)), **descriptions)


@pytest.fixture(scope="module")
def directory(results, tmp_path_factory):
    directory = tmp_path_factory.mktemp("clone") / "-boards"
    arena.render(results, "xz", directory / BOARD_NAME)
    arena.render(results, "json", directory / "studies" / "sweep")
    return directory


def test_markdown_index_recommends_for_boards_and_not_for_studies(directory, results):
    files = arena.render(directory)
    assert list(files) == ["README.md", f"{BOARD_NAME}/README.md", "studies/sweep/README.md"]
    boards, studies = files["README.md"].split("## Studies")
    (finding,) = list_findings(results)
    assert finding.verdict.startswith("Deploy") and format_finding_markdown(finding) in boards
    assert "mark" not in studies and "(studies/sweep/README.md)" in studies
    for text in (boards, studies):
        html = MarkdownIt().render(text)
        assert ">A &lt;b&gt;title&lt;/b&gt;</a></h3>\n<p>1. A *purpose*.</p>" in html


def test_markdown_index_escapes_markup_in_findings(markup_results, tmp_path):
    arena.render(markup_results, "json", tmp_path / "board")
    tokens = MarkdownIt("js-default", {"html": True}).parse(arena.render(tmp_path)["README.md"])
    children = [child for token in tokens for child in token.children or ()]
    assert [child.attrs["href"] for child in children if child.type == "link_open"] == [
        "board/README.md"
    ]
    markup_types = {child.type.partition("_")[0] for child in children}
    assert markup_types == {"text", "strong", "link", "code"}


def test_reproduce_commands_write_the_spec_that_they_run(directory, results, monkeypatch):
    monkeypatch.chdir(directory.parent)
    tokens = MarkdownIt().parse(arena.render(directory)["README.md"])
    _, *scripts = (token.content for token in tokens if token.type == "fence")
    assert len(scripts) == 2
    for script in scripts:
        report_command, run_command = map(shlex.split, script.splitlines())
        assert CliRunner().invoke(main, report_command[1:]).exit_code == 0
        assert run_command[:2] == ["arena", "run"]
        spec = tomllib.loads((directory.parent / run_command[2]).read_text())
        assert (spec["title"], spec["seeds"]) == (results.spec["title"], results.spec["seeds"])


@pytest.mark.parametrize(
    ("paths", "expected_pages"),
    [
        (["studies/a"], ["README.md", "studies/a/README.md"]),
        (["studies", "studies/partial"], ["README.md", "studies/README.md"]),
        ([".", "studies/a"], ["README.md"]),
    ],
    ids=["only studies", "a board named studies", "a single tournament"],
)
def test_subdirectories_of_a_tournament_are_not_studies(results, tmp_path, paths, expected_pages):
    for path in paths:
        arena.render(results, "json", tmp_path / path)
    assert list(arena.render(tmp_path)) == expected_pages


@pytest.mark.parametrize("title", ["a](b)", "[a][b]", "task[size=1]: x", "a\\]", "[a"])
def test_brackets_in_title_stay_in_link_text(make_results, tmp_path, title):
    arena.render(make_results(title=title, seeds=[0]), "json", tmp_path / "board")
    html = MarkdownIt().render(arena.render(tmp_path)["README.md"])
    assert f'<h3><a href="board/README.md">{title}</a></h3>' in html
