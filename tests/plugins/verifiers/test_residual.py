import dataclasses

import numpy as np
import pytest
import torch

from arena import Access, Answer, InputError, Suspect, Transcript
from arena_plugins.evasions.rotate import Rotate
from arena_plugins.verifiers.residual import Residual
from arena_plugins.verifiers.residual_log import ResidualLog


def make_suspect(logits):
    answer = Answer(probs=logits.softmax(1))
    return Suspect(lambda probe: answer, answer.fields)


@pytest.fixture
def synthetic_case(classifier_scenario):
    """A claim whose models' logits are sums of a task term, a dataset term and a seed term."""
    rng = torch.Generator().manual_seed(0)

    def sample_term():
        return torch.randn(1000, 4, generator=rng)

    task_term, dataset_term = 3 * sample_term(), sample_term()
    victim = task_term + dataset_term + sample_term()
    claim = dataclasses.replace(
        classifier_scenario.make_claim(),
        victim=make_suspect(victim),
        strangers=[make_suspect(task_term + sample_term() + sample_term()) for _ in range(4)],
        twins=[make_suspect(task_term + dataset_term + sample_term()) for _ in range(4)],
    )
    return claim, task_term, dataset_term, victim, sample_term


@pytest.mark.parametrize("reads", ["probs", "label"])
def test_residual_scores_innocents_near_0_and_noisy_copy_higher(synthetic_case, reads):
    claim, task_term, dataset_term, victim, sample_term = synthetic_case
    judge = Residual(reads=reads).prepare(claim)
    for innocent in (
        task_term + sample_term() + sample_term(),
        task_term + dataset_term + sample_term(),
        task_term,
    ):
        assert judge(make_suspect(innocent)) == pytest.approx(0, abs=0.07)
    assert judge(make_suspect(victim + sample_term())) > 0.15


def test_residual_scores_twin_high_without_reference_twins(synthetic_case):
    claim, task_term, dataset_term, _, sample_term = synthetic_case
    judge = Residual().prepare(dataclasses.replace(claim, twins=[]))
    assert judge(make_suspect(task_term + dataset_term + sample_term())) > 0.3


def test_residual_equals_partial_correlation_without_twins(synthetic_case):
    claim, _, _, victim, sample_term = synthetic_case
    suspect = victim + sample_term()
    regressors = np.hstack(
        [np.ones((1000, 1))] + [get_centered_log_probs(stranger) for stranger in claim.strangers]
    )
    victim_residual, suspect_residual = (
        (rows - regressors @ np.linalg.lstsq(regressors, rows, rcond=1e-6)[0]).ravel()
        for rows in (
            get_centered_log_probs(claim.victim),
            get_centered_log_probs(make_suspect(suspect)),
        )
    )
    judge = Residual().prepare(dataclasses.replace(claim, twins=[]))
    assert judge(make_suspect(suspect)) == pytest.approx(
        np.corrcoef(victim_residual, suspect_residual)[0, 1], abs=1e-4
    )


def get_centered_log_probs(model):
    log_probs = (model.query(None).probs.double() + Residual().offset).log().numpy()
    return log_probs - log_probs.mean(1, keepdims=True)


def test_residual_without_offset_is_invariant_to_temperature_and_class_bias(synthetic_case):
    claim, _, _, victim, _ = synthetic_case
    judge = Residual(offset=0).prepare(claim)
    assert judge(make_suspect(victim / 3 + torch.arange(4))) == pytest.approx(1, abs=0.01)


def test_residual_scores_constant_and_reference_models_low(synthetic_case):
    claim, *_ = synthetic_case
    judge = Residual().prepare(claim)
    for suspect in (make_suspect(torch.ones(1000, 4)), claim.strangers[0], claim.twins[0]):
        assert judge(suspect) < 0.01


def test_residual_ranks_copy_above_innocents_and_is_rotation_invariant(any_scenario):
    scenario = any_scenario
    strangers, twins = (
        [train(seed) for seed in range(1, 6)]
        for train in (scenario.train_stranger, scenario.train_twin)
    )
    judge = Residual().prepare(scenario.make_claim(strangers=strangers[2:], twins=twins[2:]))
    copy_score = judge(scenario.make_suspect(scenario.stolen_model))
    assert copy_score > max(
        judge(scenario.make_suspect(model)) for model in strangers[:2] + twins[:2]
    )
    assert judge(scenario.make_suspect(scenario.apply_evasion(Rotate()))) == pytest.approx(
        copy_score, abs=1e-3
    )


def test_residual_accepts_label_only_suspect(synthetic_case):
    claim, _, _, victim, _ = synthetic_case
    suspect = Suspect(lambda probe: Answer(label=victim.argmax(1)), {Access.LABEL})
    assert Residual().prepare(claim)(suspect) == Residual(reads="label").prepare(claim)(
        claim.victim
    )


def test_residual_requires_reference_models(classifier_scenario):
    with pytest.raises(InputError, match="at least one reference"):
        Residual().prepare(classifier_scenario.make_claim())


def test_residual_log_finds_served_errors_that_references_dispute(classifier_scenario):
    truth = torch.arange(40) % 4
    served, other_errors = (
        torch.where(torch.arange(40) // 4 == i, (truth + 1) % 4, truth) for i in (0, 1)
    )
    log = Transcript(torch.zeros(40, 1), Answer(label=served))

    def make_label_suspect(labels):
        return Suspect(lambda inputs: Answer(label=labels), {Access.LABEL}, log)

    claim = dataclasses.replace(classifier_scenario.make_claim(), twins=[make_label_suspect(truth)])
    judge = ResidualLog().prepare(claim)
    scores = [judge(make_label_suspect(labels)) for labels in (served, truth, other_errors)]
    assert scores == pytest.approx([1, 0, 0], abs=1e-6)
