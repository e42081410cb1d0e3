import itertools
import threading
from types import SimpleNamespace

import cloudpickle
import pandas as pd
import pytest
import torch

import arena
from arena import Access, Attack, Defense, Deployment, Transcript, Verifier
from arena.jobs import transcripts
from arena.jobs.deployment import train_victim
from arena.jobs.null_models import get_stranger_indices


def test_results_are_complete_and_round_trip_through_json(baseline_results, tmp_path):
    assert not baseline_results["failed"]
    assert len(baseline_results["thefts"]) == 2 * 2 * 2
    assert all(row["queries"] == 200 and row["useful"] for row in baseline_results["thefts"])
    assert len(pd.DataFrame(baseline_results["ownership"])) == 3 * 2
    assert [(row["defense"], row["verifier"]) for row in baseline_results["skipped"]] == [
        ("none", "trigger")
    ]
    (tmp_path / "results.json").write_text(baseline_results.to_json())
    assert arena.Results.load(tmp_path) == baseline_results


def test_trigger_verifier_detects_exact_copy_of_watermarked_model(baseline_results):
    rows = [row for row in baseline_results["scores"] if row["judge"] == "trigger"]
    copies = [row for row in rows if row["role"] == "copy"]
    assert len(copies) == 2 and all(row["p_value"] <= 0.2 for row in copies)
    assert max(row["score"] for row in rows if row["role"] == "held-out") < 0.3


def test_repeated_run_executes_no_job(run_tournament, baseline_results):
    repeated_results = run_tournament()
    assert repeated_results.jobs["run"] == 0
    assert repeated_results.tables == baseline_results.tables


def test_added_attack_trains_only_its_own_models(
    run_tournament, baseline_results, small_spec, strip_timings
):
    extended_results = run_tournament(attacks=[*small_spec["attacks"], "distill[kl=0.5]"])
    assert extended_results.jobs["trained"] == 2 * 2
    for name in ("thefts", "scores", "ownership", "monitoring"):
        existing_rows = [
            row
            for row in strip_timings(extended_results)[name]
            if row["attack"] != "distill[kl=0.5]"
        ]
        assert existing_rows == strip_timings(baseline_results)[name]


def test_results_are_independent_of_spec_order_and_worker_count(
    run_tournament, baseline_results, small_spec, strip_timings, tmp_path
):
    reversed_lists = {
        key: value[::-1] for key, value in small_spec.items() if isinstance(value, list)
    }
    results = run_tournament(**reversed_lists, workers=2, store=tmp_path)
    assert results.jobs["cached"] == 0
    assert strip_timings(results) == strip_timings(baseline_results)


class ConstantVerifier(Verifier):
    name = "constant"

    def prepare(self, claim):
        return lambda suspect: 1.0


def test_constant_verifier_has_no_positives(run_tournament):
    for row in run_tournament(verifiers=[ConstantVerifier], monitors=[])["ownership"]:
        assert (row["tpr"], row["fpr"], row["twin_fpr"], row["auc"]) == (0, 0, 0, 0.5)


class NoiseVerifier(Verifier):
    name = "noise"
    captured: bool

    def prepare(self, claim):
        rng = claim.rng if self.captured else None
        return lambda suspect: float(torch.rand((), generator=rng))


def test_noise_verifier_positive_rate_is_near_alpha(run_tournament):
    verifiers = [NoiseVerifier(captured=True), NoiseVerifier(captured=False)]
    results = run_tournament(
        defenses=["none"],
        attacks=["copycat"],
        verifiers=verifiers,
        monitors=[],
        seeds=list(range(25)),
        training={"epochs": 0.1, "min_steps": 0},
    )
    assert len({row["score"] for row in results["scores"]}) == len(results["scores"])
    verdicts = [row["p_value"] <= 0.2 for row in results["scores"] if row["p_value"] is not None]
    assert sum(verdicts) / len(verdicts) == pytest.approx(0.2, abs=0.07)


class GlobalStateMutatingAttack(Attack):
    name = "mutates-global-state"

    def steal(self, oracle, thief):
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)


def test_job_restores_global_torch_state(run_tournament):
    run_tournament(
        defenses=["none"], attacks=[GlobalStateMutatingAttack], verifiers=[], monitors=[]
    )
    assert torch.get_default_dtype() == torch.float32 and torch.is_grad_enabled()


class RetrainingDefense(Defense):
    name = "retrained"
    trains = True

    def deploy(self, owner):
        labels, loss = owner.data.labels, owner.modality.loss
        model = owner.train(lambda model, batch, indices: loss(model, batch, labels[indices]))
        matches_victim = all(map(torch.equal, model.parameters(), owner.victim.parameters()))
        return Deployment(self, model) if matches_victim else None


def test_owner_train_reuses_victim_initial_weights_and_batch_order(run_tournament):
    results = run_tournament(defenses=[RetrainingDefense], attacks=[], verifiers=[], monitors=[])
    assert [row["accuracy_drop"] for row in results["deployments"]] == [0, 0]


class TrueLabelAttack(Attack):
    """Uses half of its query budget, and trains only on ground-truth labels."""

    name = "lazy"

    def true_labels(self):
        return 150

    def steal(self, oracle, thief):
        oracle.query(thief.draw(oracle.budget // 2))
        return thief.trainer.train(thief.labelled)


def test_true_labels_alone_earn_no_utility_and_benign_clients_match_query_count(run_tournament):
    results = run_tournament(defenses=["none"], attacks=[TrueLabelAttack], verifiers=[])
    for row in results["thefts"]:
        assert row["accuracy"] == row["no_query_accuracy"] > 0.7 > 0.2 > row["baseline"]
        assert (row["utility"], row["true_labels"]) == (0, 150)
    assert {row["against"] for row in results["scores"]} == {"100 queries"}


@pytest.mark.parametrize("name", ["owner", "public", "verify", "test"])
def test_digits_splits_are_disjoint_and_stratified(digits, name):
    def get_row_set(split_name):
        return set(digits.modality.rows(getattr(digits, split_name).inputs))

    other_names = {"owner", "public", "verify", "test"} - {name}
    assert not any(get_row_set(name) & get_row_set(other_name) for other_name in other_names)
    class_counts = getattr(digits, name).labels.bincount()
    assert class_counts.max() - class_counts.min() <= 5


def test_null_pools_and_deployments_share_no_model(small_spec):
    plan = arena.plan(small_spec, verifiers=["residual"])._plan
    roles = {model.key["role"] for model in plan.innocents.values()}
    assert roles == {"reference", "reference-twin", "held-out", "twin", "decoy"}
    seeds = [job.seed for job in plan.graph.jobs.values() if job.function is train_victim]
    seeds += [plan.graph.jobs[model.ref.key].seed for model in plan.innocents.values()]
    assert len(set(seeds)) == len(seeds) == 5 + 9


def test_get_stranger_indices_separates_references_if_rows_suffice():
    reference_indices, other_indices = (
        get_stranger_indices(35_000, 10_000, is_reference) for is_reference in (True, False)
    )
    assert not set(reference_indices) & set(other_indices)
    assert min(len(reference_indices), len(other_indices)) >= 10_000
    assert get_stranger_indices(600, 500, True) == range(600)


def test_transcript_round_trip_preserves_order(digits, victim, rng):
    public_inputs = digits.public.inputs
    for public_count, novel_count in itertools.product((0, 7), (0, 5)):
        if public_count + novel_count:
            inputs = torch.cat(
                [public_inputs[:public_count], torch.rand(novel_count, 1, 8, 8, generator=rng)]
            )
            inputs = inputs[torch.randperm(len(inputs), generator=rng)]
            context = SimpleNamespace(
                data=digits, device="cpu", get_derived=lambda _, compute, __: compute()
            )
            packed = transcripts.pack_transcript(context, Transcript(inputs, victim.answer(inputs)))
            assert len(packed[1]) == novel_count if novel_count else packed[1] is None
            context.load_artifact = lambda *_, packed=packed: packed
            assert torch.equal(transcripts.load_transcript(context, None).inputs, inputs)


class LabelsOnlyDefense(Defense):
    name = "labels-only"
    serves = {Access.LABEL}


def test_run_skips_incompatible_pairing(run_tournament):
    results = run_tournament(defenses=[LabelsOnlyDefense], verifiers=[], monitors=[])
    assert {row["attack"] for row in results["thefts"]} == {"copycat"}
    assert results["skipped"][0]["reason"] == "knockoff reads probs, and only label is served"


def test_local_component_pickles_without_enclosing_locals(small_spec):
    unpicklable_lock = threading.RLock()

    class LocalDefense(Defense):
        name = "local"

    with unpicklable_lock:
        jobs = arena.plan(small_spec, defenses=[LocalDefense])._plan.graph.jobs.values()
        (job, *_) = (job for job in jobs if "defense" in job.arguments)
        assert cloudpickle.loads(cloudpickle.dumps(job)).arguments["defense"].name == "local"
