"""The published boards are valid, match their pages, and can be replayed."""

import functools
import runpy
import tomllib
from operator import itemgetter
from pathlib import Path

import pytest

import arena
from arena.results.files import RESULTS_FILE_NAMES
from arena.results.results import Results

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
LEADERBOARDS_DIRECTORY = Path(__file__).parents[2] / "leaderboards"
RESULTS_PATHS = sorted(
    path.relative_to(LEADERBOARDS_DIRECTORY)
    for name in RESULTS_FILE_NAMES
    for path in LEADERBOARDS_DIRECTORY.rglob(name)
)


@pytest.fixture(scope="module", autouse=True)
def _cache_loaded_results():
    """Decompress and validate each published file once for all tests of this module."""
    load = functools.cache(Results.load)

    def load_once(path):
        path = Path(path).resolve()
        return load(path if path.is_dir() else path.parent)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Results, "load", load_once)
        yield


@pytest.mark.parametrize("path", RESULTS_PATHS, ids=str)
def test_published_results_are_small_valid_and_have_no_failed_job(path):
    assert (LEADERBOARDS_DIRECTORY / path).stat().st_size < 5_000_000
    results = Results.load(LEADERBOARDS_DIRECTORY / path)
    assert (results.jobs["failed"], results["failed"], results.partial) == (0, [], None)


def test_published_pages_match_rendered_results():
    files = arena.render(LEADERBOARDS_DIRECTORY)
    expected_paths = {"README.md", *(f"{path.parent}/README.md" for path in RESULTS_PATHS)}
    actual_paths = {
        str(path.relative_to(LEADERBOARDS_DIRECTORY))
        for path in LEADERBOARDS_DIRECTORY.rglob("README.md")
    }
    assert set(files) == expected_paths == actual_paths
    stale_paths = [
        path
        for path, text in files.items()
        if (LEADERBOARDS_DIRECTORY / path).read_text("utf-8") != text
    ]
    assert not stale_paths, (
        f"{stale_paths} are stale; run: arena report leaderboards --out leaderboards"
    )


def test_generated_docs_are_up_to_date():
    pages = runpy.run_path(str(DOCS_DIRECTORY / "generate.py"))["generate_pages"]()
    for name, text in pages.items():
        assert (DOCS_DIRECTORY / name).read_text("utf-8") == text, "run: python docs/generate.py"


def test_published_study_is_replayed_whole_from_its_spec():
    """A boolean task has integer inputs and no trained victim, so it repeats on any processor."""
    published = Results.load(LEADERBOARDS_DIRECTORY / "studies" / "boolean-targets")
    replayed = arena.run(tomllib.loads(arena.render(published, "spec")["spec.toml"]), workers=0)
    for table in ("deployments", "thefts", "defenders", "attacks"):
        assert published[table]
        for actual, expected in zip(replayed[table], published[table], strict=True):
            figures = {name: value for name, value in expected.items() if "seconds" not in name}
            assert {name: actual[name] for name in figures} == pytest.approx(figures, abs=1e-5)


def test_verdicts_of_published_seed_are_replayed_from_its_spec():
    published = Results.load(LEADERBOARDS_DIRECTORY / "boolean")
    spec = tomllib.loads(arena.render(published, "spec")["spec.toml"])
    attacks = [attack for attack in spec["attacks"] if attack != "passive"]  # It is slow.
    monitors = ["prada", "xor-relations"]
    replayed = arena.run(spec, seeds=[0], attacks=attacks, monitors=monitors, workers=0)
    for table, key_columns, value_columns in (
        ("thefts", ("seed", "attack"), ("queries", "fidelity", "utility")),
        ("scores", ("seed", "judge", "subject", "against"), ("score", "p_value")),
    ):
        get_key, get_values = itemgetter(*key_columns), itemgetter(*value_columns)
        expected = {get_key(row): get_values(row) for row in published[table]}
        assert len(replayed[table]) >= len(attacks)
        for row in replayed[table]:
            assert get_values(row) == pytest.approx(expected[get_key(row)], abs=1e-5)
