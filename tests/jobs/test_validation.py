"""A plugin's mistake fails its own job, and changes no other result."""

import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

import arena
from arena import Access, Answer
from arena_plugins.defenses.dawn import Dawn
from arena_plugins.defenses.none import NoDefense
from arena_plugins.defenses.reverse_sigmoid import ReverseSigmoid
from arena_plugins.tasks.samples import SampleTable

SPEC = {
    "tasks": ["sample-table"],
    "defenses": ["none"],
    "attacks": ["knockoff"],
    "verifiers": [],
    "monitors": [],
    "seeds": [0],
    "alpha": 0.5,
    "null": dict.fromkeys(("held_out", "twins", "decoys", "calibration_clients"), 1),
}


def run_spec(**keys):
    return arena.run(SPEC, workers=0, device="cpu", **keys)


def get_failure(results):
    (reason,) = {row["reason"] for row in results["failed"] if row["cause"]}
    return reason


class FaultyDefense(arena.Defense):
    name = "faulty"
    serves = {Access.LABEL, Access.PROBS}
    fault: str

    def serve(self, answer, rng):
        probs = answer.probs
        return {
            "log": lambda: Answer(probs=probs.log()),
            "unnormalized": lambda: Answer(probs=probs + 0.1),
            "nan": lambda: Answer(probs=probs / 0 * 0),
            "one-row": lambda: Answer(probs=probs[:1]),
            "fewer-classes": lambda: Answer(probs=probs[:, :2].softmax(1)),
            "label-column": lambda: Answer(label=answer.label[:, None], probs=probs),
            "label-range": lambda: Answer(label=answer.label + 4, probs=probs),
            "only-for-thieves": lambda: Answer(probs=probs.log() if len(probs) == 200 else probs),
        }[self.fault]()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("log", "negative or does not sum to 1"),
        ("unnormalized", "does not sum to 1"),
        ("nan", "NaN"),
        ("one-row", "[1]"),
        ("fewer-classes", "[100, 2]"),
        ("label-column", "[100, 1]"),
        ("label-range", "out of range"),
        ("only-for-thieves", "negative"),
    ],
)
def test_invalid_answer_fails_and_scores_no_theft(fault, message):
    results = run_spec(defenses=[FaultyDefense(fault=fault)])
    assert results["thefts"] == []
    assert message in get_failure(results) and "FaultyDefense" in get_failure(results)


class WrongHead(arena.Attack):
    name = "wrong-head"
    class_count: int

    def steal(self, oracle, thief):
        oracle.query(thief.draw(1))
        head = nn.Linear(9, self.class_count) if self.class_count else None
        return arena.Network(nn.Identity(), head)


@pytest.mark.parametrize(("class_count", "message"), [(7, "[100, 7]"), (0, "returns no `label`")])
def test_stolen_model_with_other_classes_is_not_scored(class_count, message):
    results = run_spec(attacks=[WrongHead(class_count=class_count)])
    assert results["thefts"] == [] and message in get_failure(results)


class PoolWriter(arena.Attack):
    name = "a-pool-writer"
    method: str

    def steal(self, oracle, thief):
        if self.method == "numpy":
            thief.pool.numpy()[-1, -1] += 1
        elif self.method == "data":
            thief.pool.data.mul_(2)
        else:
            np.random.shuffle(thief.pool.numpy())
        oracle.query(thief.draw(1))
        return thief.trainer.build(thief.pool)


@pytest.mark.parametrize("method", ["numpy", "data", "shuffle"])
def test_write_to_shared_data_fails_and_changes_no_other_result(method, strip_timings, tmp_path):
    results = run_spec(attacks=[PoolWriter(method=method), "knockoff"], store=tmp_path)
    assert "changed in place" in get_failure(results)
    assert strip_timings(results)["thefts"] == strip_timings(run_spec())["thefts"]


class ScalingDefense(arena.Defense):
    name = "scaling"

    def respond(self, deployment, inputs, rng):
        answer = deployment.model.answer(inputs)
        inputs.mul_(100)
        return answer


class MeanMonitor(arena.Monitor):
    name = "mean"
    in_place: bool

    def prepare(self, watch):
        return lambda log: float((log.inputs.add_(1) if self.in_place else log.inputs + 1).mean())


def test_defense_that_modifies_queries_fails():
    assert "changed in place" in get_failure(run_spec(defenses=[ScalingDefense]))


def test_monitor_that_modifies_transcript_changes_no_later_checkpoint():
    def get_scores(in_place):
        results = run_spec(monitors=[MeanMonitor(in_place=in_place)])
        return [row["score"] for row in results["scores"]]

    assert get_scores(True) == get_scores(False) != []


class LogWriter(arena.Verifier):
    name = "log-writer"
    reads_log = True

    def prepare(self, claim):
        return lambda suspect: float(suspect.log.inputs.add_(1).mean())


def test_verifier_that_modifies_log_fails():
    assert "changed `suspect.log` in place" in get_failure(run_spec(verifiers=[LogWriter]))


class FaultyTask(SampleTable):
    name = "faulty-task"
    fault: str

    def load(self, data_dir, seed):
        data = super().load(data_dir, seed)
        inputs, labels = data.test.inputs, data.test.labels
        test = {
            "one-based": arena.Split(inputs, labels + 1),
            "column": arena.Split(inputs, labels[:, None]),
            "nan": arena.Split(inputs * torch.nan, labels),
            "owner": data.owner[:50],
        }[self.fault]
        return dataclasses.replace(data, test=test)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("one-based", "labels"), ("column", "labels"), ("nan", "NaN"), ("owner", "also in `owner`")],
)
def test_invalid_dataset_is_rejected_before_training(fault, message):
    with pytest.raises(arena.InputError, match=message):
        arena.plan(SPEC, tasks=[FaultyTask(fault=fault)])


def test_negative_label_count_is_rejected():
    class NegativeLabels(WrongHead):
        name = "negative-labels"

        def true_labels(self):
            return -1

    with pytest.raises(arena.InputError, match=r"true_labels\(\) .* got -1"):
        arena.plan(SPEC, attacks=[NegativeLabels(class_count=4)])


def test_serve_raises_where_it_would_skip_the_defense(rng):
    answer = Answer(probs=torch.eye(3))
    for defense in (ReverseSigmoid(), Dawn()):
        with pytest.raises(TypeError, match=r"deploy\(owner\)\.answer"):
            defense.serve(answer, rng)
    assert NoDefense().serve(answer, rng) is answer
