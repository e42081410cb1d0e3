"""A stateful defense starts anew for every account, benign client and test pass."""

import pytest
import torch
from pydantic import PrivateAttr

import arena
from arena import Access, Answer, Deployment


class StateCounter(arena.Defense):
    """Answers with the number of the client's earlier queries, modulo 7."""

    name = "state-counter"
    serves = {Access.LABEL}

    def make_client_state(self, deployment, rng):
        return {"count": 0}

    def get_counter(self, deployment):
        return deployment.state

    def respond(self, deployment, inputs, rng):
        counter = self.get_counter(deployment)
        counter["count"] += len(inputs)
        indices = torch.arange(counter["count"], device=rng.device)[-len(inputs) :]
        return Answer(label=indices % min(deployment.model.answer(inputs).probs.shape[1], 7))


class KeyCounter(StateCounter):
    name = "key-counter"
    make_client_state = arena.Defense.make_client_state

    def deploy(self, owner):
        return Deployment(self, owner.victim, {"count": 0})

    def get_counter(self, deployment):
        return deployment.key


class AttributeCounter(StateCounter):
    name = "attribute-counter"
    make_client_state = arena.Defense.make_client_state
    _counter: dict = PrivateAttr(default_factory=lambda: {"count": 0})

    def get_counter(self, deployment):
        return self._counter


class BatchCounter(StateCounter):
    name = "batch-counter"

    def respond(self, deployment, inputs, rng):
        deployment.state["count"] += 1
        return Answer(
            label=torch.full((len(inputs),), deployment.state["count"] % 2, device=rng.device)
        )


class CountErrors(arena.Monitor):
    """The number of answers that differ from those of a counter that starts at 0."""

    name = "count-errors"

    def prepare(self, watch):
        return lambda log: float((log.answer.label != torch.arange(len(log)) % 7).sum())


@pytest.mark.parametrize("defense", [StateCounter, KeyCounter, AttributeCounter])
def test_every_client_starts_with_new_state(defense, run_tournament):
    results = run_tournament(
        defenses=[defense],
        attacks=["copycat", "copycat[accounts=3]"],
        verifiers=[],
        monitors=[CountErrors],
        seeds=[0],
    )
    assert results["failed"] == []
    assert {row["role"] for row in results["scores"]} == {"stolen", "calibration", "held-out"}
    assert {row["score"] for row in results["scores"]} == {0}


def test_state_lasts_only_within_open_client(digits, deploy, rng):
    deployment, inputs = deploy(StateCounter()), digits.test.inputs[:2]
    client = deployment.open_client(rng)
    assert [client.answer(inputs, rng).label.tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    assert [deployment.answer(inputs, rng).label.tolist() for _ in range(2)] == [[0, 1], [0, 1]]


def test_check_accepts_state_unless_it_depends_on_batch_boundaries():
    arena.assert_conforms(StateCounter, tasks="sample-table")
    assert "[batch]" in str(arena.check(BatchCounter, tasks="sample-table"))
