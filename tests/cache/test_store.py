import errno
import os
import shutil
import time
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

import arena
from arena.cache import store as store_module
from arena.cache.serialization import from_bytes, to_bytes
from arena.cache.source_hashing import SourceHasher
from arena.cli.main import main
from arena_plugins.tasks.digits import Digits

MINIMAL_SPEC = {"defenses": ["none"], "verifiers": [], "monitors": [], "seeds": [0]}


def flip_byte(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def truncate_file(file):
    os.truncate(file, file.stat().st_size // 2)


@pytest.fixture(scope="module")
def populated_store(run_tournament, tmp_path_factory):
    directory = tmp_path_factory.mktemp("populated")
    run_tournament(**MINIMAL_SPEC, attacks=["copycat"], store=directory)
    return directory


@pytest.mark.parametrize("directory", ["jobs", "objects"])
@pytest.mark.parametrize("corrupt_file", [flip_byte, truncate_file, Path.unlink])
def test_run_rebuilds_corrupt_entries(
    run_tournament, strip_timings, populated_store, tmp_path, directory, corrupt_file
):
    shutil.copytree(populated_store, tmp_path, dirs_exist_ok=True)
    for file in (tmp_path / directory).iterdir():
        corrupt_file(file)
    assert strip_timings(run_tournament(**MINIMAL_SPEC, store=tmp_path)) == strip_timings(
        run_tournament(**MINIMAL_SPEC)
    )


def test_read_record_rejects_entry_copied_to_another_key(tmp_path):
    store = arena.Store(tmp_path)
    store.write_entry("a" * 32, {"accuracy": 1}, {})
    shutil.copy(tmp_path / "jobs" / f"{'a' * 32}.json", tmp_path / "jobs" / f"{'b' * 32}.json")
    assert (store.read_record("a" * 32).record["accuracy"], store.read_record("b" * 32)) == (
        1,
        None,
    )


class Relabelled(Digits):
    name = "relabelled"

    def files(self, data_dir):
        return [data_dir / "classes.txt"]

    def load(self, data_dir, seed):
        data = super().load(data_dir, seed)
        data.owner.labels.remainder_(int(self.files(data_dir)[0].read_text()))
        return data


def test_dataset_key_covers_file_contents(run_tournament, tmp_path):
    file, accuracies = tmp_path / "classes.txt", []
    for classes in ("9", "2"):
        file.write_text(classes)
        os.utime(file, (0, 0))
        results = run_tournament(**MINIMAL_SPEC, tasks=[Relabelled], attacks=[], data_dir=tmp_path)
        accuracies.append(results["deployments"][0]["accuracy"])
    assert accuracies[0] > 0.8 > 0.3 > accuracies[1]


def test_full_disk_stops_run_and_keeps_earlier_results(run_tournament, tmp_path, monkeypatch):
    out = tmp_path / "out"
    run_tournament(**MINIMAL_SPEC, attacks=["copycat"], store=tmp_path, out=out)
    before = (out / "results.json").read_bytes()

    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(store_module, "write_atomically", raise_disk_full)
    assert "disk is full" in run_tournament(**MINIMAL_SPEC, store=tmp_path, out=out).partial
    assert (out / "results.json").read_bytes() == before
    assert "disk is full" in arena.Results.load(out / "partial").partial
    with pytest.raises(arena.InputError, match="No space left"):
        run_tournament(**MINIMAL_SPEC, store=tmp_path / "new")


def test_create_directories_enforces_private_permissions(tmp_path):
    store = arena.Store(tmp_path / "new")
    store.create_directories()
    assert store.root.stat().st_mode & 0o777 == 0o700
    (store.root / "objects").chmod(0o777)
    with pytest.raises(arena.InputError, match="Other users can write"):
        store.create_directories()


def test_prune_removes_only_expired_jobs(tmp_path):
    store, shared = arena.Store(tmp_path), memoryview(b"both")
    store.write_entry("a" * 32, {}, {"x": shared, "y": memoryview(b"old" * 1000)})
    store.write_entry("b" * 32, {}, {"x": shared})
    os.utime(tmp_path / "jobs" / f"{'a' * 32}.json", (0, 0))
    (tmp_path / "objects" / "notes.txt").write_text("mine")

    def invoke_store_command(*arguments):
        return CliRunner().invoke(main, ["store", *arguments, "--store", str(tmp_path)]).output

    assert "2 jobs, 3." in invoke_store_command("info")
    assert "Removed 1 jobs, 3." in invoke_store_command("prune")
    assert (store.read_record("a" * 32), store.read_artifact("b" * 32, "x")) == (None, b"both")
    invoke_store_command("prune", "--all")
    assert [file.name for file in tmp_path.glob("*/*")] == ["notes.txt"]


def test_to_bytes_stores_view_without_base_and_shared_data_by_name():
    base_tensor = torch.arange(1e6)
    data = to_bytes((base_tensor[:3], base_tensor), {"base_tensor": base_tensor})
    assert len(data) < 5000
    head, whole = from_bytes(bytes(data), {"base_tensor": base_tensor}, torch.device("cpu"))
    assert head.tolist() == [0, 1, 2] and whole is base_tensor


class Nondeterministic(arena.Defense):
    """Produces a different key each time, as training on a GPU does."""

    name = "nondeterministic"

    def deploy(self, owner):
        return arena.Deployment(self, owner.victim, key=time.time_ns())


@pytest.mark.parametrize("corrupt_file", [flip_byte, Path.unlink])
def test_rebuilt_job_invalidates_its_dependents(run_tournament, small_spec, tmp_path, corrupt_file):
    keys = MINIMAL_SPEC | {"defenses": [Nondeterministic], "store": tmp_path}
    run_tournament(**keys, attacks=["copycat"])
    plan, store = arena.plan(small_spec, **keys, attacks=["copycat"])._plan, arena.Store(tmp_path)
    deployment, theft = plan.deployments[0].ref.key, plan.thefts[0].ref.key
    before = store.read_record(theft).input_versions[deployment]
    corrupt_file(tmp_path / "objects" / store._read_entry(deployment)["objects"]["secret"][0])
    assert not run_tournament(**keys)["failed"]
    assert (
        store.read_record(theft).input_versions[deployment]
        == store.read_record(deployment).version
        != before
    )


class FromFile(arena.Verifier):
    name = "from-file"
    file: Path

    def prepare(self, claim):
        value = float(self.file.read_text())
        return lambda suspect: value


def test_job_key_covers_file_named_by_parameter(run_tournament, tmp_path):
    for value in (1, 2):
        (tmp_path / "value").write_text(str(value))
        keys = MINIMAL_SPEC | {"verifiers": [FromFile(file=tmp_path / "value")]}
        results = run_tournament(**keys, attacks=["copycat"], alpha=0.5)
        assert {row["score"] for row in results["scores"]} == {value}


def test_import_closure_includes_core_readers_that_plugin_uses():
    hasher = SourceHasher()
    reader_hashes = set(hasher.hash_import_closure("arena.io.csv_reader"))
    assert reader_hashes <= set(hasher.hash_import_closure("arena_plugins.tasks.user_table"))
    assert not reader_hashes <= set(hasher.hash_import_closure("arena_plugins.tasks.digits"))


def test_artifacts_keep_the_values_layout_and_identity_of_tensors():
    base = torch.arange(48.0).view(2, 2, 3, 4)
    tensors = [
        base.to(memory_format=torch.channels_last),
        base[:, 1, ::2],
        base.bfloat16(),
        base > 7,
        base[:0],
        base[0, 0, 0, 1],
        torch.ones(1).expand(5),
        base[0, 0].to_sparse(),
        torch.complex(base, base).conj(),
    ]
    content = bytes(to_bytes([tensors, tensors[0], base], {"base": base}))
    loaded, first, shared = from_bytes(content, {"base": "by name"}, torch.device("cpu"))
    torch.testing.assert_close(loaded, tensors, rtol=0, atol=0)
    assert first is loaded[0] and first.stride() == tensors[0].stride() and shared == "by name"
