"""Evasions that change a copy's weights: what each removes, and that accuracy remains."""

import copy

import pytest
import torch
from torch.nn import functional as F

from arena import Answer, Thief, Transcript
from arena_plugins.common.adversarial import compute_pgd_examples
from arena_plugins.defenses.backdoor import Backdoor
from arena_plugins.defenses.dawn import Dawn
from arena_plugins.evasions.adversarial_training import AdversarialTraining
from arena_plugins.evasions.cross_filter import CrossFilter
from arena_plugins.evasions.cse import Cse
from arena_plugins.evasions.fine_prune import FinePrune
from arena_plugins.evasions.fine_tune import FineTune
from arena_plugins.evasions.quantize import Quantize
from arena_plugins.evasions.redistill import Redistill
from arena_plugins.evasions.removalnet import RemovalNet
from arena_plugins.verifiers.dawn import find_logged_triggers


def compute_accuracy(model, split):
    return float((model.answer(split.inputs).label == split.labels).float().mean())


@pytest.fixture
def thief(digits, trainer, rng):
    return Thief(
        modality=digits.modality,
        pool=digits.public.inputs,
        draw=lambda count: digits.draw(count, rng),
        trainer=trainer.but(seed=5),
        rng=rng,
        labelled=digits.public[:500],
    )


@pytest.fixture
def evade(thief, digits):
    """A function that applies an evasion to a copy of a model, which must stay accurate."""

    def apply_evasion(evasion, model, transcript=None):
        evaded_model = evasion.evade(copy.deepcopy(model), transcript, thief)
        assert compute_accuracy(evaded_model, digits.test) > 0.9
        return evaded_model

    return apply_evasion


@pytest.fixture(scope="module")
def backdoor_deployment(deploy):
    return deploy(Backdoor())


@pytest.mark.parametrize("evasion", [FineTune(), Redistill()], ids=lambda evasion: evasion.name)
def test_evasion_removes_a_backdoor_from_the_victims_own_weights(
    evasion, evade, backdoor_deployment
):
    deployment = backdoor_deployment
    assert compute_accuracy(deployment.model, deployment.key) > 0.9
    assert compute_accuracy(evade(evasion, deployment.model), deployment.key) < 0.5


def test_quantize_rounds_each_unit_to_its_grid(evade, victim):
    model = evade(Quantize(bits=3), victim)
    for before, after in zip(victim.parameters(), model.parameters(), strict=True):
        if before.ndim > 1:
            assert max(len(row.unique()) for row in after) <= 7
            assert ((after - before).abs() <= before.abs().amax(1, keepdim=True) / 6 + 1e-6).all()


def test_fine_prune_zeroes_the_least_active_units(evade, victim, digits):
    before, after = (
        model.predict(digits.public.inputs).embedding.abs().mean(0)
        for model in (victim, evade(FinePrune(), victim))
    )
    is_pruned = after == 0
    assert is_pruned.float().mean() > 0.25 and before[is_pruned].max() <= before[~is_pruned].min()


def test_adversarial_training_raises_robust_accuracy(evade, victim, digits, rng):
    images, labels, accuracies = digits.test.inputs, digits.test.labels, []
    for model in (victim, evade(AdversarialTraining(epsilon=0.1, epochs=10), victim)):
        examples = compute_pgd_examples(model, images, labels, 0.1, 10, rng)
        assert (examples - images).abs().max() <= 0.1 + 1e-6
        accuracies.append((model.answer(examples).label == labels).float().mean())
    assert accuracies[1] > accuracies[0] + 0.1


def test_removalnet_moves_features_and_outputs_more_than_fine_tuning(evade, victim, digits):
    original = victim.answer(digits.test.inputs)
    removed, tuned = (
        evade(evasion, victim).answer(digits.test.inputs)
        for evasion in (RemovalNet(steps=100), FineTune(rate=0.3))
    )
    assert removed.embedding.dist(original.embedding) > 2 * tuned.embedding.dist(original.embedding)
    assert removed.probs.dist(original.probs) > tuned.probs.dist(original.probs)


def test_cross_filter_discards_dawns_triggers(evade, victim, digits, deploy, trainer, rng):
    deployment, inputs = deploy(Dawn(rate=0.05)), digits.public.inputs
    log = Transcript(inputs, deployment.answer(inputs, rng))
    model = trainer.with_step_count(300).imitate(inputs, log.answer)
    triggers = find_logged_triggers(deployment.key, log)
    assert compute_accuracy(model, triggers) > 0.9
    assert compute_accuracy(evade(CrossFilter(), model, log), triggers) < 0.2


def test_cse_removes_a_target_that_is_mixed_into_some_embeddings(thief, digits, rng):
    inputs = digits.public.inputs
    clean = F.normalize((inputs.flatten(1) - 0.3) @ torch.randn(64, 200, generator=rng))
    target = F.normalize(torch.randn(200, generator=rng), dim=0)
    is_marked = torch.arange(len(inputs)) % 10 == 0
    served = F.normalize(clean.lerp(target, 0.6 * is_marked[:, None]))
    cleaned = Cse(directions=2).clean_embeddings(
        Transcript(inputs, Answer(embedding=served)), thief
    )
    assert (served @ target)[is_marked].mean() > 0.8 and (cleaned @ target)[is_marked].mean() < 0.2
    assert F.cosine_similarity(cleaned, clean)[~is_marked].mean() > 0.9
