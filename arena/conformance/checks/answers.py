"""Conformance checks for answers and models, shared by several component kinds."""

import torch

from arena.conformance.fixtures import TaskFixture
from arena.conformance.snapshots import assert_unchanged, round_trip_pickle
from arena.conformance.violations import RuleViolationError
from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.model import Model
from arena.jobs.validation import compute_valid_answer

BATCH_SIZE = 32


def are_answers_close(first: Answer, second: Answer) -> bool:
    """Return whether two answers are equal up to rounding errors that depend on the batch size."""
    if first.fields != second.fields:
        return False
    # Rounding may break a tie between labels either way, so compare probabilities if present.
    fields = first.fields - {Access.LABEL} if Access.PROBS in first.fields else first.fields
    pairs = [(first.read(field), second.read(field)) for field in fields]
    return all(
        left.shape == right.shape and torch.allclose(left, right, rtol=1e-3, atol=1e-3)
        for left, right in pairs
    )


def assert_valid_model(model: object, fixture: TaskFixture, description: str) -> Answer:
    """Return the answer of `model` to a test batch.

    Raises `RuleViolationError` unless `model` is picklable and answers each row independently.
    """
    if not isinstance(model, Model):
        problem = f"{description} is a {type(model).__name__}, not an arena.Model."
        hint = "Return the trainer's result or `Network(body, head)`, or subclass `Model`."
        raise RuleViolationError("valid", problem, hint)
    restored_model = round_trip_pickle(model, description.capitalize())
    inputs = fixture.data.test.inputs[:BATCH_SIZE]
    with assert_unchanged(description.capitalize(), {"its inputs": inputs}):
        answer = compute_valid_answer(restored_model, inputs, fixture.modality, description)
    # A stochastic model answers differently on every call, regardless of the batch.
    is_deterministic = are_answers_close(answer, restored_model.answer(inputs))
    if is_deterministic and not are_answers_close(answer[1:3], restored_model.answer(inputs[1:3])):
        problem = f"The answers of {description} depend on the rest of the batch."
        hint = "In eval mode, use running statistics, not batch statistics."
        raise RuleViolationError("batch", problem, hint)
    return answer
