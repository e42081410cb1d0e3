"""The defense `keyed-logits`, its verifier, and the evasion `key-mask`."""

from dataclasses import replace

import pytest
import torch

from arena import Access, Answer, Modality, Model, Output, Split, Suspect, Transcript
from arena_plugins.attacks.discriminant import Discriminant
from arena_plugins.attacks.knockoff import Copycat
from arena_plugins.defenses.keyed_logits import KeyedLogits, fit_whitening
from arena_plugins.evasions.key_mask import KeyMask
from arena_plugins.verifiers import keyed_logits as verifiers


class ProbabilitiesOnly(Model):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, inputs, edit=None):
        embedding, logits = self.model(inputs)
        return Output(embedding[:, :0], logits)


@pytest.fixture(scope="module", params=["embedding", "black box"])
def deployment(request, deploy, digits, victim):
    model = victim if request.param == "embedding" else ProbabilitiesOnly(victim).eval()
    return deploy(KeyedLogits(cost=0.04), victim=model, verify=digits.verify)


@pytest.fixture(scope="module")
def keys(deployment):
    rng = torch.Generator().manual_seed(1)
    return [deployment.key, *(deployment.defense.draw_key(deployment, rng) for _ in range(499))]


@pytest.fixture(scope="module")
def score_keys(deployment, keys, claim):
    fields = deployment.model.answer(claim().data.inputs[:1]).fields
    key_claim = replace(claim(deployment), victim=Suspect(deployment.model.answer, fields))
    judge = verifiers.KeyedLogits().prepare_keys(key_claim, keys)
    return lambda model, inputs: judge(
        Suspect(model.answer, {Access.LABEL}, Transcript(inputs, Answer()))
    )


def test_whitening_keeps_main_components_with_equal_variance(rng):
    sample = torch.randn(500, 6, generator=rng) * torch.tensor([9, 5, 3, 0.1, 0, 0])
    projection = fit_whitening(sample, 3)
    covariance = torch.cov((sample @ projection).T, correction=0)
    assert torch.allclose(covariance, torch.eye(3) / 3, atol=1e-4)
    assert projection[3:].abs().max() < 0.01 and fit_whitening(sample, 64).shape == (6, 4)


def test_mean_cost_on_unseen_rows_is_within_bound(digits, victim, deployment, keys, rng):
    data = digits.public
    clean_accuracy = (victim.answer(data.inputs).label == data.labels).float().mean()
    served = [replace(deployment, key=key).answer(data.inputs, rng).label for key in keys[:50]]
    assert 0.015 < clean_accuracy - (torch.stack(served) == data.labels).float().mean() <= 0.04


def test_repeated_query_gets_same_answer(digits, deployment, rng):
    inputs = digits.public.inputs[:10]
    first, second = deployment.answer(inputs.repeat(2, 1, 1, 1), rng).probs.chunk(2)
    assert torch.allclose(first, second, atol=1e-6)
    assert torch.allclose(deployment.answer(inputs[3:4], rng).probs, first[3:4], atol=1e-4)


@pytest.mark.parametrize("attack", [Copycat(), Discriminant()], ids=lambda attack: attack.name)
def test_deployed_key_outscores_other_keys_on_label_only_copy(
    attack, deployment, score_keys, run_attack, rng
):
    stolen, log = run_attack(attack, 600, lambda inputs: deployment.answer(inputs, rng))
    scores = score_keys(stolen, log.inputs)
    assert (scores >= scores[0]).float().mean() <= 0.01


def test_scores_of_independent_model_are_standard_over_keys(digits, strangers, score_keys):
    scores = score_keys(strangers[0], digits.public.inputs)
    assert scores.mean() == pytest.approx(0, abs=0.15)
    assert scores.std() == pytest.approx(1, abs=0.1)


def test_label_model_recovers_coefficients(rng):
    predictors = 2 * torch.randn(2, 20_000, 4, generator=rng)
    probs = (0.9 * predictors[0] - 0.3 * predictors[1]).softmax(1)
    labels = probs.multinomial(1, generator=rng)[:, 0]
    assert (verifiers.fit_label_model(predictors, labels) - probs).abs().max() < 0.03


def test_label_model_equals_autograd_solution():
    rng = torch.Generator().manual_seed(0)
    predictors = (3 * torch.randn(2, 400, 7, generator=rng)).log_softmax(2)
    labels = (predictors[0] + 2 * torch.randn(400, 7, generator=rng)).argmax(1)
    weights = torch.zeros(2, 1, 1, requires_grad=True)
    for _ in range(300):
        loss = torch.nn.functional.cross_entropy((weights * predictors).sum(0), labels)
        (gradient,) = torch.autograd.grad(
            loss + verifiers.RIDGE * weights.square().sum() / 2, weights
        )
        weights.data -= 0.2 * gradient
    expected = (weights.detach() * predictors).sum(0).softmax(1)
    assert (verifiers.fit_label_model(predictors, labels) - expected).abs().max() < 0.005


def test_owner_without_verify_split_calibrates_on_its_data(deploy, digits):
    first, second = (
        deploy(KeyedLogits(), verify=data) for data in (None, Split(**vars(digits.owner)))
    )
    assert first.key.feature_map.strength == second.key.feature_map.strength > 0


def test_key_mask_trains_on_unqueried_inputs_and_flips_stated_fraction(classifier_scenario):
    scenario, seen_inputs = classifier_scenario, []

    class RecordingModel(Model):
        def forward(self, inputs, edit=None):
            seen_inputs.append(inputs)
            return scenario.victim(inputs)

    plain, masked = (
        scenario.apply_evasion(KeyMask(flips=flips), RecordingModel(), query_count=1200)
        for flips in (0, 0.2)
    )
    assert torch.equal(torch.cat(seen_inputs), scenario.public.inputs[1200:].repeat(2, 1))
    inputs = scenario.verify.inputs
    flipped = plain.answer(inputs).label != masked.answer(inputs).label
    assert flipped.float().mean() == pytest.approx(0.2, abs=0.05)


def test_key_mask_shifts_only_with_three_classes():
    assert "3 classes with flips=0.1, got 2" in KeyMask().unfit(Modality(2))
    assert KeyMask(flips=0).unfit(Modality(2)) is KeyMask().unfit(Modality(3)) is None
