"""Data-free attacks: their gradients, their replay and their copies."""

import pytest
import torch

import arena
from arena import Access
from arena_plugins.attacks._data_free import compute_student_losses, estimate_logits, to_images
from arena_plugins.attacks.dfme import Dfme, estimate_gradient
from arena_plugins.attacks.disguide import Disguide, ReplayBuffer, compute_generator_loss


def test_estimated_logits_are_the_centred_logits(rng):
    logits = 3 * torch.randn(20, 10, generator=rng)
    expected = logits - logits.mean(1, keepdim=True)
    torch.testing.assert_close(estimate_logits(logits.softmax(1)), expected)


def test_mean_gradient_estimate_approaches_the_gradient(digits, victim, strangers, rng):
    point = torch.randn(1, 1, 8, 8, generator=rng).requires_grad_()
    images, student = to_images(point), strangers[0]
    loss = compute_student_losses(student(images).logits, victim(images).answer())
    (expected,) = torch.autograd.grad(loss.sum(), point)
    oracle = arena.Oracle(victim.answer, digits.modality, {Access.PROBS}, 10_000)
    estimate = estimate_gradient(point.expand(5000, -1, -1, -1), student, oracle, rng).mean(0)
    assert oracle.remaining == 0 and (estimate - expected).norm() < 0.2 * expected.norm()


def test_generator_loss_is_deviation_and_entropy(rng):
    probs = torch.randn(2, 30, 10, generator=rng).softmax(2)
    entropy = torch.distributions.Categorical(probs.mean((0, 1))).entropy()
    expected = -probs.std(0).mean() - 0.2 * entropy
    assert compute_generator_loss(probs, 0.2).item() == pytest.approx(expected.item(), abs=1e-4)


def test_replay_buffer_keeps_the_most_recent_rows_aligned(rng):
    buffer = ReplayBuffer(5)
    for values in torch.arange(12).split(3):
        buffer.add_rows(value=values, negative=-values)
    rows = buffer.sample_rows(200, rng)
    assert rows["value"].unique().tolist() == [7, 8, 9, 10, 11]
    assert torch.equal(rows["value"], -rows["negative"])


# Each budget gives a student about 750 steps. DFME has no replay, and its generator uses queries.
@pytest.mark.parametrize(("attack_class", "budget"), [(Disguide, 12_001), (Dfme, 67_001)])
def test_attack_copies_the_victim_without_data(attack_class, budget, run_attack, compute_fidelity):
    model, transcript = run_attack(attack_class(batch_size=64, width=4), budget, pool=None)
    assert len(transcript) == budget and compute_fidelity(model) > 0.6
