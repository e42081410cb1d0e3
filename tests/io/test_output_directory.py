import errno
import os

import pytest

import arena
from arena.io.output_directory import write_files


@pytest.mark.parametrize("file_name", ["README.md", "results.json"])
def test_run_rejects_user_file_before_running_jobs(run_tournament, tmp_path, file_name):
    (tmp_path / file_name).write_text("user content")
    with pytest.raises(arena.InputError, match="will not be replaced"):
        run_tournament(out=tmp_path, store=tmp_path / "store")
    assert (tmp_path / file_name).read_text() == "user content"
    assert arena.Store(tmp_path / "store").usage().jobs == 1


def test_write_files_overwrites_only_unedited_files(tmp_path):
    write_files(tmp_path, {"a.md": "one"})
    write_files(tmp_path, {"a.md": "two"})
    assert (tmp_path / "a.md").read_text() == "two"
    (tmp_path / "a.md").write_text("two, with my notes")
    with pytest.raises(arena.InputError):
        write_files(tmp_path, {"a.md": "three"})


def test_write_files_preserves_existing_files_when_disk_is_full(tmp_path, monkeypatch):
    write_files(tmp_path, {"a": "old", "b": "old"})
    original_contents = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    successful_syncs = iter(range(2))

    def simulate_full_disk(_):
        if next(successful_syncs, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", simulate_full_disk)
    with pytest.raises(arena.InputError, match="No space left"):
        write_files(tmp_path, {"a": "new", "b": "new"})
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == original_contents


def test_run_with_failed_jobs_preserves_complete_results(
    run_tournament, faulty_plugin_path, tmp_path
):
    complete_results = run_tournament(out=tmp_path)
    run_tournament(attacks=["faulty[fault=raise]"], plugins=[faulty_plugin_path], out=tmp_path)
    assert arena.Results.load(tmp_path) == complete_results
    assert arena.Results.load(tmp_path / "partial")["failed"]
