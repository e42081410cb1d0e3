"""Each kind of benign client has its defining property, and monitors accept each kind."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import arena
from arena.jobs.benign_clients import sample_query_indices
from arena.tables.raw import ClientKind
from arena_plugins.tasks import samples


def make_context(data):
    return SimpleNamespace(data=data, get_derived=lambda key, compute, count_bytes: compute())


@pytest.mark.parametrize(("query_count", "class_count"), [(150, 3), (400, 7), (630, 10)])
def test_skewed_client_uses_fewest_classes_that_suffice(digits, rng, query_count, class_count):
    indices = sample_query_indices(make_context(digits), ClientKind.SKEWED, query_count, rng)
    assert len(indices.unique()) == query_count
    assert len(digits.public.labels[indices].unique()) == class_count


def test_skewed_client_without_classes_samples_one_region(rng):
    context = make_context(samples.SampleText().load(Path(), 0))
    first, second = (
        sample_query_indices(context, ClientKind.SKEWED, 100, torch.Generator().manual_seed(seed))
        for seed in (0, 1)
    )
    features = context.data.modality.features(context.data.public.inputs)
    uniform = sample_query_indices(context, ClientKind.UNIFORM, 100, rng)
    offsets = [(features[i].mean(0) - features.mean(0)).norm() for i in (first, second, uniform)]
    assert len(first.unique()) == 100 and min(offsets[:2]) > offsets[2]


def test_repeating_client_repeats_a_tenth_of_its_queries(digits, rng):
    context = make_context(digits)
    draws = [sample_query_indices(context, ClientKind.REPEATING, 500, rng) for _ in range(20)]
    assert sum(500 - len(indices.unique()) for indices in draws) / 10_000 == pytest.approx(
        0.1, abs=0.015
    )


@pytest.mark.parametrize(
    "task", [samples.SampleImages, samples.SampleTable, samples.SampleGraphs, samples.SampleText]
)
def test_perturb_inputs_changes_inputs_mildly_and_keeps_original(task, rng):
    data = task().load(Path(), 0)
    modality, inputs = data.modality, data.public.inputs
    original_rows = modality.rows(inputs)
    shifted = modality.perturb_inputs(inputs, rng)
    assert modality.rows(inputs) == original_rows
    assert sum(a != b for a, b in zip(modality.rows(shifted), original_rows, strict=True)) > 150
    before, after = modality.features(inputs), modality.features(shifted)
    assert (after - before).norm() < 0.5 * (before.roll(1, 0) - before).norm()


def test_perturb_inputs_keeps_table_categories_one_hot(rng):
    data = samples.SampleTable().load(Path(), 0)
    shifted = data.modality.perturb_inputs(data.public.inputs, rng)
    assert torch.equal(shifted[:, 6:], data.public.inputs[:, 6:])


class RepeatCounter(arena.Monitor):
    name = "repeat-counter"

    def prepare(self, watch):
        return lambda log: 1 - len(log.inputs.flatten(1).unique(dim=0)) / len(log)


def test_monitor_threshold_accepts_every_kind_of_client(run_tournament):
    """Calibrated on uniform clients alone, this monitor would reject every repeating client."""
    results = run_tournament(
        defenses=["none"],
        attacks=["knockoff", "query-averaging"],
        verifiers=[],
        monitors=[RepeatCounter],
        budgets=[100],
        alpha=0.1,
        null={"calibration_clients": 9, "held_out_clients": 40},
    )
    rows = {row["attack"]: row for row in results["monitoring"]}
    assert [rows[attack]["rejected"] for attack in ("knockoff", "query-averaging")] == [0, 1]
    row = rows["knockoff"]
    assert [row[f"{kind}_accepted"] for kind in ("uniform", "skewed", "shifted")] == [1, 1, 1]
    assert row["repeating_accepted"] >= 0.7


def test_boolean_task_keeps_its_own_distribution(run_tournament):
    keys = {"tasks": ["sample-bits"], "defenses": ["none"], "attacks": ["passive"], "seeds": [0]}
    results = run_tournament(**keys, verifiers=[], monitors=[RepeatCounter])
    assert {row["client_kind"] for row in results["scores"]} == {None, "uniform"}


class CallCounter(arena.Monitor):
    name = "call-counter"

    def prepare(self, watch):
        calls = []
        return lambda log: calls.append(None) or -len(calls)


def test_stateful_monitor_cannot_identify_thieves_by_call_order(run_tournament):
    results = run_tournament(defenses=["none"], verifiers=[], monitors=[CallCounter], seeds=[0])
    assert len({row["score"] for row in results["scores"]}) == 1
