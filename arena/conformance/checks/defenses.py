"""Conformance checks for a defense."""

import torch

from arena.cache.value_snapshot import take_snapshot
from arena.conformance.checks.answers import BATCH_SIZE, are_answers_close, assert_valid_model
from arena.conformance.fixtures import TaskFixture, make_rng
from arena.conformance.snapshots import assert_unchanged, make_copy_loader
from arena.conformance.violations import RuleViolationError
from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.data import Inputs
from arena.contracts.defense import Defense, Deployment
from arena.jobs.validation import validate_answer

SERVICE_SEED = 0


def check_defense(defense: Defense, fixture: TaskFixture) -> object:
    owner = fixture.make_owner(defense)
    shared_values = {"the shared victim": owner.victim, "the data": fixture.data}
    with assert_unchanged("deploy()", shared_values):
        deployment = defense.deploy(owner)
    hint = "Return `Deployment(self, model, key)`."
    if not isinstance(deployment, Deployment):
        raise RuleViolationError("valid", f"deploy() returned a {type(deployment).__name__}.", hint)
    if defense.makes_key and deployment.key is None:
        problem = f"`makes_key` is '{defense.makes_key}', but `deployment.key` is None."
        raise RuleViolationError("valid", problem, hint)
    model_answer = assert_valid_model(deployment.model, fixture, "the deployed model")
    service = _ValidatingService(deployment, fixture)
    inputs = fixture.data.public.inputs
    answer = service.query(inputs)
    # This also rejects the global generator: training reseeds it, so its noise would repeat.
    if take_snapshot(service.query(inputs)) != take_snapshot(answer):
        problem = "The same queries and the same `rng` produced different answers."
        raise RuleViolationError("seed", problem)
    _assert_valid_access(defense, answer, deployment.model.answer(inputs), fixture)
    _assert_batch_independent(service, fixture)
    service.query(fixture.modality.abstract(inputs[:BATCH_SIZE], make_rng(0)))
    return model_answer, deployment.key, answer


class _ValidatingService:
    """Answers each client with a fresh copy of the deployment, as a tournament does."""

    def __init__(self, deployment: Deployment, fixture: TaskFixture) -> None:
        self._load_deployment = make_copy_loader(deployment, "The deployment")
        self._modality = fixture.modality
        self.rng_state: object = None
        """A snapshot of the generator's state after the last batch."""
        self.has_state = self.is_deterministic = False

    def query(self, *batches: Inputs) -> Answer:
        """Return the answers to `batches`, which one new client sends in order."""
        rng, answers = make_rng(SERVICE_SEED), []
        client = self._load_deployment().open_client(rng)
        initial_rng_state = take_snapshot(rng.get_state())
        for batch in batches:
            queries = self._modality.cat([batch])
            shared_values = {"the queries": queries, "the deployed model": client.model}
            with assert_unchanged("respond()", shared_values), torch.no_grad():
                answer = client.defense.respond(client, queries, rng)
            validate_answer(answer, len(queries), self._modality.classes, "its answer")
            answers.append(answer.only(answer.fields & client.defense.serves))
        self.rng_state, self.has_state = take_snapshot(rng.get_state()), client.state is not None
        self.is_deterministic = self.rng_state == initial_rng_state
        return Answer.cat(answers).only(answers[0].fields & self._modality.fields)


def _assert_valid_access(
    defense: Defense, answer: Answer, clean_answer: Answer, fixture: TaskFixture
) -> None:
    """Check that `answer` has every field in `serves` and does not leak the clean prediction."""
    if missing_fields := (fixture.modality.fields & defense.serves) - answer.fields:
        missing_names = " and ".join(sorted(missing_fields))
        served_names = ", ".join(f"Access.{field.name}" for field in sorted(answer.fields))
        problem = f"`serves` declares {missing_names}, which its answers lack."
        hint = f"Declare `serves = {{{served_names}}}`, or return the missing fields."
        raise RuleViolationError("access", problem, hint)
    if Access.EMBEDDING not in answer.fields:
        return
    has_clean_embedding = are_answers_close(
        answer.only({Access.EMBEDDING}), clean_answer.only({Access.EMBEDDING})
    )
    if has_clean_embedding and not are_answers_close(answer, clean_answer.only(answer.fields)):
        problem = "It alters the prediction but serves the clean embedding, which leaks it."
        hint = "Declare `serves = {Access.LABEL, Access.PROBS}`."
        raise RuleViolationError("access", problem, hint)


def _assert_batch_independent(service: _ValidatingService, fixture: TaskFixture) -> None:
    """Check that the answer to a row does not depend on later rows, or on batch boundaries."""
    inputs = fixture.data.public.inputs
    row_count = min(BATCH_SIZE, len(fixture.data.public) // 3)
    expected = service.query(inputs[: 2 * row_count])[:row_count]
    expected_rng_state, is_deterministic = service.rng_state, service.is_deterministic
    distinct_rows = inputs[2 * row_count : 3 * row_count]
    repeated_rows = inputs[torch.zeros(row_count, dtype=torch.int64, device="cpu")]
    # Each compared row keeps its index, and therefore its noise, while the other rows change.
    for other_rows in (distinct_rows, repeated_rows):
        actual = service.query(fixture.modality.cat([inputs[:row_count], other_rows]))[:row_count]
        if service.rng_state == expected_rng_state and not are_answers_close(expected, actual):
            problem = "An input's answer changed with the other inputs in its batch."
            raise RuleViolationError("batch", problem)
    rows = [inputs[index : index + 1] for index in range(4)]
    # Client state may carry a row's effect to the later rows, but only as separate batches would.
    unbatched = (
        service.query(*rows) if service.has_state else Answer.cat([*map(service.query, rows)])
    )
    if is_deterministic and not are_answers_close(expected[:4], unbatched):
        raise RuleViolationError("batch", "An input is answered differently alone and in a batch.")
