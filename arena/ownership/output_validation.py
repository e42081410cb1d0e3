"""Validates each model's arrays, and aligns all models to the same rows and class indices."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from arena.adapters import is_probability_matrix, to_logits
from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.errors import InputError
from arena.ownership.column_filter import MIN_ROWS
from arena.ownership.label_validation import find_unshared_labels, normalize_labels
from arena.ownership.output_loader import SCORE_KINDS, UNDECLARED_KIND, RawOutputs

MAX_CLASSES = 100_000
_HEADER_HINT = "If a header or title was read as data, set --table-option header=LINE."
KIND_HINT = "Declare an array's kind with --kind, or for one file with a prefix as in logits:FILE."


@dataclass
class ModelOutputs:
    """One model's validated outputs. `embedding`, `probs` and `label` are the `Access` fields."""

    name: str
    source_id: object
    row_count: int
    column_names: Sequence[str]
    embedding: Tensor | None = None
    probs: Tensor | None = None
    label: NDArray[Any] | None = None
    """The model's integer or text labels, until `align_outputs` encodes them as class indices."""
    is_embedding_assumed: bool = False
    """Whether `embedding` is a matrix of undeclared kind."""

    @property
    def fields(self) -> frozenset[Access]:
        return frozenset(field for field in Access if getattr(self, field) is not None)

    def get_tensor(self, field: Access) -> Tensor:
        return torch.as_tensor(getattr(self, field))

    def to_answer(self, indices: Tensor, fields: Set[Access]) -> Answer:
        """Return the rows at `indices` of `fields` as an `Answer`."""
        return Answer(**{str(field): self.get_tensor(field)[indices] for field in fields})


def validate_outputs(raw_outputs: RawOutputs) -> ModelOutputs:
    """Check each array of `raw_outputs` against its kind, which is inferred if undeclared."""
    name = raw_outputs.name
    matrices = {kind: _to_matrix(array, name) for kind, array in raw_outputs.arrays.items()}
    if len(row_counts := {len(matrix) for matrix in matrices.values()}) > 1:
        raise InputError(f"The arrays of {name} have different row counts: {sorted(row_counts)}.")
    outputs = ModelOutputs(name, raw_outputs.source_id, row_counts.pop(), raw_outputs.column_names)
    if UNDECLARED_KIND in matrices:
        kind = _infer_kind(matrices[UNDECLARED_KIND], name)
        matrices = {kind: matrices[UNDECLARED_KIND]}
        outputs.is_embedding_assumed = kind == "embedding"
    if "embedding" in matrices:
        outputs.embedding = _to_float_tensor(matrices["embedding"], name)
    if "label" in matrices:
        if not is_label_column(matrices["label"]):
            raise InputError(f"The labels of {name} must be one column of integers or of strings.")
        labels = matrices["label"][:, 0]
        outputs.label = normalize_labels(labels) if _is_text(labels) else labels.astype(np.int64)
    for kind in SCORE_KINDS:
        if kind in matrices:
            outputs.probs = _to_probabilities(_to_float_tensor(matrices[kind], name), kind, name)
    if outputs.probs is not None:
        # A `labels` array saved with class scores may be the ground truth, so it is overridden.
        outputs.label = outputs.probs.argmax(1).numpy()
    return outputs


def _is_text(array: NDArray[Any]) -> bool:
    return array.dtype.kind == "U"


def _to_matrix(array: NDArray[Any], model_name: str) -> NDArray[Any]:
    """Validate the dtype and row count of `array`, and flatten it to [rows, columns]."""
    if array.dtype.kind == "S" or (array.dtype == object and {*map(type, array.flat)} == {str}):
        array = array.astype(str)
    if array.dtype.kind not in "biufU":
        raise InputError(f"{model_name} has dtype {array.dtype}, expected real numbers or strings.")
    if array.ndim == 0 or len(array) < MIN_ROWS or not array.size:
        raise InputError(
            f"{model_name} has too few rows or no values: its shape is {list(array.shape)}. "
            f"It needs one row for each input, and at least {MIN_ROWS} rows."
        )
    return array.reshape(len(array), -1)


def _to_float_tensor(matrix: NDArray[Any], model_name: str) -> Tensor:
    """Convert `matrix` to a float32 tensor. Raises `InputError` on text or non-finite values."""
    if _is_text(matrix):
        raise InputError(
            f"{model_name} contains text such as {str(matrix[0, 0])!r}, expected numbers."
        )
    with np.errstate(over="ignore"):
        values = matrix.astype(np.float32, copy=not matrix.flags.writeable, order="C")
    if not (finite_mask := np.isfinite(values).all(1)).all():
        raise InputError(
            f"{model_name} has NaN or infinite values in {(~finite_mask).sum()} row(s), "
            f"first at row index {finite_mask.argmin()}."
        )
    return torch.from_numpy(values)


def is_label_column(matrix: NDArray[Any]) -> bool:
    """Return whether `matrix` is a single column of text or of integer values."""
    if matrix.shape[1] != 1:
        return False
    if matrix.dtype.kind != "f":
        return True
    return bool(((np.abs(matrix) < 2**53) & (matrix == matrix.round())).all())


def _infer_kind(matrix: NDArray[Any], model_name: str) -> str:
    """Return "label" or "probs" if the values are unambiguous, else "embedding".

    Comparing as an embedding is valid for any matrix, which is why it is the fallback.
    """
    if is_label_column(matrix):
        return "label"
    values = _to_float_tensor(matrix, model_name)
    if values.shape[1] == 1:
        raise InputError(
            f"{model_name} has one real number in each row, which may be a logit or a "
            f"probability. {KIND_HINT}"
        )
    return "probs" if is_probability_matrix(values) else "embedding"


def _to_probabilities(values: Tensor, kind: str, model_name: str) -> Tensor:
    """Check `values` against `kind` ("logits" or "probs"), and return them as probabilities."""
    is_probs = is_probability_matrix(values)
    if kind == "probs" and not is_probs:
        raise InputError(
            f"{model_name} is declared as probabilities, but its values are outside [0, 1] or "
            f"its rows do not sum to 1. {KIND_HINT}"
        )
    if kind == "logits" and (is_probs or torch.equal(values, values.round())):
        actual_kind = "probabilities" if is_probs else "integers, such as labels"
        raise InputError(
            f"{model_name} is declared as logits, but it contains {actual_kind}. {KIND_HINT}"
        )
    return to_logits(values, kind).softmax(1)


def align_outputs(models: Sequence[ModelOutputs]) -> tuple[int, list[str]]:
    """Check `models` against the owner at index 0, and encode their labels in place as indices.

    Returns the class count (0 if a model has no labels), and the text labels that the owner has
    in common with no other model.
    """
    owner = models[0]
    for model in models:
        if model.row_count != owner.row_count:
            raise InputError(
                f"{model.name} has {model.row_count} rows and {owner.name} has {owner.row_count}. "
                "All models must be evaluated on the same inputs in the same order."
                + (f" {_HEADER_HINT}" if model.column_names or owner.column_names else "")
            )
    if any(model.label is None for model in models):
        return 0, []
    names_by_class_count = {
        model.probs.shape[1]: model.name for model in models if model.probs is not None
    }
    if len(names_by_class_count) > 1:
        details = " and ".join(
            f"{name} has {class_count}" for class_count, name in names_by_class_count.items()
        )
        raise InputError(f"The models have different numbers of classes: {details}.")
    _check_column_order(models)
    label_arrays = [np.asarray(model.label) for model in models]
    for model, labels in zip(models, label_arrays, strict=True):
        _check_label_encoding(model.name, labels, owner.name, label_arrays[0])
    if names_by_class_count:
        ((class_count, probs_model_name),) = names_by_class_count.items()
        for model, labels in zip(models, label_arrays, strict=True):
            if labels.min() < 0 or labels.max() >= class_count:
                raise InputError(
                    f"The labels of {model.name} range from {labels.min()} to {labels.max()}, but "
                    f"the columns of {probs_model_name} are classes 0 to {class_count - 1}."
                )
        return class_count, []
    unique_labels, class_indices = np.unique(label_arrays, return_inverse=True)
    max_class_count = min(MAX_CLASSES, max(owner.row_count * 2, 1000))
    if len(unique_labels) > max_class_count:
        raise InputError(
            f"The outputs are not class labels: they have {len(unique_labels):,} distinct values, "
            f"and the limit is {max_class_count:,}."
        )
    unshared_labels = []
    if _is_text(unique_labels):
        unshared_labels = find_unshared_labels([model.name for model in models], label_arrays)
    for model, indices in zip(models, class_indices.reshape(len(models), -1), strict=True):
        model.label = indices
    return len(unique_labels), unshared_labels


def _check_column_order(models: Sequence[ModelOutputs]) -> None:
    """Raise `InputError` if two models have the same class columns in different orders."""
    models_by_column_set: dict[frozenset[str], ModelOutputs] = {}
    for model in models:
        if model.probs is None or not any(model.column_names):
            continue
        first_model = models_by_column_set.setdefault(frozenset(model.column_names), model)
        if first_model.column_names != model.column_names:
            raise InputError(
                f"{model.name} and {first_model.name} order their columns differently."
            )


def _check_label_encoding(
    model_name: str, labels: NDArray[Any], owner_name: str, owner_labels: NDArray[Any]
) -> None:
    """Raise `InputError` if `labels` and `owner_labels` differ in type, names or index base."""
    distinct_counts = {
        model_name: len(np.unique(labels)),
        owner_name: len(np.unique(owner_labels)),
    }
    for name, distinct_count in distinct_counts.items():
        if distinct_count == len(labels) > 2 * min(distinct_counts.values()):
            raise InputError(
                f"{name} has a distinct value in each row, unlike the other models, so it seems "
                "to contain identifiers and no labels."
            )
    is_text = _is_text(labels)
    if is_text != _is_text(owner_labels) or (is_text and not np.isin(labels, owner_labels).any()):
        raise InputError(
            f"{model_name} and {owner_name} name their classes differently, "
            f"as in {labels[0].item()!r} and {owner_labels[0].item()!r}."
        )
    if is_text:
        return
    for offset in (1, -1):
        shifted_labels = owner_labels + offset
        if labels.min() == owner_labels.min() + offset and (labels == shifted_labels).mean() > 0.5:
            raise InputError(
                f"{model_name} seems to index its classes from {labels.min()}, and {owner_name} "
                f"from {owner_labels.min()}. Use the same class indices for all models."
            )
