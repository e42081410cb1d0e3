"""The control test with other keys on the victim's own model."""

import re

import pytest
import torch

import arena
from arena_plugins.backbones.blackbox import Blackbox
from arena_plugins.defenses.keyed_logits import SHIFT_KEY, KeyedLogits

SPEC = {
    "tasks": ["digits"],
    "defenses": ["keyed-logits[cost=0.05]"],
    "attacks": ["knockoff"],
    "verifiers": ["keyed-logits"],
    "monitors": [],
    "seeds": list(range(6)),
    "alpha": 0.001,
    "null": {"held_out": 2, "twins": 1, "decoys": 1},
    "training": {"epochs": 1, "min_steps": 100},
}


class KeyIndex(arena.KeyVerifier):
    """Scores a key by its index, after asserting that nothing reveals the deployed one."""

    name = "key-index"
    needs_key = SHIFT_KEY
    reads_log = True

    def prepare_keys(self, claim, keys):
        assert claim.deployment.key is None
        scores = torch.arange(len(keys)).float()

        def score_keys(suspect):
            assert len(suspect.log) and not suspect.log.answer.fields
            return scores

        return score_keys


class SingleScore(KeyIndex):
    name = "single-score"

    def prepare_keys(self, claim, keys):
        return lambda suspect: torch.zeros(1)


class RepeatedKey(KeyedLogits):
    name = "repeated-key"

    def draw_key(self, deployment, rng):
        return deployment.key


def run_spec(**overrides):
    return arena.run(SPEC, workers=0, device="cpu", **overrides)


@pytest.fixture(scope="module")
def results():
    results = run_spec(verifiers=["keyed-logits", KeyIndex])
    assert results["failed"] == []
    return results


def test_thefts_reach_p_value_of_one_in_thousand_and_no_innocent_does(results):
    (row,) = (row for row in results["ownership"] if row["verifier"] == "keyed-logits")
    assert (row["calibration"], row["tpr"]) == ("keys", 1)
    assert [row[f"{kind}fpr"] for kind in ("", "twin_", "decoy_", "other_copy_")] == [0] * 4


def test_controls_train_no_model():
    jobs = arena.plan(SPEC)._plan.graph.jobs.values()
    assert sum(job.function.__name__ == "train_victim" for job in jobs) == len(SPEC["seeds"])


def test_deployed_key_has_random_index(results):
    rows = [row for row in results["scores"] if row["judge"] == "key-index"]
    assert len({row["score"] for row in rows}) == len(SPEC["seeds"])
    assert all(row["p_value"] == pytest.approx(1 - row["score"] / 1000) for row in rows)


def test_site_says_that_controls_are_keys(results):
    pages = arena.render(results, "html")
    assert any(re.search(r'"by_keys": ?true', str(content)) for content in pages.values())
    assert any("calibrated on other keys" in str(content) for content in pages.values())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"verifiers": [SingleScore]}, "must be a tensor of shape [1000]"),
        ({"defenses": [RepeatedKey]}, "returned None or the deployed key"),
    ],
)
def test_invalid_plugin_output_fails_job(overrides, message):
    assert message in run_spec(seeds=[0], **overrides)["failed"][0]["reason"]


def test_too_few_keys_are_refused():
    with pytest.raises(arena.InputError, match=r"null\.keys = 999 can never give"):
        run_spec(null={"keys": 999})


def test_black_box_is_wrapped_within_estimated_calls(plan_blackbox):
    def predict(rows):
        probs = torch.tensor((rows["Dose"] / 1500 + rows["Age"] / 10).to_numpy() - 6).sigmoid()
        return torch.stack([1 - probs, probs], 1).numpy()

    victim = Blackbox(predict=predict, returns="probs", inputs="frame")
    tournament = plan_blackbox(victim, defenses=["keyed-logits"], verifiers=["keyed-logits"])
    (estimate,) = tournament.estimate_calls()
    results = tournament.play(workers=0)
    assert results["failed"] == [] and results["ownership"][0]["calibration"] == "keys"
    assert 0 < tournament.estimate_calls()[0]["earlier_calls"] <= estimate["upper_bound"]
