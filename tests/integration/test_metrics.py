"""Metrics that plugins log, from `log_metric` to the rows of `results.json`."""

import pytest
import torch

import arena
from arena.contracts.metrics import MAX_METRIC_COUNT, MetricLog
from arena_plugins.attacks.knockoff import Knockoff


class LoggingDefense(arena.Defense):
    name = "logging-defense"

    def deploy(self, owner):
        arena.log_metric("owner_rows", len(owner.data))
        return super().deploy(owner)


class LoggingAttack(Knockoff):
    name = "logging-attack"

    def steal(self, oracle, thief):
        arena.log_metric("stage", 1)
        arena.log_metric("remaining", torch.tensor(oracle.remaining))
        return super().steal(oracle, thief)


class LoggingEvasion(arena.Evasion):
    name = "logging-evasion"

    def evade(self, model, transcript, thief):
        arena.log_metric("stage", 2)
        return model


class LoggingVerifier(arena.Verifier):
    name = "logging-verifier"

    def prepare(self, claim):
        probe = claim.probe(50)
        labels = claim.victim.query(probe).label
        arena.log_metric("probes", probe.n)

        def count_matches(suspect):
            match_count = (suspect.query(probe).label == labels).sum()
            arena.log_metric("mismatches", probe.n - match_count)
            return match_count

        return count_matches


class LoggingMonitor(arena.Monitor):
    name = "logging-monitor"

    def prepare(self, watch):
        def count_queries(transcript):
            arena.log_metric("length", len(transcript))
            return 0.0

        return count_queries


def test_metrics_reach_their_rows_and_survive_the_cache_and_the_file(run_tournament, tmp_path):
    entrants = {
        "defenses": [LoggingDefense],
        "attacks": [(LoggingAttack, LoggingEvasion)],
        "verifiers": [LoggingVerifier],
        "monitors": [LoggingMonitor],
        "seeds": [0],
    }
    run_tournament(**entrants)
    assert run_tournament(**entrants, out=tmp_path).jobs["run"] == 0
    results = arena.Results.load(tmp_path)
    assert results["deployments"][0]["metrics"] == {"owner_rows": results["tasks"][0]["n_owner"]}
    assert results["thefts"][0]["metrics"] == {"stage": 2, "remaining": 200}
    assert [row.get("metrics") for row in results["judges"]] == [{"probes": 50}, None]
    for row in results["scores"]:
        if row["kind"] == "verifier":
            assert row["metrics"] == {"mismatches": 50 - row["score"]}
        else:
            assert row.get("metrics") == ({"length": 200} if row["role"] == "stolen" else None)


@pytest.mark.parametrize(
    ("name", "value"), [("", 1), (3, 1), ("a", float("nan")), ("a", torch.ones(2)), ("a", None)]
)
def test_invalid_metric_is_refused(name, value):
    with pytest.raises(arena.InputError, match="log_metric"):
        arena.log_metric(name, value)


def test_metric_count_is_limited():
    with MetricLog(), pytest.raises(arena.InputError, match="exceeds"):
        for index in range(MAX_METRIC_COUNT + 1):
            arena.log_metric(str(index), 0)


def test_training_curve_averages_consecutive_losses(trainer, digits):
    step_numbers = iter(range(1, 1000))
    with MetricLog() as log:
        trainer.with_step_count(401).fit(
            digits.owner.inputs[:2],
            lambda model, batch, _: 0 * model(batch).logits.sum() + next(step_numbers),
        )
    (curve,) = log.curves
    assert curve.steps == [*range(3, 401, 3), 401]
    assert curve.losses == [*range(2, 399, 3), 400.5]
