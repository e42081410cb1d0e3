"""What `arena export` writes, and how a guard's files are read."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open

import arena
from arena.cli.main import main
from arena.contracts.exportable import EXPORTABLE_CLASSES
from arena.guard.codec import deserialize_value, serialize_value
from arena.guard.entropy import TWISTER_WORDS, randomize_generator

CPU = torch.device("cpu")
FORMAT_1_DIRECTORY = Path(__file__).parent / "format-1"


@pytest.fixture
def copied_directory(guard_directory, tmp_path):
    return shutil.copytree(guard_directory, tmp_path / "copy")


def test_files_are_private_safetensors_and_json(guard_directory):
    assert guard_directory.stat().st_mode & 0o777 == 0o700
    for path in guard_directory.iterdir():
        assert path.stat().st_mode & 0o777 == 0o600
        if path.name == "guard.json":
            assert json.loads(path.read_text())["format"] == 1
        else:
            with safe_open(path, "np") as file:
                assert json.loads(file.get_tensor("json").tobytes())["type"] == "dict"


def test_each_export_has_a_new_key_and_leaves_none_in_the_store(
    baseline_results, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    arena.render(baseline_results, "json", "results")
    command = "export results --defense backdoor --workers 0 --store store --out"
    for name in ("first", "second"):
        output = CliRunner().invoke(main, [*command.split(), name]).output
        assert "can never test a suspect" in output and f"Wrote the guard {name}" in output
    first, second = (arena.Guard.load(name)._deployment.key for name in ("first", "second"))
    assert not torch.equal(first.labels, second.labels)
    assert arena.Store("store").usage().jobs == 1  # The dataset.
    refusal = CliRunner().invoke(main, [*command.split(), "first"])
    assert refusal.exit_code == 2 and "never replaced" in refusal.output


@pytest.mark.filterwarnings("ignore:Without --verifier")
def test_export_keeps_the_cached_jobs_of_the_results(baseline_results, export_guard, small_spec):
    export_guard(baseline_results, defense="none")
    assert arena.plan(small_spec, device="cpu").count()["to_run"] == 0


def test_randomize_generator_replaces_the_whole_state():
    rng = randomize_generator(torch.Generator())
    words = rng.get_state().view(torch.int64)[TWISTER_WORDS].numpy()
    reference = np.random.MT19937()
    reference.state = {"bit_generator": "MT19937", "state": {"key": words, "pos": 624}}
    seeded = torch.Generator().manual_seed(rng.initial_seed())
    values = torch.randint(2**16, (700,), generator=rng)
    assert values.tolist() == (reference.random_raw(700) % 2**16).tolist()
    assert not torch.equal(values, torch.randint(2**16, (700,), generator=seeded))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"defense": "dawn"}, "has defense='dawn'"),
        ({"defense": "none", "verifier": "trigger"}, "needs a key of the kind 'triggers'"),
        ({"defense": "none", "alpha": 2}, "alpha = 2"),
    ],
)
def test_invalid_export_writes_nothing(baseline_results, tmp_path, options, message):
    with pytest.raises(arena.InputError, match=message):
        arena.export_guard(baseline_results, tmp_path / "guard", **options)
    assert not any(tmp_path.iterdir())


def test_serving_needs_neither_the_data_nor_the_controls(copied_directory, digits):
    for name in ("data", "verifier", "monitor"):
        (copied_directory / f"{name}.safetensors").unlink()
    guard = arena.Guard.load(copied_directory)
    assert digits.accuracy(guard.answer(digits.test.inputs)) == guard.description["accuracy"]


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("service.safetensors", lambda data: data[:-1] + b"?", "is corrupt"),
        ("guard.json", lambda data: data[:50], "truncated"),
        ("guard.json", lambda data: data.replace(b'"format": 1', b'"format": 2'), "upgrade"),
        (
            "guard.json",
            lambda data: data.replace(b'"name": "backdoor"', b'"name": "a"'),
            "--plugin",
        ),
        ("guard.json", lambda data: data.replace(b'"depth": 1', b'"depth": 2'), "architecture"),
    ],
)
def test_edited_file_is_refused(copied_directory, name, edit, message):
    path = copied_directory / name
    path.write_bytes(edit(path.read_bytes()))
    with pytest.raises(arena.InputError, match=message):
        arena.Guard.load(copied_directory)


def test_changed_backbone_code_is_detected(guard_directory, monkeypatch):
    monkeypatch.setattr(torch.nn, "ReLU", torch.nn.GELU)
    with pytest.raises(arena.InputError, match="backbone's code has changed"):
        arena.Guard.load(guard_directory)


def test_group_and_world_permissions_are_reported(copied_directory):
    path = copied_directory / "service.safetensors"
    copied_directory.chmod(0o755)
    path.chmod(0o644)
    with pytest.warns(UserWarning, match="Other users can read"):
        arena.Guard.load(copied_directory)
    path.chmod(0o666)
    with pytest.raises(arena.InputError, match="Other users can write"):
        arena.Guard.load(copied_directory)


SCALARS = st.none() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.recursive(
        SCALARS | st.frozensets(SCALARS),
        lambda items: st.lists(items) | st.tuples(items) | st.dictionaries(SCALARS, items),
        max_leaves=8,
    )
)
def test_serialized_value_round_trips(value):
    assert deserialize_value(serialize_value(value), CPU) == value


def test_undeclared_class_is_refused():
    with pytest.raises(arena.InputError, match=r"cannot store a function object.*exportable"):
        serialize_value({"key": lambda: 0})


def test_format_1_guard_gives_its_recorded_results(tmp_path):
    directory = shutil.copytree(FORMAT_1_DIRECTORY / "guard", tmp_path / "guard")
    for path in (directory, *directory.iterdir()):
        path.chmod(0o700)
    expected = json.loads((FORMAT_1_DIRECTORY / "expected.json").read_text())
    guard = arena.Guard.load(directory)
    inputs = guard.modality.format_inputs(guard._bundle.dataset.public.inputs[:200])
    probs = guard.answer(inputs, client_id=0).probs
    torch.testing.assert_close(probs[:3], torch.tensor(expected["probs"]), atol=1e-4, rtol=0)
    assert guard.check_client(0).threshold == pytest.approx(expected["threshold"], 1e-2)
    verdicts = guard.verify(lambda rows: guard.answer(rows).probs, client_id=0)
    assert verdicts.suspects[0]["score"] == pytest.approx(expected["score"], 1e-2)
    for name, field_names in expected["classes"].items():
        cls = EXPORTABLE_CLASSES[name]
        actual = getattr(cls, "_fields", None) or [item.name for item in dataclasses.fields(cls)]
        assert set(field_names) <= set(actual)
