"""Attacks that query a pool: what each one adds to training on the served answers."""

import dataclasses

import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch.nn import functional as F

from arena import Answer, Split, Thief
from arena_plugins.attacks._strong_augmentation import augment_strongly
from arena_plugins.attacks.cont_steal import ContSteal, compute_info_nce
from arena_plugins.attacks.d_dae import DDae
from arena_plugins.attacks.discriminant import Discriminant
from arena_plugins.attacks.knockoff import Copycat
from arena_plugins.attacks.pbayes import Pbayes
from arena_plugins.attacks.semi_supervised import SemiSupervised
from arena_plugins.common.discriminant import fit_discriminant
from arena_plugins.defenses.dawn import Dawn
from arena_plugins.defenses.reverse_sigmoid import ReverseSigmoid
from arena_plugins.verifiers.dawn import find_logged_triggers


@pytest.fixture
def compute_trigger_rate(deploy, run_attack, rng):
    """A function that returns the fraction of DAWN's triggers that an attack's copy repeats."""
    deployment = deploy(Dawn(rate=0.1))

    def compute_rate(attack, **options):
        model, log = run_attack(attack, 500, lambda x: deployment.answer(x, rng), **options)
        triggers = find_logged_triggers(deployment.key, log)
        return (model.answer(triggers.inputs).label == triggers.labels).float().mean()

    return compute_rate


def test_copy_memorises_triggers_without_augmentation(compute_trigger_rate, trainer):
    modality = dataclasses.replace(trainer.modality, shift=1)
    trainer = dataclasses.replace(trainer, modality=modality).with_step_count(300)
    assert compute_trigger_rate(Copycat(augment=False), trainer=trainer) > 0.9
    assert compute_trigger_rate(Copycat(), trainer=trainer) < 0.5


def test_discriminant_copies_the_task_but_no_triggers(
    compute_trigger_rate, run_attack, compute_fidelity
):
    assert compute_fidelity(run_attack(Discriminant(), 500)[0]) > 0.9
    assert compute_trigger_rate(Discriminant()) < 0.2


def test_discriminant_matches_scikit_learn(rng):
    labels = torch.arange(200) % 3
    features = torch.randn(200, 5, generator=rng) @ torch.randn(5, 5, generator=rng)
    features = features + labels[:, None]
    weight, bias = fit_discriminant(features, labels, 4, shrinkage=0.3)
    probs = F.linear(features, weight, bias).softmax(1)
    reference = LinearDiscriminantAnalysis("lsqr", shrinkage=0.3).fit(features, labels)
    assert probs[:, :3].numpy() == pytest.approx(reference.predict_proba(features), abs=1e-4)


def test_semi_supervised_learns_from_unqueried_images(run_attack, digits, trainer, rng):
    images, trainer = digits.test.inputs, trainer.with_step_count(200)
    views, consistencies = augment_strongly(images, rng), []
    for weight in (0, 1):
        model, transcript = run_attack(SemiSupervised(weight=weight), 50, trainer=trainer)
        is_consistent = model.answer(images).label == model.answer(views).label
        consistencies.append(is_consistent.float().mean())
    assert len(transcript) == 50 and consistencies[1] > consistencies[0] + 0.05


@pytest.mark.parametrize("attack", [DDae(steps=300), Pbayes()], ids=lambda attack: attack.name)
def test_recovery_halves_the_error_of_reverse_sigmoid(attack, digits, trainer, victim, deploy, rng):
    defense, inputs = ReverseSigmoid(beta=0.5), digits.public.inputs
    thief = Thief(
        modality=digits.modality,
        pool=inputs,
        draw=None,
        trainer=trainer.but(seed=7),
        rng=rng,
        labelled=Split(inputs[:0], inputs[:0]),
        defense=defense,
    )
    served, clean = deploy(defense).answer(inputs, rng), victim.answer(inputs).probs
    recovered = attack.estimate_clean_probs(inputs, served, thief)
    assert F.l1_loss(recovered, clean) < F.l1_loss(served.probs, clean) / 2


def test_info_nce_matches_a_loop(rng):
    rows = torch.randn(8, 5, generator=rng)
    weights = (F.cosine_similarity(rows[:, None], rows[None], dim=2) / 0.5).exp()
    losses = [
        -(weights[i, (i + 4) % 8] / (weights[i].sum() - weights[i, i])).log() for i in range(8)
    ]
    torch.testing.assert_close(compute_info_nce(rows[:4], rows[4:], 0.5), sum(losses) / 8)


def test_cont_steal_embeds_an_input_closest_to_its_served_embedding(run_attack, digits, victim):
    def serve_embeddings(inputs):
        return Answer(embedding=victim.answer(inputs).embedding)

    model, _ = run_attack(ContSteal(), 500, serve_embeddings)
    stolen, served = (F.normalize(m.answer(digits.test.inputs).embedding) for m in (model, victim))
    similarities = stolen @ served.T
    assert (similarities > similarities.diagonal()[:, None]).float().mean() < 0.05
