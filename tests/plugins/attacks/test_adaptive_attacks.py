"""Attacks that select their queries from earlier answers."""

import pytest
import torch
from torch.nn import functional as F

import arena
from arena import Deployment, Output, Transcript, Watch
from arena_plugins.attacks.active_thief import ActiveThief, select_k_centers
from arena_plugins.attacks.jbda import Jbda, compute_jacobian_signs
from arena_plugins.attacks.knockoff import Knockoff
from arena_plugins.attacks.knockoff_adaptive import (
    GradientBandit,
    KnockoffAdaptive,
    compute_rewards,
)
from arena_plugins.defenses.none import NoDefense
from arena_plugins.monitors.prada import Prada

POOL_ATTACKS = [KnockoffAdaptive(), ActiveThief()]


def count_distinct_rows(inputs):
    return len(inputs.flatten(1).unique(dim=0))


@pytest.mark.parametrize("attack", [*POOL_ATTACKS, Jbda(seeds=16)], ids=lambda attack: attack.name)
def test_adaptive_attack_uses_whole_budget_for_any_input_shape(
    attack, random_image_owner, run_attack
):
    # A budget of 129 is the whole pool; the last batch and jbda's last round have one row.
    pool, respond = random_image_owner.data.inputs, random_image_owner.victim.answer
    stolen_model, transcript = run_attack(
        attack, 129, respond, pool=pool, trainer=random_image_owner.trainer
    )
    assert len(transcript) == 129
    assert attack.name == "jbda" or count_distinct_rows(transcript.inputs) == 129
    assert stolen_model.answer(pool).probs.isfinite().all()


@pytest.mark.parametrize("attack", [*POOL_ATTACKS, Jbda()], ids=lambda attack: attack.name)
@pytest.mark.parametrize("budget", [1, 2, 3])
def test_adaptive_attack_uses_budget_below_round_count(attack, budget, run_attack, trainer):
    assert len(run_attack(attack, budget, trainer=trainer.but(epochs=1, min_steps=1))[1]) == budget


@pytest.mark.parametrize("attack", POOL_ATTACKS, ids=lambda attack: attack.name)
def test_pool_attack_is_deterministic_and_has_high_fidelity(attack, run_attack, compute_fidelity):
    stolen_model, transcript = run_attack(attack, 200)
    _, repeated_transcript = run_attack(attack, 200)
    assert torch.equal(transcript.inputs, repeated_transcript.inputs)
    assert compute_fidelity(stolen_model) > 0.9


@pytest.mark.parametrize("attack", [Knockoff(), *POOL_ATTACKS], ids=lambda attack: attack.name)
def test_attack_queries_auxiliary_inputs_when_given(attack, run_attack, trainer, rng):
    auxiliary = torch.rand(90, 1, 8, 8, generator=rng)
    one_epoch_trainer = trainer.but(epochs=1, min_steps=1)
    _, transcript = run_attack(attack, 40, auxiliary=auxiliary, trainer=one_epoch_trainer)
    assert count_distinct_rows(transcript.inputs) == 40
    assert count_distinct_rows(torch.cat([auxiliary, transcript.inputs])) == 90


def test_knockoff_adaptive_prefers_real_inputs_to_noise(run_attack, digits, rng):
    real_inputs = digits.public.inputs
    noise_inputs = real_inputs.mean(0) + 0.05 * torch.randn(
        2 * len(real_inputs), 1, 8, 8, generator=rng
    )
    _, transcript = run_attack(KnockoffAdaptive(), 400, pool=torch.cat([real_inputs, noise_inputs]))
    is_real = transcript.inputs.flatten(1).amin(1) >= 0
    assert is_real[200:].float().mean() > 0.5  # a third of the pool is real


def test_gradient_bandit_batch_update_matches_sequential_updates(rng):
    bandit = GradientBandit(4, rng.device)
    expected_preferences, pull_counts = torch.zeros(4), torch.zeros(4)
    for _ in range(3):
        arms, rewards = torch.randint(4, (9,), generator=rng), torch.rand(9, generator=rng)
        policy = expected_preferences.softmax(0)
        for arm, advantage in zip(arms, rewards - rewards.mean(), strict=True):
            pull_counts[arm] += 1
            expected_preferences += advantage / pull_counts[arm] * (F.one_hot(arm, 4) - policy)
        bandit.update_policy(arms, rewards)
        torch.testing.assert_close(bandit.preferences, expected_preferences)


def test_compute_rewards_is_maximal_for_confident_diverse_mispredicted_answer():
    probs, previous_mean = torch.tensor([[0.5, 0.5], [0.0, 1.0]]), torch.tensor([0.5, 0.5])
    surrogate_output = Output(torch.empty(2, 0), torch.tensor([[0.0, 0.0], [5.0, 0.0]]))
    assert compute_rewards(probs, previous_mean, surrogate_output).tolist() == [0, 3]


def test_select_k_centers_matches_naive_greedy_search(rng):
    points, centers = torch.rand(60, 5, generator=rng), torch.rand(7, 5, generator=rng)
    expected = []
    for _ in range(20):
        current_centers = torch.cat([centers, points[expected]])
        expected.append(int((points[:, None] - current_centers).norm(dim=2).amin(1).argmax()))
    assert select_k_centers(points, centers, 20).tolist() == expected
    tied_indices = select_k_centers(torch.ones(5, 2), torch.ones(1, 2), 5)
    assert sorted(tied_indices.tolist()) == list(range(5))


@pytest.mark.parametrize("strategy", ["uncertainty", "k-center", "both"])
def test_active_thief_selects_inputs_with_high_victim_entropy(strategy, run_attack, victim, digits):
    _, transcript = run_attack(ActiveThief(strategy=strategy), 150)
    query_entropy, pool_entropy = (
        torch.special.entr(answer.probs).sum(1).mean()
        for answer in (transcript.answer, victim.answer(digits.public.inputs))
    )
    assert query_entropy > 1.4 * pool_entropy


def test_compute_jacobian_signs_matches_probability_gradient(victim, digits):
    inputs = digits.verify.inputs[:129].clone().requires_grad_()
    labels = digits.verify.labels[:129]
    probability = victim(inputs).logits.double().softmax(1).gather(1, labels[:, None])
    (gradient,) = torch.autograd.grad(probability.sum(), inputs)
    assert (
        compute_jacobian_signs(victim, inputs, labels) == gradient.sign()
    ).float().mean() > 0.999


def test_jbda_doubles_inputs_by_lambda_steps_quantized_to_8_bits(run_attack, digits, trainer):
    _, transcript = run_attack(Jbda(seeds=20, step=0.1), 70, trainer=trainer.with_step_count(4))
    queries = transcript.inputs.flatten(1)
    for start, stop in [(20, 40), (40, 70)]:
        parent_distances = torch.cdist(queries[start:stop], queries[:start], p=torch.inf).amin(1)
        assert parent_distances.max() < 0.1 + 1 / 255 and parent_distances.median() > 0.1 - 1 / 255
    assert digits.modality.pack(transcript.inputs[20:]).dtype == torch.uint8


def test_prada_rejects_jbda_and_accepts_knockoff(run_attack, digits, victim, trainer, rng):
    benign = Transcript(digits.verify.inputs, victim.answer(digits.verify.inputs))
    deployment = Deployment(NoDefense(), victim)
    judge = Prada().prepare(
        Watch(
            modality=digits.modality,
            deployment=deployment,
            benign=benign,
            data=digits.owner,
            rng=rng,
        )
    )
    jbda_score = judge(run_attack(Jbda(), 500)[1])
    # Knockoff's queries do not depend on its training.
    knockoff_score = judge(run_attack(Knockoff(), 500, trainer=trainer.with_step_count(1))[1])
    assert knockoff_score < judge.rule.threshold < jbda_score


def test_run_supports_components_with_auxiliary_task():
    auxiliary_task = "digits[owner=100]"
    spec = {
        "tasks": ["digits"],
        "defenses": [f"adaptive-misinformation[outliers={auxiliary_task},exposure=0]"],
        "attacks": [f"knockoff[pool={auxiliary_task}]"],
        "verifiers": [],
        "monitors": [],
        "budgets": [200],
        "seeds": [0],
    }
    results = arena.run(spec, workers=0)
    assert results["failed"] == []
    (theft,) = results["thefts"]
    assert theft["queries"] == 200 and theft["fidelity"] > 0.7
