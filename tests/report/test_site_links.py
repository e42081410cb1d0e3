"""Every link of a site of several tournaments resolves, in a browser."""

from itertools import groupby, permutations
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import arena

STRICT_FORMAT_1_PATH = Path(__file__).parents[1] / "results" / "format-1-strict.json"
READ_PAGE_SCRIPT = """() => ({
  links: [...document.querySelectorAll("a[href], img")].map((node) => node.href ?? node.src),
  ids: [...document.querySelectorAll("[id]")].map((node) => node.id),
  overflow: document.documentElement.scrollWidth - innerWidth,
  opponents: [...document.querySelectorAll(".match-link")].map((link) => ({
    url: link.href,
    utility: link.textContent,
    names: [link.closest("tr").cells[0].textContent, link.ariaLabel.split("the match with ")[1]],
  })),
})"""
READ_MATCHES_SCRIPT = """async (urls) => {
  const matches = [], links = [...document.querySelectorAll(".heat td a")];
  for (const url of urls) {
    if (url !== location.href) {
      location.assign(url);
      await new Promise((resolve) => addEventListener("hashchange", resolve, { once: true }));
    }
    const title = document.querySelector("dialog[open] h3").textContent;
    matches.push([title, links.find((link) => link.href === location.href).text]);
  }
  return matches;
}"""


@pytest.fixture(scope="module")
def site_directory(make_results, markup_names, tmp_path_factory):
    """A site with a compressed board, a board of format 1 and a study, with markup in names."""
    defense, monitor = markup_names[0], markup_names[6]
    results = make_results(
        title=markup_names[8],
        defenses=["none", defense],
        attacks=["copy", "copy[n=1]+Hide", "a&b=c#d"],
        monitors=[monitor],
        budgets=[10, 100],
        seeds=[0, 1],
    )
    methods = [("task", "toy"), ("backbone", "net"), ("defense", "none"), ("defense", defense)]
    methods += [("attack", "copy"), ("attack", "a&b=c#d"), ("evasion", "Hide"), ("evasion", "hide")]
    texts = dict.fromkeys(("summary", "citation", "departures"), markup_names[8])
    results["methods"].extend({"kind": kind, "name": name, **texts} for kind, name in methods)
    source_directory, output_directory = map(tmp_path_factory.mktemp, ("boards", "site"))
    arena.render(results, "xz", source_directory / "odd #1?")
    arena.render(STRICT_FORMAT_1_PATH, "json", source_directory / "methods")
    arena.render(make_results(seeds=[0]), "json", source_directory / "studies" / "100% study")
    with pytest.MonkeyPatch.context() as patch:
        # Figures take most of the time, and test_site.py checks their links.
        patch.setattr("arena.report.site.pages._plot_section", lambda section: [])
        arena.render(source_directory, "html", output_directory)
    return output_directory


@pytest.fixture(scope="module")
def pages(site_directory, module_page):
    """The result of `READ_PAGE_SCRIPT` on each page that the index leads to, by path."""
    pending_paths, pages = [site_directory / "index.html"], {}
    while pending_paths:
        if (path := pending_paths.pop()) not in pages:
            module_page.goto(path.as_uri())
            pages[path] = module_page.evaluate(READ_PAGE_SCRIPT)
            targets = (Path(unquote(urlsplit(url).path)) for url in pages[path]["links"])
            pending_paths += (target for target in targets if target.suffix == ".html")
    return pages


def test_every_page_is_reachable_and_every_link_and_anchor_resolves(site_directory, pages):
    assert pages.keys() == set(site_directory.rglob("*.html"))
    anchors = set()
    for path, content in pages.items():
        for url in map(urlsplit, content["links"]):
            target = Path(unquote(url.path))
            assert url.scheme == "file" and target.is_file(), f"{path} links to {url.geturl()}"
            if url.fragment and "=" not in url.fragment:  # The next test opens the matches.
                anchors.add((target, unquote(url.fragment)))
        assert len(content["ids"]) == len(set(content["ids"])), path
        assert content["overflow"] == 0, path
    assert anchors and [item for item in anchors if item[1] not in pages[item[0]]["ids"]] == []


def test_every_opponent_link_opens_its_match(pages, module_page):
    links = {link["url"]: link for content in pages.values() for link in content["opponents"]}
    boards = [list(urls) for _, urls in groupby(sorted(links), lambda url: urlsplit(url).path)]
    assert len(boards) == 3
    for urls in boards:
        module_page.goto(urls[0])
        matches = module_page.evaluate(READ_MATCHES_SCRIPT, urls)
        for link, (title, utility) in zip(map(links.get, urls), matches, strict=True):
            assert title in map(" against ".join, permutations(link["names"]))
            assert utility == link["utility"]
