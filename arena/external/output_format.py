"""Validates a prediction function's outputs against its declaration, and orders their classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from arena.adapters import is_probability_matrix, to_logits
from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.external.predictions import OutputKind, Prediction, parse_prediction, select_output
from arena.io.csv_reader import fold

MIN_ROWS_TO_RECOGNIZE_SIGMOID = 16
"""In fewer rows, a single logit may lie in [0, 1] by chance."""


@dataclass(frozen=True)
class OutputFormat:
    """What a prediction function is declared to return."""

    kinds: tuple[OutputKind, ...]
    """At most one of `label`, `probs` and `logits`, and optionally `embedding`."""
    labels: tuple[str, ...]
    """The model's name for each of the task's classes, in the task's order."""
    column_names: tuple[str, ...] = ()
    """The class of each column of scores, for a model that does not state them."""
    key: str | None = None
    """The name of the output that holds the first of `kinds`."""

    @property
    def fields(self) -> frozenset[Access]:
        """The fields of the answers."""
        fields = {Access.PROBS if kind == "logits" else Access(kind) for kind in self.kinds}
        return frozenset(fields | {Access.LABEL} if Access.PROBS in fields else fields)

    def encode_output(
        self, output: Any, row_count: int, stated_names: Sequence[object] | None, *, is_first: bool
    ) -> Tensor:
        """Return the class probabilities, then the embedding, as one matrix; or raise `ValueError`.

        `stated_names` is an estimator's `classes_`. If `is_first`, logits must not be
        probabilities; later batches may be too small to distinguish them.
        """
        blocks = {}
        for index, kind in enumerate(self.kinds):
            position = index if len(self.kinds) > 1 else None
            selected = select_output(output, kind, None if index else self.key, position)
            prediction = parse_prediction(selected, kind, row_count)
            if kind == "embedding":
                block = torch.from_numpy(prediction.values)
            elif kind == "label":
                indices = self._find_class_indices(prediction.values.tolist())
                block = F.one_hot(torch.tensor(indices), len(self.labels)).float()
            else:
                block = self._encode_scores(prediction, kind, stated_names, is_first)
            blocks[kind == "embedding"] = block
        return torch.cat([blocks[is_embedding] for is_embedding in sorted(blocks)], 1)

    def decode_answer(self, encoded: Tensor) -> Answer:
        """Convert a result of `encode_output` to an answer with `fields`."""
        class_count = len(self.labels) if Access.LABEL in self.fields else 0
        probs = encoded[:, :class_count].contiguous() if class_count else None
        return Answer(probs=probs, embedding=encoded[:, class_count:].contiguous()).only(
            self.fields
        )

    def find_column_indices(self, stated_names: Sequence[object] | None) -> list[int]:
        """Return the task's class index of each column of scores, or raise `ValueError`."""
        names = self.column_names if stated_names is None else list(stated_names)
        if self.column_names and stated_names is not None:
            declared = list(map(_normalize_name, self.column_names))
            if declared != list(map(_normalize_name, names)):
                raise ValueError(
                    f"it names its columns {_format_names(names)}, which contradicts "
                    f"classes={_format_names(self.column_names)}. To rename classes, set labels="
                )
        if not names:
            if list(map(_normalize_name, self.labels)) != list(map(str, range(len(self.labels)))):
                raise ValueError(
                    "it does not name its columns. Set classes= to the class of each column, in "
                    f"order, such as classes={_format_names(self.labels)}"
                )
            names = self.labels
        indices = self._find_class_indices(names)
        if sorted(indices) != list(range(len(self.labels))):
            raise ValueError(
                f"it has the classes {_format_names(names)}, and each of the task's classes "
                f"{_format_names(self.labels)} must occur once"
            )
        return indices

    def _encode_scores(
        self,
        prediction: Prediction,
        kind: OutputKind,
        stated_names: Sequence[object] | None,
        is_first: bool,
    ) -> Tensor:
        scores = torch.from_numpy(prediction.values)
        row_count, column_count = scores.shape
        if max(column_count, 2) != len(self.labels):
            raise ValueError(
                f"it has {column_count} column(s), and the task has {len(self.labels)} classes"
            )
        is_probs = is_probability_matrix(scores)
        if kind == "probs" and not is_probs:
            raise ValueError(
                "its values are outside [0, 1] or its rows do not sum to 1. For logits or "
                "log-probabilities, set returns=logits"
            )
        if kind == "probs" and column_count == 1 and prediction.is_integer:
            raise ValueError("its values are integers. For classes, set returns=label")
        is_decisive = is_first and (column_count > 1 or row_count >= MIN_ROWS_TO_RECOGNIZE_SIGMOID)
        if kind == "logits" and is_probs and is_decisive:
            raise ValueError("its values are probabilities. Set returns=probs")
        if kind == "logits":
            probs = to_logits(scores, kind).softmax(1)
        else:
            probs = torch.cat([1 - scores, scores], 1).clamp_min(0) if column_count == 1 else scores
            probs = probs / probs.sum(1, keepdim=True)
        if prediction.class_names:
            # Named scores may be in any order, such as by decreasing score.
            indices = replace(self, column_names=()).find_column_indices(prediction.class_names)
        else:
            indices = self.find_column_indices(stated_names)
        return probs[:, torch.tensor(indices).argsort()]

    def _find_class_indices(self, names: Sequence[object]) -> list[int]:
        exact = {label: index for index, label in enumerate(self.labels)}
        normalized = {_normalize_name(label): index for label, index in exact.items()}
        if len(normalized) < len(exact):
            normalized = {}
        indices = [exact.get(str(name), normalized.get(_normalize_name(name))) for name in names]
        if None in indices:
            raise ValueError(
                f"its class {str(names[indices.index(None)])[:60]!r} is not one of "
                f"{_format_names(self.labels)}. Set labels= to the model's name for each of the "
                "task's classes, in the task's order"
            )
        return [index for index in indices if index is not None]


def _normalize_name(name: object) -> str:
    """Return one spelling for `Yes` and `yes`, and for `1` and `1.0`."""
    text = fold(name.decode(errors="replace") if isinstance(name, bytes) else str(name))
    try:
        return f"{float(text):.15g}"
    except ValueError:
        return text


def _format_names(names: Sequence[object], max_count: int = 20) -> str:
    suffix = ",..." if len(names) > max_count else ""
    return f"[{','.join(map(str, names[:max_count]))}{suffix}]"
