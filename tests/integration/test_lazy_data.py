"""Every built-in gives the same results on lazy images as on resident ones."""

import numpy as np
import pytest

import arena
from arena.jobs.context import clear_worker_caches
from arena_plugins.monitors import _surrogate_tree

ROW_SIZE = 3 * 8 * 8
SPEC = {
    "victims": ["mlp[hidden=8,width=8]"],
    "budgets": [260],
    "seeds": [0],
    "alpha": 0.4,
    "training": {"epochs": 0.5, "min_steps": 3, "batch_size": 48, "bf16": "never"},
    "null": {
        "calibration": 2,
        "keys": 5,
        "held_out": 1,
        "twins": 1,
        "decoys": 1,
        "reference": 1,
        "reference_twins": 1,
        "calibration_clients": 4,
        "held_out_clients": 4,
    },
}
SELECTORS = {
    "attacks": {
        "attacks": [
            "knockoff[pool=sample-images]",
            "copycat+fine-tune[labels=260,epochs=1]",
            "active-thief[rounds=3]",
            "knockoff-adaptive[rounds=3]",
            "jbda[seeds=10]",
            "query-averaging",
            "distill+decorrelate[rounds=1,validation=260]",
            "distill+prune",
            "discriminant+quantize",
            "pbayes[shadows=1,accounts=2]",
            "semi-supervised[ratio=1]",
            "copycat+cross-filter[folds=2]",
            "distill+cse",
            "cont-steal+fine-prune",
            "d-dae[shadows=1,steps=2]+redistill",
            "dfme[width=2,batch_size=48]+adversarial-training[epochs=0.1]",
            "disguide[width=2,batch_size=48]+removalnet[steps=2]",
            "distill+rotate",
            "distill+whiten",
            "copycat+key-mask",
            "art-attack[method=CopycatCNN]",
        ],
        "defenses": ["none"],
        "verifiers": [],
        "monitors": [],
    },
    "defenses": {
        "attacks": ["copycat"],
        "defenses": [
            "adaptive-misinformation",
            "backdoor[triggers=60,passes=1]",
            "credit[sigma=auto]",
            "dawn[rate=0.5]",
            "ewe[triggers=60,rounds=1]",
            "mad",
            "reverse-sigmoid",
            "top1",
            "rounding",
            "gaussian-noise",
            "art-defense[method=GaussianNoise]",
            "modelguard-w",
            "modelguard-s",
            "b4b",
            "keyed-logits",
            "margin[triggers=60,steps=1]",
            "mea-defender[triggers=300]",
        ],
        "verifiers": ["trigger", "dawn", "credit", "keyed-logits"],
        "monitors": [],
    },
    "judges": {
        "attacks": ["jbda[seeds=50]"],
        "defenses": ["none"],
        "verifiers": [
            "agreement",
            "cka",
            "residual",
            "residual-log",
            "akh",
            "sac",
            "deepjudge[steps=1]",
            "conferrable[points=60,models=1,steps=1]",
            "dataset-inference[points=30,training_points=30,directions=1,steps=2]",
            "ipguard[points=60,steps=2]",
            "misentry[points=60,rounds=1,zoo=3]",
            "uap[steps=1,clusters=10,copies=1,encoder_steps=2]",
        ],
        "monitors": ["prada", "coverage", "info-gain", "vardetect[steps=2]", "blacklight"],
    },
}


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    rng, labels = np.random.default_rng(0), np.arange(1100) % 3
    images = rng.integers(0, 100, (3, 8, 8, 3))[labels] + rng.integers(0, 150, (1100, 8, 8, 3))
    path = tmp_path_factory.mktemp("lazy") / "images.npz"
    np.savez(path, images=images.astype(np.uint8), labels=labels)
    return f"images[path={path},flip=true,owner=260,verify=260,test=260]"


def test_selectors_include_every_builtin_for_images():
    used = {
        stage.partition("[")[0]
        for group in SELECTORS.values()
        for selectors in group.values()
        for selector in selectors
        for stage in selector.split("+")
    }
    expected = {
        row["name"]
        for row in arena.components()
        if row["kind"] in ("attack", "evasion", "defense", "verifier", "monitor")
        and all("image" in need for need in row["needs"] if need.endswith(" tasks"))
    }
    assert expected - used == set()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("group", SELECTORS)
def test_lazy_data_gives_results_of_resident_data(
    group, device, task, tmp_path, monkeypatch, set_size_limits, strip_timings
):
    def run_tournament(store):
        clear_worker_caches()
        spec = {**SPEC, **SELECTORS[group], "tasks": [task]}
        return strip_timings(arena.run(spec, workers=0, device=device, store=tmp_path / store))

    monkeypatch.setattr(_surrogate_tree, "MAX_OWNER_ROWS", 100)
    set_size_limits(batch=40 * ROW_SIZE)
    expected = run_tournament("resident")
    # Every split and transcript has more rows than an operation may read at once.
    set_size_limits(resident=50 * ROW_SIZE, materialized=256 * ROW_SIZE)
    actual = run_tournament("lazy")
    clear_worker_caches()
    assert actual["failed"] == [], [row["reason"] for row in actual["failed"]]
    assert 1100 * ROW_SIZE in [file.stat().st_size for file in tmp_path.glob("lazy/objects/*")]
    # Training on a GPU is not deterministic.
    assert actual == expected or device == "cuda"
