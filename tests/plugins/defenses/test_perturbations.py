"""Defenses that perturb the served probabilities."""

import dataclasses
import itertools
import math

import pytest
import torch
from torch.nn import functional as F

from arena import Access, Answer, Deployment, Model, Output
from arena_plugins.attacks.knockoff import Copycat, Knockoff
from arena_plugins.defenses.adaptive_misinformation import (
    AdaptiveMisinformation,
    calibrate_tau,
    reverse_cross_entropy_loss,
)
from arena_plugins.defenses.mad import Mad, find_max_deviation_tie, find_max_deviation_vertex
from arena_plugins.defenses.reverse_sigmoid import ReverseSigmoid, compute_label_flip_beta
from arena_plugins.defenses.top1 import Top1

DEFENSES = [Top1(), ReverseSigmoid(), Mad(), Mad(keep_label=True), AdaptiveMisinformation()]


class IdentityModel(Model):
    """A model whose logits are its inputs."""

    def forward(self, inputs, edit=None):
        return Output(inputs[:, :0], inputs)


@pytest.mark.parametrize("defense", DEFENSES, ids=repr)
def test_perturbation_returns_probabilities_independent_of_batch(defense, random_image_owner, rng):
    deployment, inputs = defense.deploy(random_image_owner), random_image_owner.data.inputs
    answer = deployment.answer(inputs, rng)
    assert answer.fields == {Access.LABEL, Access.PROBS}
    assert answer.probs.dtype == torch.float32 and answer.probs.min() >= 0
    torch.testing.assert_close(answer.probs.sum(1), torch.ones(len(inputs)))
    single_row_probs = torch.cat(
        [deployment.answer(row, rng).probs for row in inputs[-9:].split(1)]
    )
    torch.testing.assert_close(single_row_probs, answer.probs[-9:], atol=1e-3, rtol=0)


@pytest.mark.parametrize("classes", [2, 10, 100])
@pytest.mark.parametrize("scale", [0, 1e4])
def test_perturbation_returns_probabilities_for_uniform_and_saturated_logits(classes, scale, rng):
    logits = scale * torch.randn(20, classes, generator=rng)
    for defense, key in [
        (ReverseSigmoid(), 10),
        (Mad(), IdentityModel()),
        (Mad(keep_label=True), IdentityModel()),
    ]:
        probs = Deployment(defense, IdentityModel(), key).answer(logits, rng).probs
        assert probs.min() >= 0
        torch.testing.assert_close(probs.sum(1), torch.ones(20))


def test_top1_makes_knockoff_equivalent_to_copycat(digits_owner, run_attack, digits, rng):
    deployment = Top1().deploy(digits_owner)
    stolen_model, transcript = run_attack(
        Knockoff(), 100, lambda inputs: deployment.answer(inputs, rng)
    )
    assert torch.equal(
        transcript.answer.probs,
        F.one_hot(digits_owner.victim.answer(transcript.inputs).label).float(),
    )
    knockoff_answer, copycat_answer = (
        model.answer(digits.test.inputs) for model in (stolen_model, run_attack(Copycat(), 100)[0])
    )
    assert digits.fidelity(knockoff_answer, copycat_answer) > 0.99


def test_knockoff_has_higher_fidelity_than_copycat(run_attack, compute_fidelity, digits):
    # Averages of two digits lie between classes, where soft labels are more informative.
    pool = (digits.public.inputs + digits.public.inputs.roll(1, 0)) / 2
    soft_label_fidelity, hard_label_fidelity = (
        compute_fidelity(run_attack(attack, 150, pool=pool)[0])
        for attack in (Knockoff(), Copycat())
    )
    assert soft_label_fidelity > hard_label_fidelity + 0.03


def test_reverse_sigmoid_matches_formula(rng):
    y = [0.7, 0.2, 0.1]
    perturbed = torch.tensor([p - 0.6 * (1 / (1 + ((1 - p) / p) ** 0.3) - 0.5) for p in y])
    deployment = Deployment(ReverseSigmoid(gamma=0.3), IdentityModel(), 0.6)
    served = deployment.answer(torch.tensor([y]).log(), rng).probs[0]
    torch.testing.assert_close(served, perturbed / perturbed.sum())


def test_reverse_sigmoid_ranks_least_likely_class_second(rng):
    logits = torch.tensor([[0.9, 0.09999, 0.00001]]).log()
    served = Deployment(ReverseSigmoid(), IdentityModel(), 0.8).answer(logits, rng).probs[0]
    assert served.argsort(descending=True).tolist() == [0, 2, 1]


def test_compute_label_flip_beta_returns_exact_threshold(rng):
    for logits in 3 * torch.randn(20, 1, 10, generator=rng):
        beta = float(compute_label_flip_beta(logits.softmax(1), 0.4))
        below, above = (
            Deployment(ReverseSigmoid(), IdentityModel(), beta * factor).answer(logits, rng)
            for factor in (0.99, 1.01)
        )
        assert below.label == logits.argmax() != above.label


def test_reverse_sigmoid_lowers_beta_for_low_confidence_victim(digits_owner, rng):
    logits = 3 * torch.randn(1000, 100, generator=rng)
    low_confidence_owner = dataclasses.replace(
        digits_owner,
        victim=IdentityModel(),
        data=dataclasses.replace(digits_owner.data, inputs=logits[:500]),
    )
    fitted_agreement, fixed_agreement = (
        (
            defense.deploy(low_confidence_owner).answer(logits[500:], rng).label
            == logits[500:].argmax(1)
        )
        .float()
        .mean()
        for defense in (ReverseSigmoid(), ReverseSigmoid(beta=0.8))
    )
    assert fitted_agreement > 0.96 and fixed_agreement < 0.8


def test_find_max_deviation_vertex_matches_explicit_jacobian(victim, digits, rng):
    inputs = digits.verify.inputs[:12]
    y = torch.randn(12, 10, generator=rng).mul(2).softmax(1)
    vertices = find_max_deviation_vertex(y.double(), victim.answer(inputs).probs.double()).argmax(1)
    weight = victim.head.weight.detach().double().requires_grad_()
    for h, victim_probs, vertex in zip(
        victim.answer(inputs).embedding.double(), y, vertices, strict=True
    ):
        jacobian = torch.autograd.functional.jacobian(
            lambda w, h=h: (w @ h + victim.head.bias.double()).log_softmax(0), weight
        ).flatten(1)
        cosines = F.cosine_similarity(jacobian, (victim_probs.double() @ jacobian)[None])
        assert cosines[vertex] <= cosines.min() + 1e-4


def test_find_max_deviation_tie_matches_exhaustive_search_for_uniform_surrogate(rng):
    y = torch.randn(50, 6, generator=rng).mul(2).softmax(1).double()
    q = torch.full_like(y, 1 / 6)
    supports = torch.tensor(
        list(itertools.product([0.0, 1.0], repeat=6))[1:-1], dtype=torch.float64
    )
    for victim_probs, tie in zip(y, find_max_deviation_tie(y, q), strict=True):
        allowed_targets = F.normalize(supports[supports[:, victim_probs.argmax()] == 1], p=1)
        min_cosine = F.cosine_similarity(allowed_targets - q[0], (victim_probs - q[0])[None]).min()
        assert F.cosine_similarity(tie - q[0], victim_probs - q[0], dim=0) <= min_cosine + 1e-3


@pytest.mark.parametrize("epsilon", [0, 0.3, 1.2])
def test_mad_perturbs_by_epsilon_and_respects_keep_label(epsilon, digits_owner, digits, rng):
    inputs = digits.verify.inputs
    victim_answer = digits_owner.victim.answer(inputs)
    unconstrained, label_preserving = (
        Mad(epsilon=epsilon, keep_label=keep_label).deploy(digits_owner).answer(inputs, rng)
        for keep_label in (False, True)
    )
    distances = (unconstrained.probs - victim_answer.probs).abs().sum(1)
    torch.testing.assert_close(distances, torch.full_like(distances, epsilon))
    assert (label_preserving.probs - victim_answer.probs).abs().sum(1).max() <= epsilon + 1e-5
    assert torch.equal(label_preserving.label, victim_answer.label)


def test_mad_without_backbone_promotes_least_likely_class(digits_owner, digits, rng):
    owner_without_backbone = dataclasses.replace(
        digits_owner, trainer=dataclasses.replace(digits_owner.trainer, backbone=None)
    )
    victim_probs = digits_owner.victim.answer(digits.verify.inputs).probs
    served = Mad().deploy(owner_without_backbone).answer(digits.verify.inputs, rng).probs
    assert torch.equal((served - victim_probs).argmax(1), victim_probs.argmin(1))


def test_mad_lowers_stolen_fidelity_more_than_served_fidelity(
    digits_owner, run_attack, compute_fidelity, digits, rng
):
    deployment = Mad(epsilon=0.8).deploy(digits_owner)
    served = deployment.answer(digits.test.inputs, rng)
    served_fidelity_drop = 1 - digits.fidelity(
        served, digits_owner.victim.answer(digits.test.inputs)
    )
    undefended_fidelity = compute_fidelity(run_attack(Knockoff(), 200)[0])
    defended_fidelity = compute_fidelity(
        run_attack(Knockoff(), 200, lambda inputs: deployment.answer(inputs, rng))[0]
    )
    assert undefended_fidelity - defended_fidelity > served_fidelity_drop + 0.03


def test_reverse_cross_entropy_loss_is_exact_for_saturated_logits():
    loss = reverse_cross_entropy_loss(torch.tensor([[0.7, 0.2, 0.1]]).log(), torch.tensor([0]))
    assert loss == pytest.approx(-math.log(0.3))
    assert reverse_cross_entropy_loss(torch.tensor([[200.0, 0.0]]), torch.tensor([0])) == 200


def test_calibrate_tau_loses_requested_accuracy_on_new_inputs(rng):
    probs = torch.randn(8000, 5, generator=rng).softmax(1)
    answer, labels = Answer(probs=probs), torch.multinomial(probs, 1, generator=rng)[:, 0]
    tau = calibrate_tau(answer[:4000], labels[:4000], 0.05)
    is_lost = (answer.label == labels) & (probs.amax(1) < tau)
    assert is_lost[4000:].float().mean() == pytest.approx(0.05, abs=0.015)


def test_adaptive_misinformation_misleads_outliers_and_preserves_accuracy(
    digits_owner, digits, rng
):
    deployment = AdaptiveMisinformation().deploy(digits_owner)
    assert digits.accuracy(deployment.answer(digits.test.inputs, rng)) > 0.85
    assert digits.accuracy(deployment.key.model.answer(digits.test.inputs)) < 0.02
    outliers = digits.modality.abstract(digits.test.inputs, rng)
    served, misinformation = deployment.answer(outliers, rng), deployment.key.model.answer(outliers)
    assert digits.fidelity(served, misinformation) > 0.95


def test_adaptive_misinformation_skips_outlier_augmentation_if_disabled(random_image_owner):
    trainer, inputs = random_image_owner.trainer.but(augment=False), random_image_owner.data.inputs

    def compute_served_probs(modality):
        rng = torch.Generator().manual_seed(0)
        owner = dataclasses.replace(random_image_owner, modality=modality, trainer=trainer, rng=rng)
        return AdaptiveMisinformation().deploy(owner).answer(inputs, rng).probs

    unaugmented_modality = dataclasses.replace(random_image_owner.modality, flip=False, shift=0)
    assert torch.equal(
        compute_served_probs(random_image_owner.modality),
        compute_served_probs(unaugmented_modality),
    )


def test_adaptive_misinformation_lowers_confidence_on_auxiliary_outliers(digits_owner, digits):
    flipped = digits.public.inputs.flip(2)
    synthetic_deployment, auxiliary_deployment = (
        AdaptiveMisinformation(tau=0.5).deploy(
            dataclasses.replace(digits_owner, auxiliary=outliers)
        )
        for outliers in (None, flipped[:400])
    )
    low_confidence_rates = [
        (deployment.model.answer(flipped[400:]).probs.amax(1) < 0.5).float().mean()
        for deployment in (synthetic_deployment, auxiliary_deployment)
    ]
    assert low_confidence_rates[1] > low_confidence_rates[0] + 0.2


def test_adaptive_misinformation_calibrates_supplied_victim_on_unseen_rows(digits_owner, digits):
    owner = dataclasses.replace(digits_owner, ready_made=True, verify=digits.verify)
    deployment = AdaptiveMisinformation(cost=0.1).deploy(owner)
    answer = deployment.model.answer(digits.verify.inputs)
    is_lost = (answer.label == digits.verify.labels) & (answer.probs.amax(1) < deployment.key.tau)
    assert is_lost.float().mean() == pytest.approx(0.1, abs=2 / len(digits.verify))
