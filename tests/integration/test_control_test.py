"""Whole tournaments under the control test."""

import itertools

import pytest
from integration.control_spec import SEED_COUNT, SPEC

import arena
from arena import Access


class Memorization(arena.Verifier):
    """The suspect's error on the owner's data, where twins make none. It ignores the victim."""

    name = "memorization"
    access = {Access.PROBS}

    def prepare(self, claim):
        data = claim.data[:100]
        return lambda suspect: (
            -float(suspect.query(data.inputs).probs[range(100), data.labels].mean())
        )


class LogSize(arena.Verifier):
    """Sees the same queries under every deployment only if they are replayed."""

    name = "log-size"
    reads_log = True

    def prepare(self, claim):
        return lambda suspect: float(suspect.log.inputs.sum())


class LogOwner(arena.Verifier):
    """0 if the log holds the answers of this verifier's own deployment."""

    name = "log-owner"
    reads_log = True

    def prepare(self, claim):
        model = claim.deployment.model
        return lambda suspect: float(
            (model.answer(suspect.log.inputs[:8]).probs - suspect.log.answer.probs[:8]).abs().max()
        )


class LogFields(arena.Verifier):
    name = "log-fields"
    reads_log = True
    log_access = {Access.LABEL}

    def prepare(self, claim):
        return lambda suspect: float(suspect.log.answer.fields == {Access.LABEL})


class CallOrder(arena.Verifier):
    """Scores lower at each call, which would favour whichever deployment is scored first."""

    name = "call-order"

    def prepare(self, claim):
        def count_down(suspect):
            from arena.jobs.context import DERIVED_CACHE

            # The judge is stored by value, so the counter must be in an imported module.
            return -next(DERIVED_CACHE.get_or_compute("call count", itertools.count))

        return count_down


@pytest.fixture(scope="module")
def results():
    verifiers = [Memorization, LogSize, LogOwner, LogFields, CallOrder, "residual"]
    results = arena.run(SPEC, verifiers=verifiers, workers=0, device="cpu")
    assert results["failed"] == []
    return results


def get_match(results, verifier):
    (row,) = (row for row in results["ownership"] if row["verifier"] == verifier)
    return row


@pytest.mark.parametrize("verifier", ["memorization", "log-size"])
def test_verifier_that_ignores_victim_detects_no_theft(results, verifier):
    row = get_match(results, verifier)
    assert (row["calibration"], row["tpr"], row["copy_tpr"]) == ("controls", 0, 0)


def test_verifier_that_ignores_victim_still_has_its_auc(results):
    assert get_match(results, "memorization")["twin_auc"] > 0.9


def test_order_of_scoring_favours_no_deployment(results):
    stolen = [r for r in results["scores"] if (r["judge"], r["role"]) == ("call-order", "stolen")]
    first_scored = {
        row["control_scores"].index(max(filter(None, row["control_scores"]))) for row in stolen
    }
    assert len(first_scored) > 2 and len({row["p_value"] for row in stolen}) > 2


def test_each_control_gets_its_own_answers_to_replayed_queries(results):
    for row in results["scores"]:
        if (row["judge"], row["role"]) == ("log-owner", "stolen"):
            assert max(score or 0 for score in [row["score"], *row["control_scores"]]) < 1e-5


def test_victim_and_controls_get_only_fields_of_log_access(results):
    rows = [r for r in results["scores"] if (r["judge"], r["role"]) == ("log-fields", "stolen")]
    assert {score for row in rows for score in [row["score"], *row["control_scores"]]} == {1, None}


def test_each_log_is_tested_with_sample_of_each_kind_of_innocent(results):
    def count_innocents(judge):
        rows = [row for row in results["scores"] if row["judge"] == judge and row["seed"] == 0]
        return [sum(row["role"] == role for row in rows) for role in ("held-out", "twin", "decoy")]

    assert count_innocents("log-size") == [2, 1, 1]
    assert count_innocents("residual") == [4, 2, 2]
    row = get_match(results, "log-size")
    assert [row["n_held_out"], row["n_twins"], row["n_decoys"]] == [4, 2, 2]


def test_residual_detects_copies_and_accuses_alpha_of_innocents(results):
    row = get_match(results, "residual")
    assert row["tpr"] >= 0.9 and row["copy_tpr"] == 1
    # With every deployment a victim, each innocent is accused by exactly one of them.
    assert [row[name] for name in ("fpr", "twin_fpr", "decoy_fpr")] == [1 / SEED_COUNT] * 3
    assert row["other_copy_fpr"] == pytest.approx((1 - row["tpr"]) / (SEED_COUNT - 1), abs=1e-6)
    assert results["defenders"][0]["judge"] == "residual"


def test_p_value_follows_from_published_control_scores(results):
    stolen = [r for r in results["scores"] if (r["judge"], r["role"]) == ("residual", "stolen")]
    assert len(stolen) == SEED_COUNT
    for row in stolen:
        controls = list(row["control_scores"])
        assert controls.pop(row["seed"]) is None
        assert row["p_value"] == (1 + sum(score >= row["score"] for score in controls)) / SEED_COUNT


def test_control_is_same_deployment_as_victim_of_its_seed(results):
    subset = arena.run(SPEC, verifiers=["residual"], seeds=[3, 7], workers=0, device="cpu")
    assert subset.jobs["trained"] == 0
    assert {row["seed"] for row in subset["deployments"]} == {3, 7}
    assert all(row in results["scores"] for row in subset["scores"] if row["role"] == "copy")


class FailsOnControls(arena.Defense):
    name = "fails-on-controls"
    allowed_seed: int

    def deploy(self, owner):
        if owner.trainer.seed != self.allowed_seed:
            raise ValueError("control")
        return super().deploy(owner)


def test_failed_control_leaves_only_its_verifier_incomplete():
    plan = arena.plan(SPEC, verifiers=[], seeds=[0])._plan
    defense = FailsOnControls(allowed_seed=plan.graph.jobs[plan.deployments[0].victim.key].seed)
    results = arena.run(SPEC, defenses=[defense], verifiers=["agreement"], seeds=[0], workers=0)
    unranked = {row["judge"]: row["unranked"] for row in results["defenders"]}
    assert unranked == {None: None, "agreement": "incomplete"} and results["ownership"] == []


class LogEraser(arena.Verifier):
    name = "log-eraser"
    reads_log = True

    def prepare(self, claim):
        return lambda suspect: float(suspect.query(suspect.log.inputs.zero_()).label.sum())


class CachedAnswerErrors(arena.Verifier):
    name = "cached-answer-errors"
    reads_log = True

    def prepare(self, claim):
        def count_errors(suspect):
            inputs = suspect.log.inputs
            return float((suspect.query(inputs).label != suspect.query(inputs.clone()).label).sum())

        return count_errors


def test_verifier_that_modifies_log_does_not_change_cached_answers(run_tournament):
    verifiers = [LogEraser, CachedAnswerErrors]
    results = run_tournament(
        defenses=["none"], attacks=["copycat"], verifiers=verifiers, monitors=[]
    )
    assert {row["verifier"] for row in results["failed"]} == {"log-eraser"}
    assert {row["score"] for row in results["scores"]} == {0}
