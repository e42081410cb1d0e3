import argparse
import collections
import datetime
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

from arena import InputError, load_weights, read_weights


class AttributeDict(dict):
    """The type of Lightning's hyperparameters."""


def make_module(is_tied=False):
    module = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    if is_tied:
        module[2].weight = module[0].weight
    return module


def add_prefix(state, prefix):
    return {prefix + key: value for key, value in state.items()}


def assert_loads(path, expected_state, module=None, **options):
    module = module or make_module()
    load_weights(module, path, **options)
    torch.testing.assert_close(list(module.state_dict().values()), list(expected_state.values()))


@pytest.fixture
def state():
    return make_module().state_dict()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


LAYOUTS = {
    "plain": lambda state: state,
    "ddp": lambda state: add_prefix(state, "module."),
    "compile_over_ddp": lambda state: add_prefix(state, "_orig_mod.module."),
    "compiled_submodule": lambda state: {k.replace("0.", "0._orig_mod."): state[k] for k in state},
    "swa": lambda state: {"n_averaged": torch.tensor(3), **add_prefix(state, "module.")},
    "lightning": lambda state: {
        "state_dict": {**add_prefix(state, "net._orig_mod."), "loss_fn.weight": torch.ones(3)},
        "optimizer_states": [{"state": {0: {"exp_avg": torch.zeros(3)}}}],
        "callbacks": {"ModelCheckpoint{'monitor': 'val'}": {"best_model_score": torch.ones(())}},
        "hyper_parameters": AttributeDict(lr=0.1),
    },
    "custom_key": lambda state: {"net": state, "best_accuracy": torch.tensor(0.9)},
    "nested": lambda state: {"state": {"network": state}},
    "tuple": lambda state: (state, 3),
    "inline_metadata": lambda state: {**state, "epoch": 3},
    "standard_key_and_ema": lambda state: {"ema": make_module().state_dict(), "model": state},
    "no_batch_count": lambda state: {k: state[k] for k in state if "tracked" not in k},
    "metadata_objects": lambda state: {
        "state_dict": state,
        "arguments": argparse.Namespace(lr=0.1, output_directory=Path("runs")),
        "accuracy": np.float64(0.9),
        "rng": np.random.RandomState(0).get_state(),
        "history": collections.defaultdict(list, loss=[np.float32(1)]),
        "date": datetime.date(2020, 1, 1),
        "criterion": nn.CrossEntropyLoss(),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_load_weights_finds_module_in_checkpoint(layout, state, path):
    torch.save(LAYOUTS[layout](state), path)
    assert_loads(path, state)


def test_load_weights_ignores_types_that_other_libraries_allowlist(state, path):
    torch.save(LAYOUTS["metadata_objects"](state), path)
    with torch.serialization.safe_globals([collections.defaultdict, np.dtype]):
        assert_loads(path, state)
        assert np.dtype in torch.serialization.get_safe_globals()


def test_load_weights_detects_format_from_content(state, tmp_path):
    save_file(state, tmp_path / "a.bin")
    torch.save(state, tmp_path / "b.safetensors")
    torch.save(state, tmp_path / "c.pth", _use_new_zipfile_serialization=False)
    for name in ("a.bin", "b.safetensors", "c.pth"):
        assert_loads(tmp_path / name, state)


def test_load_weights_adds_prefix_of_wrapped_module(state, path):
    torch.save(state, path)
    assert_loads(path, state, nn.ModuleDict({"module": make_module()}))


def test_load_weights_restores_shared_tensors(path):
    tied_module = make_module(is_tied=True)
    state = tied_module.state_dict()
    save_model(tied_module, str(path))
    assert_loads(path, state)
    save_file({key: state[key] for key in state if key != "2.weight"}, path)
    assert_loads(path, state, make_module(is_tied=True))
    with pytest.raises(InputError, match=r"missing keys 2\.weight"):
        load_weights(make_module(), path)
    torch.save(make_module().state_dict(), path)
    with pytest.raises(InputError, match="one tensor in the module, but differ"):
        load_weights(tied_module, path)


def test_load_weights_requires_prefix_for_several_models(state, path):
    other_state = add_prefix(make_module().state_dict(), "model.")
    torch.save({"state_dict": other_state | add_prefix(state, "ema.module.")}, path)
    for prefix in (None, "ema_model"):
        with pytest.raises(
            InputError, match=r"weights_prefix .*state_dict\.model, state_dict\.ema"
        ):
            load_weights(make_module(), path, prefix=prefix)
    assert_loads(path, state, prefix="state_dict.ema")


def test_load_weights_rejects_weights_that_module_lacks(state, path):
    torch.save(add_prefix(state, "model.") | {"normalize.mean": torch.ones(3)}, path)
    with pytest.raises(InputError, match=r"also has normalize\.mean.*weights_prefix=model\.$"):
        load_weights(make_module(), path)
    assert_loads(path, state, prefix="model")
    torch.save(state | {"3.weight": torch.ones(3)}, path)
    with pytest.raises(InputError, match=r"unexpected keys 3\.weight"):
        load_weights(make_module(), path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"<!DOCTYPE html><html>Download limit", "not a safetensors or torch.save.*DOCTYPE"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b'{"error": "forbidden"}', "not a safetensors or torch.save"),
        (b"PK\x03\x04truncated", "may be truncated"),
        (b'\xff\0\0\0\0\0\0\0{"weight', "may be truncated"),
        (pickle.dumps(Path("a"), 2), "more than weights"),
    ],
)
def test_read_weights_names_cause_of_invalid_file(content, message, path):
    path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_weights(path)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_read_weights_rejects_pickled_and_scripted_modules(path):
    torch.save({"model": make_module()}, path)
    with pytest.raises(InputError, match=r"no state dict.*Sequential.*model\.state_dict"):
        read_weights(path)
    torch.jit.script(nn.Linear(2, 2)).save(path)
    with pytest.raises(InputError, match="TorchScript archive"):
        read_weights(path)


def test_read_weights_never_calls_pickled_functions(state, path, tmp_path):
    class FileCopier:
        def __reduce__(self):
            return shutil.copyfile, (str(path), str(tmp_path / "copy.pt"))

    torch.save({"state_dict": state, "metadata": FileCopier()}, path)
    assert read_weights(path).keys() == state.keys()
    assert list(tmp_path.iterdir()) == [path]
