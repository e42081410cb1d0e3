import lzma
import tracemalloc

import pytest
from click.testing import CliRunner

import arena
from arena.cli.main import main
from arena.results.results import Results
from arena.run_outputs import save_results

XZ_NAME = "results.json.xz"


def list_results_paths(directory):
    return sorted(path.relative_to(directory) for path in directory.rglob("results.json*"))


def test_xz_format_is_deterministic_and_loads_by_file_or_directory(first_results, tmp_path):
    content = arena.render(first_results, "xz", tmp_path)[XZ_NAME]
    assert content == arena.render(first_results, "xz")[XZ_NAME]
    assert lzma.decompress(content).decode() == first_results.to_json()
    assert Results.load(tmp_path) == Results.load(tmp_path / XZ_NAME) == first_results


def test_conversion_in_place_leaves_one_file_and_no_backup(first_results, tmp_path):
    (tmp_path / "results.json").write_text(first_results.to_json())
    for format, expected_name in (("xz", XZ_NAME), ("xz", XZ_NAME), ("json", "results.json")):
        arena.render(tmp_path, format, tmp_path)
        assert list(map(str, list_results_paths(tmp_path))) == [expected_name]
        assert Results.load(tmp_path) == first_results


@pytest.mark.parametrize(
    ("old_format", "new_format"), [("json", "xz"), ("xz", "json"), ("xz", "xz")]
)
def test_replaced_results_are_backed_up_as_stored(
    first_results, second_results, tmp_path, old_format, new_format
):
    ((old_name, _),) = arena.render(first_results, old_format, tmp_path).items()
    arena.render(second_results, new_format, tmp_path)
    (backup_path,) = tmp_path.glob("previous/*/results.json*")
    assert backup_path.name == old_name
    assert (Results.load(backup_path), Results.load(tmp_path)) == (first_results, second_results)


def test_run_output_keeps_compression_of_directory(first_results, second_results, tmp_path):
    arena.render(first_results, "xz", tmp_path)
    for results in (second_results, first_results, second_results):
        save_results(results, tmp_path)
    assert [path.name for path in list_results_paths(tmp_path)] == [XZ_NAME] * 3
    assert Results.load(tmp_path) == second_results


def test_user_archive_is_not_replaced_by_different_results(
    first_results, second_results, tmp_path, run_tournament
):
    (tmp_path / XZ_NAME).write_bytes(lzma.compress(first_results.to_json().encode()))
    with pytest.raises(arena.InputError, match=r"results\.json\.xz .*will not be replaced"):
        arena.render(second_results, "json", tmp_path)
    with pytest.raises(arena.InputError, match=r"results\.json\.xz .*will not be replaced"):
        run_tournament(out=tmp_path)
    assert Results.load(tmp_path) == first_results


@pytest.mark.usefixtures("skip_section_figures")
def test_site_copies_archive_unless_results_changed(first_results, tmp_path):
    archive = lzma.compress(first_results.to_json().encode(), preset=0)
    (tmp_path / XZ_NAME).write_bytes(archive)
    results = Results.load(tmp_path)
    files = arena.render(results, "html")
    assert files[XZ_NAME] == archive and "results.json" not in files
    assert f'href="{XZ_NAME}"' in files["index.html"]
    results["tasks"][0]["notes"] = "edited"
    assert lzma.decompress(arena.render(results, "xz")[XZ_NAME]).decode() == results.to_json()


def test_directory_of_tournaments_mixes_both_forms(first_results, second_results, tmp_path):
    arena.render(first_results, "xz", tmp_path / "a")
    arena.render(second_results, "json", tmp_path / "b")
    files = arena.render(tmp_path, "md", tmp_path)
    assert list(files) == ["README.md", "a/README.md", "b/README.md"]
    assert files["a/README.md"] == arena.render(first_results)["README.md"]
    assert list(map(str, list_results_paths(tmp_path))) == [f"a/{XZ_NAME}", "b/results.json"]


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[:-1],
        lambda content: content[:200] + bytes([content[200] ^ 1]) + content[201:],
        lzma.decompress,
    ],
    ids=["empty", "truncated", "flipped bit", "not compressed"],
)
def test_load_rejects_corrupt_archive(first_results, tmp_path, corrupt):
    (tmp_path / XZ_NAME).write_bytes(corrupt(arena.render(first_results, "xz")[XZ_NAME]))
    with pytest.raises(arena.InputError, match=r"results\.json\.xz is truncated, corrupt or not"):
        Results.load(tmp_path)


def test_load_rejects_oversized_stream_in_constant_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("arena.results.files.MAX_BYTES", 20_000_000)
    (tmp_path / XZ_NAME).write_bytes(lzma.compress(b" " * 1_000_000, preset=0) * 1000)
    tracemalloc.start()
    try:
        with pytest.raises(arena.InputError, match="limit of 20,000,000 bytes, decompressed"):
            Results.load(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_directory_with_both_files_is_refused(first_results, tmp_path, run_tournament):
    arena.render(first_results, "xz", tmp_path)
    (tmp_path / "results.json").write_text(first_results.to_json())
    for operation in (
        lambda: arena.render(tmp_path),
        lambda: arena.render(first_results, "json", tmp_path),
        lambda: run_tournament(out=tmp_path),
    ):
        with pytest.raises(arena.InputError, match=r"has both results\.json and results\.json\.xz"):
            operation()


def test_cli_does_not_print_archive(first_results, tmp_path):
    arena.render(first_results, "json", tmp_path)
    result = CliRunner().invoke(main, ["report", str(tmp_path), "--format", "xz"])
    assert result.exit_code == 2 and "give --out DIR" in result.stderr


def test_join_reads_compressed_board_and_keeps_its_title(run_tournament, tmp_path):
    keys = {"defenses": ["none"], "attacks": ["copycat"], "verifiers": [], "monitors": []}
    arena.render(run_tournament(**keys, seeds=[0], title="Published"), "xz", tmp_path)
    arena.run(join=tmp_path, attacks=["knockoff"], title="Mine", out=tmp_path, workers=0)
    merged = Results.load(tmp_path / XZ_NAME)
    assert merged.spec["title"] == "Published"
    assert merged.list_entrants("attack") == ["copycat", "knockoff"]
