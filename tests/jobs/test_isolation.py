from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from torch import backends, nn

from arena.jobs.datasets import load_task
from arena.jobs.isolation import isolate_global_state
from arena_plugins.backbones.own import Own
from arena_plugins.tasks.samples import SampleImages

OPERATIONS = [backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul]


def get_precisions():
    return [operation.fp32_precision for operation in OPERATIONS]


@pytest.mark.parametrize(
    "configure_torch",
    [
        lambda: None,
        lambda: setattr(backends.cudnn.conv, "fp32_precision", "ieee"),
        lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(backends, "fp32_precision", "ieee"),
        lambda: setattr(backends, "fp32_precision", "tf32"),
        lambda: torch.set_float32_matmul_precision("medium"),
    ],
    ids=["default", "conv-ieee", "matmul-tf32", "all-ieee", "all-tf32", "legacy-medium"],
)
def test_isolate_global_state_disables_tf32_and_restores_settings(configure_torch, monkeypatch):
    # The outer context undoes `configure_torch`, except for the global setting.
    with isolate_global_state(0), monkeypatch.context() as patch:
        patch.setattr(backends, "fp32_precision", "none")
        backends.cudnn.allow_tf32 = True
        configure_torch()
        expected = get_precisions()
        with isolate_global_state(0):
            assert set(get_precisions()) == {"ieee"}
            assert not backends.cudnn.allow_tf32 and not backends.cuda.matmul.allow_tf32
        assert get_precisions() == expected


def test_isolate_global_state_keeps_legacy_flags_readable():
    expected = backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()
    with isolate_global_state(0):
        pass
    assert (backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()) == expected


def make_linear_module(num_classes, in_features):
    return nn.Sequential(nn.Flatten(), nn.Linear(in_features, 8), nn.Linear(8, num_classes))


def test_cpu_work_seeds_no_gpu(digits, trainer, monkeypatch):
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seed_gpus := Mock())
    load_task(SampleImages(), Path(), 0)
    Own(factory=make_linear_module, layer="1", returns="logits").unfit(digits.modality)
    with isolate_global_state(0):
        trainer.build(digits.owner.inputs)
    seed_gpus.assert_not_called()


def test_isolate_global_state_seeds_own_gpu_and_restores_every_gpu(monkeypatch):
    states = {0: "first", 1: "second"}
    replacements = {
        "device_count": lambda: 2,
        "get_rng_state": states.get,
        "set_rng_state": lambda state, index: states.update({index: state}),
        "device": Mock(return_value=nullcontext()),
        "manual_seed": Mock(),
    }
    for name, replacement in replacements.items():
        monkeypatch.setattr(torch.cuda, name, replacement)
    with isolate_global_state(7, torch.device("cuda:1")):
        states.update({0: "reseeded", 1: "reseeded"})
    torch.cuda.device.assert_called_once_with(torch.device("cuda:1"))
    torch.cuda.manual_seed.assert_called_once_with(7)
    assert states == {0: "first", 1: "second"}
