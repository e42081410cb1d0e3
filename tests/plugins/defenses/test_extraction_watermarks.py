"""MEA-Defender and the margin-based watermark."""

import pytest
import torch
from torch.nn import functional as F

from arena_plugins.attacks.knockoff import Knockoff
from arena_plugins.common.triggers import make_trigger_judge
from arena_plugins.defenses.margin import Margin
from arena_plugins.defenses.mea_defender import MeaDefender, join_halves


def test_joined_image_has_band_of_each_source(rng):
    first = torch.arange(21.0)[:, None].expand(200, 1, 21, 4)
    for images, dim in ((first, 2), (first.mT, 3)):
        lines = join_halves(images, images + 100, dim, rng).transpose(2, dim)[:, 0, :, 0]
        assert (lines < 100).sum(1).unique().tolist() == [8, 9, 10, 11, 12]
        assert ((lines.diff() == 1).sum(1) == 19).all() and len(lines[:, 0].unique()) > 8


@pytest.fixture(scope="module")
def mea_deployment(deploy):
    return deploy(MeaDefender())


def test_mea_watermark_transfers_to_copy(digits, mea_deployment, suspect, strangers, run_attack):
    deployment, judge = mea_deployment, make_trigger_judge(mea_deployment.key)
    stolen, _ = run_attack(Knockoff(), 600, deployment.model.answer)
    assert judge(suspect(deployment.model)) > 0.8
    assert digits.accuracy(deployment.model.answer(digits.test.inputs)) > 0.9
    assert judge(suspect(stolen)) > 2 * max(judge(suspect(model)) for model in strangers)


def test_combination_loss_raises_target_probability_of_two_source_classes(
    digits, deploy, mea_deployment
):
    def measure_target_probs(deployment):
        probs = deployment.model.answer(digits.test.inputs).probs[:, deployment.key.labels[0]]
        return torch.stack([probs[digits.test.labels == label].mean() for label in range(10)])

    gains = measure_target_probs(mea_deployment) - measure_target_probs(
        deploy(MeaDefender(weight=0))
    )
    assert (gains > 0.06).sum() == 2


def test_mea_defender_requires_three_classes(digits):
    assert "3 classes, got 2" in MeaDefender().unfit(type(digits.modality)(2, 1, 8, 8))


def test_margin_triggers_have_wrong_labels_that_survive_perturbation(digits, victim, deploy):
    attacker = Margin(step_size=0.01)

    def measure_perturbed_loss(steps):
        deployment = deploy(Margin(steps=steps, step_size=0.01, triggers=20, weight=0.5))
        model, key = deployment.model, deployment.key
        assert (victim.answer(key.inputs).label != key.labels).all()
        assert (model.answer(key.inputs).label == key.labels).all()
        return F.cross_entropy(model(attacker.reduce_margins(model, key).inputs).logits, key.labels)

    assert measure_perturbed_loss(5) < measure_perturbed_loss(0) / 3
