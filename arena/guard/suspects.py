"""Makes a `Model` of a real suspect: a module, a function, a backbone or saved outputs."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

from arena.adapters import is_probability_matrix
from arena.cache.hashing import hash_rows
from arena.contracts.answer import Answer
from arena.contracts.backbone import Backbone
from arena.contracts.data import Inputs, Modality
from arena.contracts.errors import InputError
from arena.contracts.model import Model
from arena.external.output_format import OutputFormat
from arena.guard.bundle import Bundle
from arena.guard.queries import read_query_indices
from arena.io.arrays import to_array
from arena.ownership.column_filter import ColumnFilter, ColumnLabels
from arena.ownership.function_runner import load_function, run_function
from arena.ownership.module_runner import run_module
from arena.ownership.output_loader import (
    SCORE_KINDS,
    UNDECLARED_KIND,
    OutputLoader,
    list_named_models,
    resolve_kind,
    split_kind_prefix,
)
from arena.ownership.output_validation import is_label_column
from arena.ownership.table_loader import parse_table_options
from arena.registry.resolver import ComponentResolver

SUSPECT_OPTIONS = ("kind", "layer", "queries", "ignore_columns", "table_options")
Arrays = Mapping[str, NDArray[Any]]


class SuspectModel(Model):
    """Answers with `respond`, and counts the distinct inputs."""

    def __init__(self, respond: Callable[[Inputs], Answer], modality: Modality) -> None:
        super().__init__()
        self._respond, self._modality = respond, modality
        self.row_hashes: set[int] = set()

    def answer(self, inputs: Inputs) -> Answer:
        self.row_hashes.update(hash_rows(self._modality, inputs))
        return self._respond(inputs)


class OutputConverter:
    """Converts one suspect's outputs to answers. The first call infers an undeclared kind."""

    def __init__(self, name: str, bundle: Bundle) -> None:
        self._name, self._modality, self._device = name, bundle.modality, bundle.device
        self._inferred_kind: str | None = None

    def convert_arrays(self, arrays: Arrays, column_names: Sequence[object] = ()) -> Answer:
        """Return the answer that `arrays`, by kind, hold. Unnamed columns are in class order."""
        is_first = self._inferred_kind is None
        if UNDECLARED_KIND in arrays:
            self._inferred_kind = self._inferred_kind or self._infer_kind(arrays[UNDECLARED_KIND])
            arrays = {self._inferred_kind: arrays[UNDECLARED_KIND]}
        kinds: Any = [kind for kind in (*SCORE_KINDS, "label") if kind in arrays][:1]
        kinds += ["embedding"] if "embedding" in arrays else []
        indices = tuple(map(str, range(self._modality.classes)))
        names = self._modality.class_names or indices
        if kinds[0] == "label" and arrays["label"].dtype.kind in "iuf":
            # Numbers are class indices, unless the classes are named by numbers.
            names = names if any(name.lstrip("-").isdigit() for name in names) else indices
        output_format, stated_names = OutputFormat(tuple(kinds), names), list(names)
        with suppress(ValueError):
            output_format.find_column_indices(list(column_names))
            stated_names = list(map(str, column_names)) or stated_names
        try:
            encoded = output_format.encode_output(
                arrays, len(arrays[kinds[0]]), stated_names, is_first=is_first
            )
        except (ValueError, TypeError) as error:
            problem = str(error).partition(". Set labels=")[0].replace("returns=", "kind=")
            raise InputError(f"The output of {self._name} is invalid: {problem}.") from None
        self._inferred_kind = self._inferred_kind or kinds[0]
        return output_format.decode_answer(encoded.to(self._device))

    def _infer_kind(self, array: NDArray[Any]) -> str:
        matrix, class_count = array.reshape(len(array), -1), self._modality.classes
        if not class_count:
            return "embedding"
        if is_label_column(matrix):
            return "label"
        if max(matrix.shape[1], 2) != class_count or matrix.dtype.kind not in "iuf":
            raise InputError(
                f"{self._name} has {matrix.shape[1]} output column(s), and the guard has "
                f"{class_count} classes. For an embedding, set --kind embedding (kind=)."
            )
        return "probs" if is_probability_matrix(torch.tensor(matrix)) else "logits"


@dataclass(frozen=True)
class SuspectLoader:
    """Loads suspects with the `SUSPECT_OPTIONS` of `Guard.verify`."""

    bundle: Bundle
    resolver: ComponentResolver
    kind: str | None = None
    layer: str | None = None
    queries: str | Path | None = None
    ignore_columns: ColumnLabels = ()
    table_options: Mapping[str, Any] | None = None

    def load_suspects(self, suspects: Any) -> list[tuple[str, SuspectModel]]:
        """Return the name and model of each of `suspects`, which are as in `list_named_models`."""
        options = parse_table_options(self.table_options or {})
        column_filter = ColumnFilter(self.ignore_columns)
        loader = OutputLoader(resolve_kind(self.kind), None, None, options, column_filter)
        models = [
            (name, SuspectModel(respond, self.bundle.modality))
            for key, suspect in list_named_models(suspects, "suspect")
            for name, respond in self._load_responders(key or str(suspect), suspect, loader)
        ]
        column_filter.validate_tables()
        return models

    def _load_responders(
        self, name: str, suspect: Any, loader: OutputLoader
    ) -> Iterator[tuple[str, Callable[[Inputs], Answer]]]:
        kind = loader.default_kind
        if isinstance(suspect, str | os.PathLike):
            prefix_kind, text = split_kind_prefix(os.fspath(suspect))
            kind = prefix_kind or kind
            if text.endswith("]") and not Path(text).exists():
                suspect = self.resolver.resolve_selector("backbone", text).component
            else:
                suspect = load_function(Path(text).expanduser()) or suspect
        if isinstance(suspect, Backbone):
            suspect = self._load_trained_model(suspect)
        if callable(suspect):
            yield name, self._make_live_responder(name, suspect, kind)
            return
        if self.queries is None:
            raise InputError(
                f"{name} is saved outputs, so --queries (queries=) is required: the directory "
                "from --write-queries (write_queries) that holds their inputs."
            )
        indices = read_query_indices(Path(self.queries).expanduser())
        for outputs in loader.load_model(suspect, name, "suspect"):
            if (row_counts := set(map(len, outputs.arrays.values()))) != {len(indices)}:
                raise InputError(
                    f"{outputs.name} has {max(row_counts):,} rows, and {self.queries} has "
                    f"{len(indices):,} inputs."
                )
            converter = OutputConverter(outputs.name, self.bundle)
            answer = converter.convert_arrays(outputs.arrays, outputs.column_names)
            yield outputs.name, self._make_lookup(answer, indices)

    def _load_trained_model(self, backbone: Backbone) -> Model:
        modality = self.bundle.modality
        if reason := backbone.unfit(modality):
            raise InputError(f"The suspect '{backbone.name}' {reason}.")
        if (model := backbone.trained(modality, self.bundle.sample)) is None:
            raise InputError(f"The suspect '{backbone.name}' has no trained weights.")
        return model.to(self.bundle.device).eval()

    def _make_live_responder(
        self, name: str, suspect: Any, kind: Any
    ) -> Callable[[Inputs], Answer]:
        modality, converter = self.bundle.modality, OutputConverter(name, self.bundle)

        def answer_queries(inputs: Inputs) -> Answer:
            if not isinstance(suspect, nn.Module):
                prediction = run_function(suspect, name, modality.format_inputs(inputs), kind)
                arrays = {kind or UNDECLARED_KIND: prediction.values}
                return converter.convert_arrays(arrays, prediction.class_names or ())
            batch = inputs if isinstance(suspect, Model) else modality.format_inputs(inputs)
            returns = kind if kind in SCORE_KINDS else None
            outputs = run_module(suspect, name, batch, self.layer, returns)
            default_kind = kind or UNDECLARED_KIND
            return converter.convert_arrays(
                {key or default_kind: to_array(values) for key, values in outputs.items()}
            )

        return answer_queries

    def _make_lookup(self, answer: Answer, indices: dict[int, int]) -> Callable[[Inputs], Answer]:
        def look_up_answers(inputs: Inputs) -> Answer:
            rows = [indices.get(row) for row in hash_rows(self.bundle.modality, inputs)]
            if None in rows:
                raise InputError(
                    f"The verifier asks for an input that {self.queries} lacks. Use the guard, "
                    "log and machine that wrote it. A verifier whose queries depend on the "
                    "answers needs the suspect as a module or a function."
                )
            return answer[torch.tensor(rows, dtype=torch.int64, device=self.bundle.device)]

        return look_up_answers
