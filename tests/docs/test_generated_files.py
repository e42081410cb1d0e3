import re
from pathlib import Path

import pytest

import arena
from arena.catalog import render_methods_page

REPOSITORY_ROOT = Path(__file__).parents[2]


def test_methods_page_is_up_to_date():
    page = (REPOSITORY_ROOT / "docs" / "methods.md").read_text(encoding="utf-8")
    expected = render_methods_page(arena.components())
    assert page == expected, "run: arena list --markdown > docs/methods.md"


def test_components_document_departures_and_parameters():
    for row in arena.components():
        if row["kind"] in ("defense", "attack", "evasion", "verifier", "monitor"):
            assert row["summary"] and row["departures"], row["name"]
        assert all(parameter["description"] for parameter in row["parameters"]), row["name"]


def list_anchors(page):
    """Return the anchors that GitHub gives the headings of a Markdown page."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page",
    [*sorted(REPOSITORY_ROOT.glob("*.md")), *sorted(REPOSITORY_ROOT.glob("docs/**/*.md"))],
    ids=lambda path: path.relative_to(REPOSITORY_ROOT).as_posix(),
)
def test_relative_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_readme_plugin_conforms(tmp_path):
    readme = (REPOSITORY_ROOT / "README.md").read_text(encoding="utf-8")
    (tmp_path / "flip.py").write_text(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1])
    arena.assert_conforms(tmp_path / "flip.py")
