"""Runs an ONNX file as a prediction function."""

import importlib
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arena.contracts.errors import InputError
from arena.external.predictions import NamedOutputs

_DTYPE_BY_ELEMENT_TYPE = {"float": "float32", "double": "float64", "string": "object"}


def list_onnx_files(path: Path) -> list[Path]:
    """Return `path` and the files that hold its external weights."""
    onnx = _import_package("onnx")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:
        raise InputError(f"Cannot read {path} as an ONNX model: {error}") from None
    locations = {
        entry.value
        for tensor in model.graph.initializer
        for entry in tensor.external_data
        if entry.key == "location"
    }
    return [path, *(path.parent / location for location in sorted(locations))]


class OnnxFunction:
    """Takes an array, a list of strings, or a data frame with a column for each graph input."""

    def __init__(self, path: Path) -> None:
        runtime = _import_package("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            self._session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise InputError(f"Cannot load {path} as an ONNX model: {error}") from None
        self._inputs = self._session.get_inputs()
        self._output_names = [output.name for output in self._session.get_outputs()]

    def __call__(self, inputs: Any) -> NamedOutputs:
        feed = {
            node.name: _convert_input(self._select_input(inputs, node.name), node)
            for node in self._inputs
        }
        row_count, declared_size = len(inputs), next(iter(self._inputs[0].shape), None)
        batch_size = declared_size if isinstance(declared_size, int) else row_count
        batches = []
        for start in range(0, row_count, batch_size):
            # A graph with a fixed batch size gets copies of the last row as padding.
            indices = np.arange(start, start + batch_size).clip(max=row_count - 1)
            batches.append(self._session.run(None, {k: v[indices] for k, v in feed.items()}))
        return NamedOutputs(
            (name, _concatenate_batches(values)[:row_count])
            for name, *values in zip(self._output_names, *batches, strict=True)
        )

    def _select_input(self, inputs: Any, name: str) -> Any:
        """Return the column of `inputs` for the graph input `name`, or all for a single input."""
        if len(self._inputs) == 1:
            return inputs
        # Exporters replace the characters that an identifier cannot contain.
        columns = {re.sub(r"\W", "_", str(c)): c for c in getattr(inputs, "columns", ())}
        if (key := re.sub(r"\W", "_", name)) not in columns:
            raise ValueError(
                f"the graph has the inputs {[node.name for node in self._inputs]}, and {name!r} "
                "is not a column of the data"
            )
        return inputs[columns[key]]


def _convert_input(values: Any, node: Any) -> NDArray[Any]:
    element_type = node.type.removeprefix("tensor(").removesuffix(")")
    array = np.asarray(values, _DTYPE_BY_ELEMENT_TYPE.get(element_type, element_type))
    if element_type == "string":
        array = array.astype(str).astype(object)
    return array[:, None] if array.ndim == 1 and len(node.shape) == 2 else array


def _concatenate_batches(batches: list[Any]) -> Any:
    if isinstance(batches[0], list):
        return [row for batch in batches for row in batch]
    return np.concatenate([np.atleast_1d(batch) for batch in batches])


def _import_package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise InputError(
            f"An ONNX model requires {name}. Install the extra `onnx`: "
            "pip install '.[onnx]' in a clone."
        ) from None
