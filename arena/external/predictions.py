"""Converts what a prediction function returns to arrays, with the class names that it states."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

OutputKind: TypeAlias = Literal["label", "probs", "logits", "embedding"]


class NamedOutputs(dict[str, Any]):
    """The outputs of a graph, whose names are arbitrary and whose types identify them."""


class Prediction(NamedTuple):
    """Labels [n] or a matrix [n, columns], and the names of its columns if the model states any."""

    values: NDArray[Any]
    class_names: Sequence[object] | None = None
    is_integer: bool = False
    """Whether the model returned an integer array."""


def get_estimator_attribute(function: object, name: str) -> Any:
    """Return the attribute `name`, such as `classes_`, of `function` or of a method's object."""
    return getattr(getattr(function, "__self__", function), name, None)


def select_output(output: Any, kind: OutputKind, key: str | None, position: int | None) -> Any:
    """Return the part of `output` that holds `kind`. Raise `ValueError` if it is ambiguous.

    `key` is its name if the user gave one, and `position` its index among several declared kinds.
    """
    if isinstance(output, tuple) and position is not None and position < len(output):
        return output[position]
    if not isinstance(output, Mapping):
        if hasattr(output, key or kind) and not hasattr(output, "columns"):
            return getattr(output, key or kind)
        if position is not None:
            raise ValueError(f"expected a tuple or a mapping, got a {type(output).__name__}")
        return output
    names = [name for name in output if name == (key or kind)]
    if not (names or key):
        names = list(output)
        if isinstance(output, NamedOutputs):
            names = [name for name in names if _is_label_array(output[name]) == (kind == "label")]
    if len(names) != 1:
        raise ValueError(
            f"it has the outputs {list(output)[:12]}, and "
            f"exactly one must hold {kind}; select it with output=NAME"
        )
    return output[names[0]]


def parse_prediction(output: Any, kind: OutputKind, row_count: int) -> Prediction:
    """Convert `output`, the values of `kind` for `row_count` inputs, or raise `ValueError`."""
    class_names = None
    if hasattr(output, "columns") and not all(isinstance(c, int) for c in output.columns):
        class_names = list(output.columns)
    if isinstance(output, Tensor):
        output = output.detach().cpu()
        output = output.float() if output.is_floating_point() else output
    elif isinstance(output, list | tuple) and output and _has_named_scores(output[0]):
        rows = list(map(_read_named_scores, output))
        if kind == "label":
            output = [max(row, key=row.__getitem__) for row in rows]
        else:
            # A list of labels and scores is ordered by score, which differs between rows.
            class_names = sorted(rows[0], key=str) if isinstance(output[0], list) else list(rows[0])
            if len(class_names) < 2 or any(row.keys() != rows[0].keys() for row in rows):
                raise ValueError(
                    "it does not score every class in every row. Request all classes, as "
                    "top_k=None does for a Hugging Face pipeline, or set returns=label"
                )
            output = [[row[name] for name in class_names] for row in rows]
    values = np.asarray(output)
    if values.ndim == 0 and row_count > 1:
        raise ValueError(f"expected one row for each input, got a {type(output).__name__}")
    if row_count > 1 and len(values) != row_count:
        raise ValueError(f"expected {row_count} rows, got the shape {list(values.shape)}")
    matrix = values.reshape(row_count, -1)
    if kind == "label":
        if matrix.shape[1] != 1:
            raise ValueError(f"expected one label for each input, got {matrix.shape[1]} values")
        return Prediction(matrix[:, 0])
    if matrix.dtype.kind not in "iuf" or not matrix.size:
        raise ValueError(f"expected numbers, got {matrix.ravel()[:1].tolist()!r:.60}")
    if not (np.abs(matrix) < np.finfo(np.float32).max).all():
        raise ValueError("it contains NaN or infinity")
    class_names = class_names if matrix.shape[1] > 1 else None
    is_integer = isinstance(output, np.ndarray) and matrix.dtype.kind != "f"
    return Prediction(matrix.astype(np.float32), class_names, is_integer)


def _is_label_array(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind != "f"


def _has_named_scores(row: Any) -> bool:
    if isinstance(row, list) and row:
        row = row[0]
    return isinstance(row, Mapping)


def _read_named_scores(row: Any) -> dict[object, float]:
    """Read `{NAME: SCORE}`, `{"label": NAME, "score": SCORE}`, or a list of the latter."""
    if isinstance(row, Mapping) and not row.keys() >= {"label", "score"}:
        return dict(row)
    try:
        items = [row] if isinstance(row, Mapping) else row
        return {item["label"]: item["score"] for item in items}
    except (KeyError, TypeError):
        raise ValueError(f"expected items with a label and a score, got {row!r:.80}") from None
