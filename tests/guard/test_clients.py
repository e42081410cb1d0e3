"""A guard's answers, its memory of clients, and its monitor."""

import numpy as np
import pytest
import torch

import arena
from arena.guard.clients import ClientMemory
from arena_plugins.monitors.prada import Prada


def test_inputs_of_any_container_get_one_answer(guard, digits):
    pixels = (digits.test.inputs[:5] * 255).to(torch.uint8)
    images, expected = pixels / 255, guard.answer(pixels).probs
    for inputs in (pixels.numpy(), images, images.double().numpy(), images.tolist()):
        torch.testing.assert_close(guard.answer(inputs).probs, expected)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "1 to 100,000 rows"),
        (None, "1 to 100,000 rows"),
        (np.zeros((2, 64)), r"shape \[n, 1, 8, 8\], got \[2, 64\]"),
        (np.full((1, 1, 8, 8), 16.0), "from 0 to 1"),
        (np.full((1, 1, 8, 8), np.nan), "NaN"),
        ([[1], [1, 2]], "array of numbers"),
        (["text"], "array of numbers"),
    ],
)
def test_invalid_inputs_are_refused_and_not_logged(guard, inputs, message):
    with pytest.raises(arena.InputError, match=message):
        guard.answer(inputs, client_id="client")
    assert guard._clients.total_bytes == 0


def test_memory_is_bounded_and_keeps_the_most_recent(digits):
    memory, rng = ClientMemory(digits.modality, 50, 100_000), np.random.default_rng(0)
    for step in range(300):
        labels = torch.arange(step * 100, step * 100 + int(rng.integers(1, 80)))
        request = arena.Transcript(torch.zeros(len(labels), 1, 8, 8), arena.Answer(label=labels))
        memory.record_request("frequent", None, request)
        memory.record_request(step, torch.zeros(1000), request)
        log = memory.join_batches(memory.list_batches("frequent"))
        assert memory.total_bytes <= 100_000
        assert log.answer.label[-1] == labels[-1] and len(log) <= 50
    assert len(log) == 50 and memory.get_state(299) is not None
    assert not memory.list_batches(290) and memory.get_state(290) is None


def test_log_does_not_change_with_the_callers_tensors(guard, digits):
    inputs = digits.test.inputs[:20].clone()
    guard.answer(inputs, client_id=1).probs.zero_()
    inputs.zero_()
    log = guard._copy_log(1)
    assert torch.equal(log.inputs, digits.test.inputs[:20]) and log.answer.probs.sum() > 19


def test_each_client_has_its_own_state(run_tournament, export_guard, digits):
    results = run_tournament(defenses=["b4b"], attacks=[], verifiers=[], monitors=[], seeds=[0])
    guard = arena.Guard.load(export_guard(results, defense="b4b"))

    def get_embedding(client_id):
        return guard.answer(digits.test.inputs[:1], client_id=client_id).embedding

    first = get_embedding("a")
    assert torch.allclose(first, get_embedding("a"), atol=1e-3)
    assert not torch.allclose(first, get_embedding("b"), atol=1e-3)
    guard.forget_client("a")
    assert not torch.allclose(first, get_embedding("a"), atol=1e-3)


def test_monitor_flags_synthetic_queries_and_few_benign_clients(guard, digits, rng):
    assert guard.check_client("unknown") == (False, 0, None, None)
    checks = []
    for client_id in range(20):
        guard.answer(digits.draw(200, rng), client_id=client_id)
        checks.append(guard.check_client(client_id))
    assert sum(check.is_suspicious for check in checks) <= 4
    seeds = digits.draw(50, rng)
    noise = torch.randn((150, 1, 8, 8), generator=rng).sign() / 100
    guard.answer(torch.cat([seeds, (seeds.repeat(3, 1, 1, 1) + noise).clamp(0, 1)]), client_id=0)
    checks.append(guard.check_client(0))
    assert checks[-1].is_suspicious
    assert all(check.is_suspicious == (check.score > check.threshold) for check in checks)


def test_changed_monitor_is_calibrated_again(guard, guard_directory, digits, monkeypatch):
    def get_threshold(guard):
        guard.answer(digits.public.inputs[:25], client_id=0)
        return guard.check_client(0).threshold

    threshold, prepare = get_threshold(guard), Prada.prepare

    def prepare_shifted(self, watch):
        judge = prepare(self, watch)
        return lambda transcript: judge(transcript) + 5

    monkeypatch.setattr(Prada, "prepare", prepare_shifted)
    with pytest.warns(UserWarning, match="calibrated again"):
        assert get_threshold(arena.Guard.load(guard_directory)) == pytest.approx(threshold + 5)


@pytest.mark.filterwarnings("ignore:Without --verifier")
def test_monitor_reads_every_window_of_a_budget_above_the_pool(
    baseline_results, export_guard, digits, rng
):
    options = {"defense": "none", "monitor": "blacklight", "budget": 1200}
    with pytest.warns(UserWarning, match="did not measure the monitor"):
        guard = arena.Guard.load(export_guard(baseline_results, **options))
    pool_size = len(digits.public)
    guard.answer(digits.test.inputs[:1].repeat(1200 - pool_size, 1, 1, 1))
    guard.answer(digits.draw(pool_size, rng))
    assert guard.check_client(None).is_suspicious


def test_checks_and_verdicts_do_not_modify_the_global_generators(
    guard, digits, victim, monkeypatch
):
    monkeypatch.setattr("random.seed", None)
    monkeypatch.setattr("numpy.random.seed", None)
    state = torch.get_rng_state()
    guard.answer(digits.test.inputs)
    assert guard.check_client(None).queries and guard.verify(victim).suspects
    assert torch.equal(state, torch.get_rng_state())


def test_small_memory_is_refused_and_a_large_request_is_truncated(guard_directory, digits):
    with pytest.raises(arena.InputError, match="cannot hold one client's 200 queries"):
        arena.Guard.load(guard_directory, max_bytes=20_000)
    memory = ClientMemory(digits.modality, 1000, 20_000)
    request = arena.Transcript(digits.public.inputs, arena.Answer(label=digits.public.labels))
    memory.record_request(0, None, request)
    log = memory.join_batches(memory.list_batches(0))
    assert 30 < len(log) < 78 and torch.equal(log.inputs[-1], request.inputs[-1])
