"""A tournament's page, used in a browser."""

import csv
import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import pytest

import arena
from arena.report.formatting import strip_control_characters
from arena.report.method_links import format_match_fragment, format_method_path
from arena.report.site import pages, table_files

expect = pytest.importorskip("playwright.sync_api").expect

METHOD_NAMES = {
    "task": ["toy"],
    "backbone": ["net", "big", "small"],
    "defense": ["none", "mark"],
    "attack": ["copy", "probe"],
    "evasion": ["whiten"],
}
WHITENED = "copy+whiten[x=1]"


def render_site(results, directory):
    """Render `results` without figures, and with each collapsed table's rows in a script."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pages, "_plot_section", lambda section: [])
        patch.setattr(table_files, "MAX_INLINE_ROWS", 0)
        arena.render(results, "html", directory)
    return directory / "index.html"


@pytest.fixture(scope="module")
def results(make_results):
    results = make_results(
        defenses=["none", "mark[k=2]"],
        attacks=["copy", WHITENED, "probe"],
        thieves=["big", "small"],
        monitors=["alarm"],
        seeds=[0, 1],
        skip=[("none", "probe")],
        utility=lambda theft: {"copy": 0.9, WHITENED: 0.7, "probe": 0.5}[theft["attack"]],
    )
    template = results["methods"][0]
    for kind, names in METHOD_NAMES.items():
        results["methods"].extend(template | {"kind": kind, "name": name} for name in names)
    return results


@pytest.fixture(scope="module")
def index_path(results, tmp_path_factory):
    return render_site(results, tmp_path_factory.mktemp("site"))


@pytest.fixture
def board(page, index_path):
    page.goto(index_path.as_uri())
    return page


def get_table(page, slug):
    return page.locator(f'[id="1-{slug}"]')


def list_row_names(page, slug):
    return get_table(page, slug).locator("tbody th:visible").all_text_contents()


def get_match_link(page, name):
    return page.locator(f'.heat td a[aria-label^="{name}:"]')


def get_focused_name(page):
    return page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent")


def open_all_tables(page):
    page.evaluate("for (const details of document.querySelectorAll('details')) details.open = true")
    expect(page.locator("[data-rows-url]")).to_have_count(0)


def test_every_mention_links_to_page_of_its_kind(board, results):
    open_all_tables(board)
    get_match_link(board, f"{WHITENED} against mark[k=2] / mark").click()
    expect(board.locator("dialog td a").first).to_be_visible()
    unlinked_mentions = board.evaluate("""() => {
      const roots = document.querySelectorAll("section, dialog");
      const copies = [...roots].map((root) => root.cloneNode(true));
      copies.forEach((copy) => copy.querySelectorAll("a, svg").forEach((link) => link.remove()));
      const text = copies.map((copy) => copy.textContent).join(" ");
      const methodText = text.replace(/vertical mark|first alarm/g, "");
      return methodText.match(/\\b(toy|net|big|small|mark|probe|whiten|alarm)\\b/g);
    }""")
    assert unlinked_mentions is None
    get_paths = "links => links.map((link) => link.getAttribute('href'))"
    assert board.locator("#match-title a").evaluate_all(get_paths) == [
        f"methods/{stem}.html"
        for stem in ("attack-copy", "evasion-whiten", "defense-mark", "verifier-mark")
    ]
    assert set(board.locator('section a[href^="methods/"]').evaluate_all(get_paths)) == {
        format_method_path(row["kind"], row["name"]) for row in results["methods"]
    }
    match_url = board.url
    board.locator("#match-title").get_by_role("link", name="whiten").click()
    expect(board.locator("h1")).to_contain_text("whiten")
    board.go_back()
    expect(board.get_by_role("dialog")).to_be_visible()
    assert board.url == match_url


def test_headers_link_to_glossary_without_sorting(board):
    unexplained = board.locator("#s1 thead th:not([data-methods]):not(:has(.help))")
    assert unexplained.count() == 0
    has_target = "links => links.every((link) => document.querySelector(link.hash))"
    assert board.locator(".help").evaluate_all(has_target)
    get_table(board, "attacks").get_by_role("link", name="Glossary: fidelity").click()
    expect(board.locator(":target dt")).to_have_text("fidelity")
    expect(board.locator(":target")).to_be_in_viewport()
    assert board.locator("[aria-sort], dialog[open]").count() == 0


def test_filters_and_search_select_rows_and_heat_map_columns(board):
    open_all_tables(board)
    heat_map_columns = get_table(board, "every-match").locator("thead th.n:visible")
    board.get_by_label("Filter by defense").select_option(label="mark")
    assert set(list_row_names(board, "defenders")) == {
        f"mark[k=2]{judge}" for judge in ("", " / mark", " / alarm")
    }
    assert len(list_row_names(board, "attacks")) == 3
    board.get_by_label("Filter by judge").select_option(label="mark")
    board.get_by_label("Filter by attack").select_option(label="+whiten")
    assert list_row_names(board, "defenders") == ["mark[k=2] / mark"]
    assert list_row_names(board, "attacks") == [WHITENED]
    assert list_row_names(board, "monitors-by-attack") == []
    assert len(list_row_names(board, "verifiers-by-attack")) == 2
    expect(heat_map_columns).to_have_text([WHITENED])
    expect(get_table(board, "every-match-status")).to_have_text("1 of 6 rows, 1 of 3 columns")

    board.get_by_role("button", name="Reset").click()
    assert len(list_row_names(board, "defenders")) == 6 and "?" not in board.url
    board.get_by_role("searchbox").fill(" PROBE alarm")
    assert set(list_row_names(board, "every-match")) == {"none / alarm", "mark[k=2] / alarm"}
    expect(heat_map_columns).to_have_text(["probe"])
    board.get_by_role("searchbox").fill("(0.")
    assert list_row_names(board, "defenders") == []


def test_header_cycles_through_three_orders(board):
    original_names = list_row_names(board, "attacks")
    ascending_names = ["probe", WHITENED, "copy"]
    for expected_names in (ascending_names, ascending_names[::-1], original_names):
        get_table(board, "attacks").get_by_role("button", name="fidelity").click()
        assert list_row_names(board, "attacks") == expected_names
    assert "sort" not in board.url


def test_copied_url_restores_sort_filter_and_match(board):
    board.get_by_text("Thefts", exact=True).click()
    expect(get_table(board, "thefts").locator("tbody tr")).to_have_count(10)
    get_table(board, "thefts").get_by_role("button", name="fidelity").click()
    board.get_by_role("button", name=f"Sort by {WHITENED}").dblclick()
    board.get_by_label("Filter by defense").select_option(label="mark")
    board.get_by_role("searchbox").fill("copy")
    get_match_link(board, "copy against mark[k=2] / alarm").click()
    url, names = (
        board.url,
        {slug: list_row_names(board, slug) for slug in ("thefts", "every-match")},
    )
    assert parse_qs(urlsplit(url).query) == {
        "sort": ["1-thefts:asc:fidelity", f"1-every-match:desc:{WHITENED}"],
        "method": ["defense-mark"],
        "q": ["copy"],
    }

    board.goto("about:blank")
    board.goto(url)
    expect(board.locator("#match-title")).to_have_text("copy against mark[k=2] / alarm")
    expect(get_table(board, "thefts-status")).to_have_text("4 of 10 rows")
    assert {slug: list_row_names(board, slug) for slug in names} == names
    board.get_by_role("button", name="Close").click()
    expect(board).to_have_url(url.partition("#")[0])


def test_back_and_escape_close_match_and_keep_filter(board):
    board.get_by_role("searchbox").fill("none")
    url, dialog = board.url, board.get_by_role("dialog")
    link = get_match_link(board, "copy against none / mark")
    link.click()
    expect(dialog).to_be_visible()
    board.go_back()
    expect(dialog).to_be_hidden()
    board.go_forward()
    expect(dialog).to_be_visible()
    board.keyboard.press("Escape")
    expect(board).to_have_url(url)
    expect(link).to_be_focused()
    assert len(list_row_names(board, "defenders")) == 3
    board.go_back()
    assert board.url == "about:blank"


def test_unknown_state_and_missing_data_are_reported(page, index_path, tmp_path):
    url = shutil.copy(index_path, tmp_path / "index.html").as_uri()
    page.goto(f"{url}?sort=x&sort=1-attacks:asc:x&method=x#attack=x")
    expect(page.get_by_role("dialog")).to_contain_text("a match that this board does not have")
    page.keyboard.press("Escape")
    assert len(list_row_names(page, "defenders")) == 6
    get_match_link(page, "copy against none").click()
    expect(page.get_by_role("dialog")).to_contain_text("Cannot load data/")


def test_heat_map_is_one_tab_stop_with_arrow_keys(board):
    heat_map = get_table(board, "every-match")
    heat_map.locator("thead .name button").click()
    board.get_by_label("Filter by defense").select_option(label="none")
    attacks = heat_map.locator("thead th.n").all_text_contents()
    expect(heat_map.get_by_label("probe against none: not evaluated")).to_have_text("–")
    heat_map.locator("tbody tr:visible td a").first.focus()
    first_value = heat_map.locator("tbody tr:visible td").first.inner_text()
    assert get_focused_name(board) == f"{attacks[0]} against none: uncaught utility {first_value}"
    for key, expected_name in [
        ("ArrowRight", f"{attacks[1]} against none:"),
        ("ArrowDown", f"{attacks[1]} against none / alarm:"),
        ("PageUp", attacks[1].partition("+")[0]),
        ("End", f"Sort by {attacks[2]}"),
        ("Control+End", f"{attacks[2]} against none / mark:"),
        ("ArrowDown", f"{attacks[2]} against none / mark:"),
        ("Home", "none"),
        ("ArrowRight", "mark"),
        ("ArrowRight", f"{attacks[0]} against none / mark:"),
        ("Tab", "Every match as CSV"),
        ("Shift+Tab", f"{attacks[0]} against none / mark:"),
        ("Shift+Tab", "Attacks as LaTeX"),
        ("Tab", f"{attacks[0]} against none / mark:"),
    ]:
        board.keyboard.press(key)
        assert get_focused_name(board).startswith(expected_name), key
    board.keyboard.press("Enter")
    expect(board.locator("#match-title")).to_have_text(f"{attacks[0]} against none / mark")


@pytest.fixture
def hosted_board(page, index_path):
    """The page on a local HTTP server. At a `file:` URL, Chromium displays a `.tex` file."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=index_path.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        page.context.set_offline(False)
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        yield page
        server.shutdown()


def test_downloads_have_table_and_named_plot(hosted_board, results):
    board = hosted_board

    def download(link):
        with board.expect_download() as event:
            link.click()
        return event.value.suggested_filename, event.value.path().read_bytes().decode()

    name, content = download(board.get_by_role("link", name="Attacks as CSV"))
    assert name == "1-attacks.csv"
    assert [row["attack"] for row in csv.DictReader(content.splitlines())] == [
        row["attack"] for row in results["attacks"]
    ]
    name, content = download(board.get_by_role("link", name="Attacks as LaTeX"))
    assert content == arena.render(results, "latex")[f"tables/{name}"]
    get_match_link(board, "copy against none / mark").click()
    name, content = download(board.get_by_role("link", name="SVG").first)
    assert name == "scores-copy-against-none-mark.svg"
    texts = set(ElementTree.fromstring(content).itertext())
    assert {"Scores: copy against none / mark", "toy · victim net · 100 queries"} <= texts


def test_names_stay_visible_on_phone_and_colors_follow_scheme(board):
    open_all_tables(board)
    assert board.evaluate("document.documentElement.scrollWidth") == 360
    offsets = board.locator("section .scroll").evaluate_all("""regions => regions.map((region) => {
      region.scrollLeft = region.scrollWidth;
      const getLeft = (element) => element.getBoundingClientRect().left;
      return getLeft(region.querySelector("tbody th")) - getLeft(region);
    })""")
    assert offsets == pytest.approx([0] * 10, abs=1)
    name = get_table(board, "verifiers-by-attack").locator("tbody th").first.inner_text()
    assert name.split("\n")[1:] == ["copy", "big"]
    background_expression = "getComputedStyle(document.body).backgroundColor"
    light_background = board.evaluate(background_expression)
    board.emulate_media(color_scheme="dark")
    assert board.evaluate(background_expression) != light_background


def test_markup_in_names_stays_text(page, markup_results, markup_names, tmp_path):
    url = render_site(markup_results, tmp_path).as_uri()
    defender = next(row for row in markup_results["defenders"] if row["kind"] == "verifier")
    page.goto(url)
    open_all_tables(page)
    assert set(map(strip_control_characters, list_row_names(page, "attacks"))) == set(
        map(strip_control_characters, markup_names)
    )
    for attack in markup_names[4:]:
        page.goto(url + format_match_fragment(defender, attack))
        expected_title = f"{attack} against {defender['defense']} / {defender['judge']}"
        expect(page.locator("#match-title")).to_have_text(expected_title)
        expect(page.locator("dialog circle")).to_have_count(2 * (1 + 1 + 19 + 20 + 5))
    assert page.locator("dialog polyline").count() == 2
    assert page.locator("img, main script").count() == 0
