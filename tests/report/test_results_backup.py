import dataclasses
import itertools
from pathlib import Path

import pytest

import arena
from arena.run_outputs import save_results


def read_backups(directory):
    return sorted(path.read_text() for path in directory.glob("previous/*/results.json"))


def test_different_tournament_keeps_previous_results(
    first_results, second_results, tmp_path, caplog
):
    save_results(first_results, tmp_path)
    save_results(second_results, tmp_path)
    (backup_path,) = tmp_path.glob("previous/*/results.json")
    assert backup_path.read_text() == first_results.to_json()
    assert str(backup_path) in caplog.text
    assert arena.Results.load(tmp_path) == second_results


def test_merge_into_its_own_source_keeps_that_source(first_results, second_results, tmp_path):
    save_results(first_results, tmp_path)
    arena.render([tmp_path, second_results], "json", tmp_path)
    assert read_backups(tmp_path) == [first_results.to_json()]
    assert arena.Results.load(tmp_path).list_entrants("attack") == ["copy", "other"]


@pytest.mark.usefixtures("skip_section_figures")
def test_html_report_keeps_previous_results(first_results, second_results, tmp_path):
    save_results(first_results, tmp_path)
    arena.render(second_results, "html", tmp_path)
    assert read_backups(tmp_path) == [first_results.to_json()]


def test_repeated_runs_keep_one_backup_of_each_tournament(first_results, second_results, tmp_path):
    def repeat_run(results, seconds):
        thefts = [row | {"seconds": seconds} for row in results["thefts"]]
        return dataclasses.replace(
            results,
            jobs=results.jobs | {"seconds": seconds, "cached": seconds},
            environment=results.environment | {"workers": seconds},
            tables=results.tables | {"thefts": thefts},
        )

    for seconds in range(3):
        save_results(repeat_run(first_results, seconds), tmp_path)
    assert not (tmp_path / "previous").exists()
    for seconds, results in enumerate([second_results, first_results] * 3):
        save_results(repeat_run(results, seconds), tmp_path)
    assert len(read_backups(tmp_path)) == 2


def test_same_spec_with_other_values_keeps_previous_results(first_results, make_results, tmp_path):
    save_results(first_results, tmp_path)
    save_results(make_results(seeds=[0], utility=0.5), tmp_path)
    assert read_backups(tmp_path) == [first_results.to_json()]


def test_partial_results_are_kept_unless_resumed(first_results, second_results, tmp_path):
    partial = dataclasses.replace(first_results, partial="interrupted")
    for name, results, expected in (
        ("a", first_results, []),
        ("b", second_results, [partial.to_json()]),
    ):
        save_results(partial, tmp_path / name)
        save_results(results, tmp_path / name)
        assert read_backups(tmp_path / name) == expected


def test_results_outside_manifest_are_never_lost(first_results, second_results, tmp_path):
    (tmp_path / "results.json").write_text(first_results.to_json())
    with pytest.raises(arena.InputError, match="will not be replaced"):
        arena.render(second_results, "json", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]
    arena.render(tmp_path, "json", tmp_path)  # An identical file is added to the manifest.
    arena.render(second_results, "json", tmp_path)
    assert read_backups(tmp_path) == [first_results.to_json()]


def test_kill_before_any_rename_loses_nothing(first_results, second_results, tmp_path, monkeypatch):
    replace = Path.replace
    for kill_index in range(7):
        directory = tmp_path / str(kill_index)
        save_results(first_results, directory)

        def replace_or_exit(source, target, remaining=itertools.count(kill_index, -1)):  # noqa: B008
            if next(remaining) == 0:
                raise SystemExit
            return replace(source, target)

        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(Path, "replace", replace_or_exit)
            save_results(second_results, directory)
        assert first_results.to_json() in [
            path.read_text() for path in directory.rglob("results.json")
        ]
        save_results(second_results, directory)
        assert read_backups(directory) == [first_results.to_json()]
        assert arena.Results.load(directory) == second_results
