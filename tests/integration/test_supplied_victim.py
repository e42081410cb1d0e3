"""Calibration for a victim that cannot be retrained: by other keys, or else by pools."""

import dataclasses

import pytest
import torch
from integration.control_spec import SPEC

import arena
from arena_plugins.backbones.mlp import Mlp
from arena_plugins.tasks.digits import Digits


class SuppliedDigits(Digits):
    name = "supplied-digits"

    def load(self, data_dir, seed):
        data = super().load(data_dir, seed)
        trainer = arena.Trainer(data.modality, Mlp(), data.recipe, 0, torch.device("cpu"))
        return dataclasses.replace(data, victim=trainer.train(data.owner))


def test_defense_with_random_key_has_controls():
    results = arena.run(
        SPEC,
        tasks=[SuppliedDigits],
        defenses=["dawn[rate=0.1]"],
        attacks=["knockoff"],
        verifiers=["dawn"],
        seeds=[0, 1],
        alpha=0.2,
        null={"held_out": 1, "twins": 0, "decoys": 0},
        training={"epochs": 1, "min_steps": 200},
        workers=0,
        device="cpu",
    )
    (row,) = results["ownership"]
    assert (row["calibration"], row["tpr"]) == ("controls", 1)


def test_verifiers_without_controls_fall_back_to_pools():
    results = arena.run(
        SPEC,
        tasks=[SuppliedDigits],
        defenses=["dawn[rate=0.1]", "credit"],
        attacks=["knockoff"],
        verifiers=["dawn", "agreement", "credit[n=50]"],
        seeds=[0],
        alpha=0.2,
        null=SPEC["null"] | {"calibration": 4},
        training={"epochs": 1, "min_steps": 20},
        only={"agreement": ["credit"]},
        workers=0,
        device="cpu",
    )
    calibrations = {row["verifier"]: row["calibration"] for row in results["ownership"]}
    assert calibrations == {"dawn": "controls", "agreement": "pool", "credit[n=50]": "pool"}
    rows = [row for row in results["scores"] if row["judge"] == "agreement"]
    pools = [
        [row["score"] for row in rows if row["role"] == role]
        for role in ("calibration", "calibration-twin", "calibration-decoy")
    ]
    assert list(map(len, pools)) == [4, 4, 4]
    for row in rows:
        if not row["role"].startswith("calibration"):
            counts = [sum(score >= row["score"] for score in pool) for pool in pools]
            assert row["p_value"] == (1 + max(counts)) / 5


def test_pool_fallback_rejects_pool_that_cannot_reach_alpha():
    with pytest.raises(arena.InputError, match=r"null\.calibration = 4 .* at least 9"):
        arena.plan(SPEC, tasks=[SuppliedDigits], verifiers=["agreement"], null={"calibration": 4})


class ConstantKey(arena.Defense):
    name = "constant-key"
    makes_key = "triggers"

    def deploy(self, owner):
        return arena.Deployment(self, owner.victim, owner.data[:5])


def test_identical_controls_are_reported():
    keys = {"tasks": [SuppliedDigits], "defenses": [ConstantKey], "verifiers": ["trigger"]}
    null = {"held_out": 1, "twins": 0, "decoys": 0}
    results = arena.run(SPEC, **keys, seeds=[0], alpha=0.5, null=null, workers=0)
    assert ["has_random_key" in row["reason"] for row in results["failed"]] == [True]
    unranked = {row["judge"]: row["unranked"] for row in results["defenders"]}
    assert unranked["trigger"] == "incomplete"
