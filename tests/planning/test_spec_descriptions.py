import html
import tomllib

import pytest
from markdown_it import MarkdownIt

import arena
from arena.planning.spec import make_spec
from arena.report.formats.latex import escape_latex
from arena.results.merge import merge_results
from arena.results.redaction import remove_directories
from arena.results.results import Results

DESCRIPTIONS = {"title": "<b>Cost</b> (/query) & 50%", "purpose": "1. Is *a* better than [b](c)?"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"title": "x" * 81}, "title = .*at most 80"),
        ({"purpose": "x" * 301}, "purpose = .*at most 300"),
        ({"title": " \n"}, "title = .*blank"),
        ({"purpose": 3}, "purpose = 3.*string"),
    ],
)
def test_make_spec_rejects_invalid_description(keys, message):
    with pytest.raises(arena.InputError, match=message):
        make_spec({"tasks": ["digits"], **keys})


def test_make_spec_collapses_whitespace():
    keys = make_spec({"tasks": ["digits"], "purpose": "Two\n  lines.\n"}).model_dump()
    assert keys["purpose"] == "Two lines." and keys["title"] is None


def test_results_without_description_keys_merge_with_new_run(make_results, save_results):
    published = make_results()
    del published.spec["title"], published.spec["purpose"]
    runs = [Results.load(save_results(published)), make_results(attacks=["new"])]
    merged = merge_results(runs, ["published", "added"])
    assert "new" in merged.list_entrants("attack")
    assert "title" not in tomllib.loads(arena.render(merged, "spec")["spec.toml"])


def test_descriptions_change_no_job_key(small_spec):
    untitled, titled = arena.plan(small_spec), arena.plan(small_spec, **DESCRIPTIONS)
    assert list(titled._plan.graph.jobs) == list(untitled._plan.graph.jobs)


def test_task_or_budget_override_drops_descriptions_of_spec(small_spec):
    spec = small_spec | DESCRIPTIONS
    assert arena.plan(spec, seeds=[0])._plan.spec.title == DESCRIPTIONS["title"]
    overridden = arena.plan(spec, tasks=["digits[owner=400]"], title="Mine")._plan.spec
    assert (overridden.title, overridden.purpose) == ("Mine", None)
    assert arena.plan(spec, budgets=[20])._plan.spec.purpose is None


def test_descriptions_round_trip_through_results_file_and_spec_format(make_results, save_results):
    results = Results.load(save_results(remove_directories(make_results(**DESCRIPTIONS))))
    keys = tomllib.loads(arena.render(results, "spec")["spec.toml"])
    assert DESCRIPTIONS.items() <= make_spec(keys).model_dump().items()


def test_merge_keeps_published_descriptions(make_results):
    runs = [make_results(**DESCRIPTIONS), make_results(attacks=["new"], title="Other")]
    assert DESCRIPTIONS.items() <= merge_results(runs, ["published", "added"]).spec.items()


def test_descriptions_are_text_in_page_headings(make_results):
    results = make_results(**DESCRIPTIONS)
    title, purpose = map(html.escape, DESCRIPTIONS.values())
    markdown_page = MarkdownIt().render(arena.render(results)["README.md"])
    assert markdown_page.startswith(f"<h1>{title}</h1>\n<p>{purpose}</p>")
    html_page = arena.render(results, "html")["index.html"]
    assert f"<h1>{title}</h1>" in html_page and purpose in html_page
    title, purpose = map(escape_latex, DESCRIPTIONS.values())
    latex_page = arena.render(results, "latex")["leaderboard.tex"]
    assert f"\\section*{{{title}}}\n\n{purpose}\n" in latex_page


def test_preset_summary_is_purpose_or_first_comment(tmp_path):
    (tmp_path / "new.toml").write_text('# A comment.\npurpose = """The\npurpose."""\n')
    (tmp_path / "old.toml").write_text('# A comment.\ntasks = ["digits"]\n')
    presets = [arena.Preset.from_file(path) for path in tmp_path.glob("*.toml")]
    summaries = {row["name"]: row["summary"] for row in arena.components("preset", presets)}
    assert (summaries["new"], summaries["old"]) == ("The purpose.", "A comment.")
