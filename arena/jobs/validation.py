"""Validates what plugins return. Tournaments and `arena check` apply the same rules."""

import torch
from torch import Tensor

from arena.cache.hashing import hash_rows
from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.batching import iterate_batches
from arena.contracts.data import SPLITS, Dataset, Inputs, Modality
from arena.contracts.errors import InputError
from arena.contracts.lazy_tensor import BLOCK_VALUES, LazyTensor
from arena.contracts.model import Model


class InvalidOutputError(InputError):
    """A plugin returned a value that violates its contract."""

    def __init__(self, problem: str, hint: str) -> None:
        super().__init__(problem, hint)
        self.problem, self.hint = problem, hint

    def __str__(self) -> str:
        return f"{self.problem} {self.hint}"


def validate_answer(answer: object, row_count: int, class_count: int, description: str) -> None:
    """Raise `InvalidOutputError` unless `answer` is a well-formed answer to `row_count` inputs."""
    if not isinstance(answer, Answer):
        problem = f"{description} is a {type(answer).__name__}, not an Answer."
        hint = "Return `Answer(label=..., probs=..., embedding=...)` with the available fields."
        raise InvalidOutputError(problem, hint)
    field_specs = {
        Access.LABEL: (torch.int64, 1, f"int64 [{row_count}]"),
        Access.PROBS: (torch.float32, 2, f"float32 [{row_count}, {class_count}]"),
        Access.EMBEDDING: (torch.float32, 2, f"float32 [{row_count}, width]"),
    }
    for field in sorted(answer.fields):
        value = answer.read(field)
        expected_dtype, expected_ndim, expected_type = field_specs[field]
        prefix = f"In {description}, `{field}`"
        hint = f"For a batch of {row_count}, `{field}` must be a tensor, {expected_type}."
        if not isinstance(value, Tensor):
            raise InvalidOutputError(f"{prefix} is a {type(value).__name__}.", hint)
        if (
            value.dtype != expected_dtype
            or value.dim() != expected_ndim
            or len(value) != row_count
            or (field == Access.PROBS and value.shape[1] != class_count)
        ):
            raise InvalidOutputError(f"{prefix} is {value.dtype} {[*value.shape]}.", hint)
        # A finite sum has only finite terms, and is much faster to test.
        if not (value.sum().isfinite() or value.isfinite().all()):
            hint = "Keep divisors and logarithms' arguments above 0, for example with `clamp_min`."
            raise InvalidOutputError(f"{prefix} contains NaN or infinity.", hint)
    has_label = Access.LABEL in answer.fields
    if has_label and not ((answer.label >= 0) & (answer.label < class_count)).all():
        hint = f"On this task, labels range from 0 to {class_count - 1}."
        raise InvalidOutputError(f"In {description}, `label` is out of range.", hint)
    if Access.PROBS not in answer.fields:
        return
    probs = answer.probs
    if probs.min() < 0 or (probs.sum(1) - 1).abs().max() > 1e-3:
        problem = f"In {description}, `probs` is negative or does not sum to 1."
        hint = "Clamp the probabilities at 0, then divide each row by its sum."
        raise InvalidOutputError(problem, hint)
    label = answer.label if has_label else probs.argmax(1)
    if (probs - probs.gather(1, label[:, None])).max() > 1e-5:
        problem = f"In {description}, `label` is not the most probable class."
        hint = "Omit `label` from `Answer(probs=...)`; it defaults to the most probable class."
        raise InvalidOutputError(problem, hint)


def compute_valid_answer(
    model: Model, inputs: Inputs, modality: Modality, description: str
) -> Answer:
    """Return the answer of `model` to `inputs`, if it has the task's fields and class count."""
    answer = model.answer(inputs)
    validate_answer(answer, len(inputs), modality.classes, f"the answer of {description}")
    required_field = Access.LABEL if modality.classes else Access.EMBEDDING
    if required_field not in answer.fields:
        hint = "Return `Output(embedding, logits)`, with one logit for each of the task's classes."
        raise InvalidOutputError(f"{description.capitalize()} returns no `{required_field}`.", hint)
    return answer


def validate_dataset(data: Dataset, task_name: str) -> None:
    """Raise `InvalidOutputError` for invalid labels or inputs, or a test split inside `owner`."""
    for name in SPLITS:
        inputs, labels = getattr(data, name).inputs, getattr(data, name).labels
        is_shaped = labels.dtype == torch.int64 and labels.shape == (len(inputs),) and len(labels)
        if not (is_shaped and 0 <= labels.min() <= labels.max() < max(data.modality.classes, 1)):
            problem = f"The labels of `{name}` do not match its inputs and class count"
            hint = "Give each input one int64 label, from 0 to `classes - 1`."
            raise InvalidOutputError(f"{problem} in the task '{task_name}'.", hint)
        if isinstance(inputs, Tensor) and not _is_finite(inputs):
            problem = f"The inputs of `{name}` contain NaN or infinity in the task '{task_name}'."
            raise InvalidOutputError(problem, "Impute or drop the missing values.")
    owner_rows = set(hash_rows(data.modality, data.owner.inputs))
    if owner_rows.issuperset(hash_rows(data.modality, data.test.inputs)):
        problem = f"Every input of `test` is also in `owner` in the task '{task_name}'."
        raise InvalidOutputError(problem, "Keep the splits disjoint.")


def _is_finite(inputs: Tensor) -> bool:
    """Return whether `inputs` is finite. Of rows stored as bytes, only the first are converted."""
    batches = iterate_batches(inputs, BLOCK_VALUES)
    if isinstance(inputs, LazyTensor) and all(
        segment.rows.dtype in ("|u1", torch.uint8) for segment in inputs.segments
    ):
        return bool(next(batches).isfinite().all())
    return all(batch.isfinite().all() for batch in batches)
