"""Evasions: their effect on verifier scores and on the stolen model's utility."""

import copy
import pickle

import pytest
import torch
from torch.nn import functional as F

from arena import Answer
from arena_plugins.evasions.decorrelate import Decorrelate, estimate_accuracy_drop
from arena_plugins.evasions.fine_tune import FineTune
from arena_plugins.evasions.prune import Prune
from arena_plugins.evasions.rotate import Rotate
from arena_plugins.evasions.whiten import Whiten
from arena_plugins.verifiers.cka import Cka
from arena_plugins.verifiers.credit import Credit


def compute_score(verifier, scenario, model):
    return verifier.prepare(scenario.make_claim())(scenario.make_suspect(model))


@pytest.mark.parametrize("evasion", [Rotate(), Whiten()], ids=lambda evasion: evasion.name)
def test_embedding_transform_preserves_logits_and_lowers_ksg_score(any_scenario, evasion):
    scenario, inputs = any_scenario, any_scenario.verify.inputs
    evaded_model = scenario.apply_evasion(evasion)
    assert torch.equal(
        evaded_model.predict(inputs).logits, scenario.stolen_model.predict(inputs).logits
    )
    assert compute_score(Credit(), scenario, evaded_model) < compute_score(
        Credit(), scenario, scenario.stolen_model
    )


def test_rotate_preserves_distances(any_scenario):
    models = (any_scenario.stolen_model, any_scenario.apply_evasion(Rotate()))
    before, after = (
        torch.pdist(model.predict(any_scenario.verify.inputs[:50]).embedding) for model in models
    )
    torch.testing.assert_close(before, after)


def test_whiten_gives_unit_covariance_and_inverts_edited_embeddings(classifier_scenario):
    scenario, inputs = classifier_scenario, classifier_scenario.public.inputs
    evaded_model = scenario.apply_evasion(Whiten())
    embedding, logits = evaded_model.predict(inputs)
    torch.testing.assert_close(embedding.T.cov(), torch.eye(16), atol=0.01, rtol=0)
    edited_output = evaded_model.predict(inputs[:2], edit=lambda _: embedding[5:7])
    torch.testing.assert_close(edited_output.logits, logits[5:7], atol=1e-3, rtol=0)


def test_decorrelate_lowers_cka_within_max_drop(classifier_scenario):
    scenario = classifier_scenario
    evaded_model = scenario.apply_evasion(Decorrelate(max_drop=0.03, rounds=5))
    assert (
        compute_score(Cka(), scenario, evaded_model)
        < compute_score(Cka(), scenario, scenario.stolen_model) - 0.1
    )
    assert (
        scenario.compute_accuracy(evaded_model)
        > scenario.compute_accuracy(scenario.stolen_model) - 0.03
    )


def test_decorrelate_lowers_cka_further_with_larger_max_drop(embedding_scenario):
    scenario, inputs = embedding_scenario, embedding_scenario.public.inputs[:1000]
    scores = []
    for max_drop in (0, 0.1, 0.5):
        evaded_model = scenario.apply_evasion(Decorrelate(max_drop=max_drop, rounds=4))
        assert (
            estimate_accuracy_drop(
                scenario.stolen_model.answer(inputs), evaded_model.answer(inputs)
            )
            <= max_drop + 1e-6
        )
        scores.append(compute_score(Cka(), scenario, evaded_model))
    assert scores[0] > scores[1] > scores[2]


def test_decorrelate_keeps_model_for_single_row_transcript(classifier_scenario):
    scenario, inputs = copy.copy(classifier_scenario), classifier_scenario.verify.inputs
    scenario.transcript = scenario.transcript[:1]
    evaded_model = scenario.apply_evasion(Decorrelate(rounds=1, max_drop=1))
    assert torch.equal(
        evaded_model.answer(inputs).embedding, scenario.stolen_model.answer(inputs).embedding
    )


def test_estimate_accuracy_drop_returns_lost_probability():
    before = Answer(probs=torch.tensor([[0.7, 0.3], [0.1, 0.9]]))
    assert estimate_accuracy_drop(before, Answer(label=torch.tensor([1, 1]))) == pytest.approx(0.2)


def test_fine_tune_lowers_loss_on_true_labels(any_scenario):
    scenario, labelled = any_scenario, any_scenario.public[:200]
    tuned_model = scenario.apply_evasion(FineTune(labels=200))
    loss_after, loss_before = (
        scenario.modality.loss(model, labelled.inputs, labelled.labels)
        for model in (tuned_model, scenario.stolen_model)
    )
    assert loss_after < loss_before


@pytest.mark.parametrize("epochs", [0, 2])
def test_prune_keeps_smallest_weights_at_zero(any_scenario, epochs):
    pruned_model = pickle.loads(
        pickle.dumps(any_scenario.apply_evasion(Prune(amount=0.75, epochs=epochs)))
    )
    for old_weight, new_weight in zip(
        any_scenario.stolen_model.parameters(), pruned_model.parameters(), strict=True
    ):
        if old_weight.ndim > 1 and old_weight.numel():
            assert float((new_weight == 0).float().mean()) == 0.75
            assert (
                old_weight[new_weight == 0].abs().max() <= old_weight[new_weight != 0].abs().min()
            )


def test_prune_retraining_reduces_output_error(classifier_scenario):
    scenario, inputs = classifier_scenario, classifier_scenario.verify.inputs
    pruned_error, retrained_error = (
        F.l1_loss(model.answer(inputs).probs, scenario.stolen_model.answer(inputs).probs)
        for model in (
            scenario.apply_evasion(Prune(amount=0.75, epochs=epochs)) for epochs in (0, 2)
        )
    )
    assert retrained_error < pruned_error
