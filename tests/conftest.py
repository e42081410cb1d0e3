"""Fixtures for the whole suite. None of them downloads data."""

import gc
import os
from pathlib import Path

import pytest
import torch

import arena
from arena_plugins.backbones.mlp import Mlp
from arena_plugins.tasks.digits import Digits

pytest_plugins = [
    f"fixtures.{name}"
    for name in (
        "blackbox",
        "browser",
        "doc_examples",
        "encoders",
        "extraction",
        "graphs",
        "guards",
        "large_data",
        "reports",
        "text",
        "tournaments",
        "verification",
        "watermarks",
    )
]

torch.set_num_threads(1)
# xdist workers and subprocesses inherit this, which also limits OpenBLAS and scikit-learn.
os.environ["OMP_NUM_THREADS"] = "1"
# At the default threshold of 700, each large import triggers several full collections.
gc.set_threshold(50_000)
# Set at import time, because some test modules list the components during collection.
os.environ["ARENA_BUILTIN_ONLY"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _isolated_directories(tmp_path_factory):
    """Point `ARENA_STORE` and `ARENA_DATA` at temporary directories for the whole session."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("ARENA_STORE", str(tmp_path_factory.mktemp("store")))
        monkeypatch.setenv("ARENA_DATA", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture
def rng():
    return torch.Generator().manual_seed(0)


@pytest.fixture(scope="session")
def digits():
    return Digits().load(Path(), seed=0)


@pytest.fixture(scope="session")
def trainer(digits):
    return arena.Trainer(digits.modality, Mlp(), digits.recipe, 0, torch.device("cpu"))


@pytest.fixture(scope="session")
def victim(digits, trainer):
    return trainer.train(digits.owner)
