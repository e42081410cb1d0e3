"""A results file from the first release loads without loss in every later release.

`format-1.json` is a tiny `digits` tournament as 0.1.0 wrote it, with a monitor that fails at the
larger budget. `format-1-strict.json` is the `credit-k` board as 0.1.0 published it. Never
regenerate either: if these tests fail, users' existing files will fail too.
"""

import csv
import json
from pathlib import Path
from statistics import fmean

import pytest

import arena
from arena.report.headline import Outcome, build_headline
from arena.report.sections import build_sections

FORMAT_1_PATH = Path(__file__).with_name("format-1.json")
STRICT_PATH = Path(__file__).with_name("format-1-strict.json")
DOCUMENT = json.loads(FORMAT_1_PATH.read_bytes())
TABLES = {name: rows for name, rows in DOCUMENT.items() if isinstance(rows, list)}


def assert_contains_every_value(results, document):
    assert document["format"] == 1
    for section in ("spec", "environment", "jobs"):
        assert document[section].items() <= getattr(results, section).items()
    assert results.partial == document["partial"]
    for name in TABLES:
        for expected_row, actual_row in zip(document[name], results[name], strict=True):
            assert expected_row.items() <= actual_row.items()


def write_variant(path, edit_row):
    """Write `STRICT_PATH` to `path` in format 1, each row replaced by `edit_row(table, row)`."""
    document = json.loads(STRICT_PATH.read_bytes())
    for name in TABLES:
        document[name] = [new_row for row in document[name] for new_row in edit_row(name, row)]
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize("path", [FORMAT_1_PATH, STRICT_PATH], ids=lambda path: path.name)
def test_every_value_survives_load_save_and_reload(path, tmp_path):
    assert len(TABLES) == 13 and all(TABLES.values())
    document, loaded = json.loads(path.read_bytes()), arena.Results.load(path)
    assert_contains_every_value(loaded, document)
    arena.render(path, "json", tmp_path)
    assert json.loads((tmp_path / "results.json").read_bytes())["format"] == 2
    assert_contains_every_value(arena.Results.load(tmp_path), document)
    assert arena.Results.load(tmp_path) == loaded
    assert arena.render(tmp_path) == arena.render(path)


def test_load_adds_reason_codes():
    assert not any("reason_code" in row for row in TABLES["skipped"])
    codes = [row["reason_code"] for row in arena.Results.load(FORMAT_1_PATH)["skipped"]]
    assert codes == ["unknown", "unknown", "excluded_by_only", "excluded_by_only"]


@pytest.mark.parametrize(
    ("format", "file_name", "expected_texts"),
    [
        (
            "md",
            "README.md",
            ["credit / prada | 0.34 [0.12, 0.34]", "Pool-calibrated", "ValueError: too long"],
        ),
        (
            "latex",
            "tables/1-defenders.tex",
            ["credit / prada & 0.34", "Pool-calibrated", "no attack applies"],
        ),
        (
            "html",
            "index.html",
            ["0.34 <small>[0.12, 0.34]", "Pool-calibrated", "ValueError: too long"],
        ),
        ("csv", "defenders.csv", ["0.336037,0.1139,0.3388"]),
        ("csv", "headlines.csv", ["Pool-calibrated"]),
        ("spec", "spec.toml", ["alpha = 0.5", "decoy_queries = 50"]),
    ],
)
@pytest.mark.usefixtures("skip_figure_files")
def test_render_supports_every_format(format, file_name, expected_texts):
    rendered = arena.render(FORMAT_1_PATH, format)[file_name]
    assert [text for text in expected_texts if text not in rendered] == []


def test_strict_board_shows_strict_verdicts():
    results = arena.Results.load(STRICT_PATH)
    tables = {table.title: table for table in build_sections(results)[0].report_tables}
    for suffix, prefix in (("", ""), (", strict", "strict_")):
        heat_map = tables[f"Every match{suffix}"]
        cells = {row[0]: dict(zip(heat_map.headers, row, strict=True)) for row in heat_map.rows}
        for match in results["ownership"]:
            cell = cells[f"credit / {match['verifier']}"][match["attack"]]
            assert cell.value == match[f"{prefix}uncaught_utility"]
    for title, expected_fpr in (("Defenders", "100.0%"), ("Defenders, strict", "3.3%")):
        row = dict(zip(tables[title].headers, tables[title].rows[0], strict=True))
        actual = str(row["worst FPR"]), row["FPR kind"], row["calibration"]
        assert actual == (expected_fpr, "twin", "pool")


def test_headline_names_no_winner_whose_fpr_is_above_alpha(tmp_path):
    def improve_top_defender(table, row):
        if table != "defenders" or row["judge"] != "credit[k=7]":
            return [row]
        interval = {"uncaught_utility_low": 0.0, "uncaught_utility_high": 0.1}
        return [row | interval | {"uncaught_utility": 0.0, "escape_rate": 0.0}]

    results = arena.Results.load(write_variant(tmp_path / "a.json", improve_top_defender))
    headline = build_headline(build_sections(results)[0].boards[0])
    assert headline.outcome == Outcome.LEADER_ABOVE_ALPHA
    assert "(100.0%, twin) is above alpha = 0.05" in headline.summary


def test_backbones_are_averaged_until_a_merge_rescores_them(tmp_path):
    def add_weak_thief(table, row):
        if table not in ("thefts", "scores") or row["thief"] is None:
            return [row]
        return [row, row | {"thief": "weak"} | ({"utility": 0.0} if table == "thefts" else {})]

    def add_weak_thief_without_copycat(table, row):
        return [] if row.get("attack") == "copycat" else add_weak_thief(table, row)

    full_path = write_variant(tmp_path / "full.json", add_weak_thief)
    partial_path = write_variant(tmp_path / "subset.json", add_weak_thief_without_copycat)
    arena.render([partial_path, full_path], "json", tmp_path / "merged")
    for path, statistic, expected_utility in (
        (full_path, "mean", 0.889709 / 2),
        (tmp_path / "merged", "worst case", 0.889709),
    ):
        section = build_sections(arena.Results.load(path))[0]
        assert any(f"the {statistic} over the thieves' backbones" in n for n in section.notes)
        table = next(table for table in section.report_tables if table.heat_map)
        unjudged_row = next(row for row in table.rows if row[0] == "credit")
        cell = unjudged_row[table.headers.index("copycat")]
        assert cell.value == pytest.approx(expected_utility, abs=1e-6)


def test_table_of_matches_has_metrics_of_their_thefts():
    results = arena.Results.load(STRICT_PATH)
    filters = {"attack": "copycat", "verifier": "credit[k=7]"}
    files = arena.render_table(results, "csv", metrics=["auc", "fidelity"], where=filters)
    (row,) = csv.DictReader(files["table.csv"].splitlines())
    expected = fmean(row["fidelity"] for row in results["thefts"] if row["attack"] == "copycat")
    assert float(row["fidelity"]) == pytest.approx(expected)


def test_two_format_1_files_merge(tmp_path):
    def remove_verifier(table, row):
        return [] if "credit[k=7]" in (row.get("judge"), row.get("verifier")) else [row]

    paths = [write_variant(tmp_path / "subset.json", remove_verifier), STRICT_PATH]
    arena.render(paths, "json", tmp_path / "merged")
    merged = arena.Results.load(tmp_path / "merged")
    assert {row["judge"]: row["uncaught_utility"] for row in merged["defenders"]} == {
        row["judge"]: pytest.approx(row["uncaught_utility"])
        for row in arena.Results.load(STRICT_PATH)["defenders"]
        if row["board"] == "standard"
    }
    page = arena.render(merged)["README.md"]
    assert "Pool-calibrated (results format 1)" in page
    assert "Strict rankings are not recomputed" in page


def test_formats_1_and_2_do_not_merge(make_results, tmp_path):
    arena.render(STRICT_PATH, "json", tmp_path)
    for sources in ([STRICT_PATH, make_results()], [make_results(), tmp_path]):
        with pytest.raises(arena.InputError, match=r"format 1, with run \d, measured in format 2"):
            arena.render(sources)
