"""Runs a prediction function or an ONNX file on the shared inputs, and reads those from a file."""

import copy
import io
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from arena.contracts.errors import InputError
from arena.external.model import describe_call_error
from arena.external.onnx_function import OnnxFunction
from arena.external.predictions import (
    OutputKind,
    Prediction,
    get_estimator_attribute,
    parse_prediction,
    select_output,
)
from arena.io.arrays import read_arrays
from arena.io.csv_reader import read_sheet
from arena.io.sheet_options import SheetOptions
from arena.ownership.table_loader import is_data_frame
from arena.registry.factory import import_definition

BATCH_SIZE = 128
ONNX_SUFFIX = ".onnx"
_REFERENCE = re.compile(r"(.+\.py|[\w.]{2,}):[^\W\d][\w.]*")


def load_function(path: Path) -> Callable[..., Any] | None:
    """Return the model that `path` denotes as an ONNX file or `module:function`, else `None`."""
    if path.suffix.lower() == ONNX_SUFFIX:
        return OnnxFunction(path)
    if path.exists() or not _REFERENCE.fullmatch(str(path)):
        return None
    try:
        return import_definition(str(path))
    except ValueError as error:
        raise InputError(f"{path} is neither a file nor a function: {error}.") from None


def read_inputs(inputs: Any, options: SheetOptions) -> Any:
    """Return `inputs`; for a path, an array, a data frame, or the strings of a single column."""
    if not isinstance(inputs, str | os.PathLike):
        return inputs
    import pandas as pd

    path = Path(inputs).expanduser()
    if path.suffix.lower() in (".npy", ".npz", ".safetensors"):
        arrays = read_arrays(path)
        if len(arrays) != 1:
            raise InputError(f"inputs={path} must contain one array, got {list(arrays)[:8]}.")
        return next(iter(arrays.values()))
    if path.suffix.lower() in (".parquet", ".pq"):
        try:
            frame = pd.read_parquet(path)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read inputs={path} as Parquet: {error}") from None
    else:
        defaults: dict[str, Any] = {"header": True}
        if path.suffix.lower() == ".txt":
            defaults = {"header": False, "delimiter": "\t", "quoted": False}
        sheet = read_sheet(path, **defaults | options.model_dump(exclude_none=True))
        if options.header is None and np.isfinite(pd.to_numeric(sheet.names, "coerce")).all():
            raise InputError(
                f"The first row of inputs={path} is numeric. Set --table-option header=true if "
                "it is a header, else header=false."
            )
        cells = pd.DataFrame({i: column.to_pylist() for i, column in enumerate(sheet.columns)})
        if cells.shape[1] == 1 and np.isnan(sheet.get_numbers(0)).mean() > 0.5:
            return cells[0].tolist()
        # pandas assigns the types that a model was fitted on; the sheet knows the decimal mark.
        frame = pd.read_csv(io.StringIO(cells.to_csv(index=False)), skip_blank_lines=False)
        for index, name in enumerate(frame.columns):
            numbers = sheet.get_numbers(index)
            if frame[name].dtype.kind != "i" and (np.isnan(numbers) == frame[name].isna()).all():
                frame[name] = numbers
        frame.columns = [name or index for index, name in enumerate(sheet.names)]
    is_text = frame.shape[1] == 1 and pd.api.types.is_string_dtype(frame.iloc[:, 0])
    return frame.iloc[:, 0].tolist() if is_text else frame


def run_function(
    function: Callable[..., Any], name: str, inputs: Any, kind: OutputKind | None
) -> Prediction:
    """Return the outputs of `function` on `inputs`. Without `kind`, they are scores or labels."""
    if inputs is None:
        raise InputError(f"{name} is a model to run, so `inputs` (--inputs) is required.")
    if not len(inputs):
        raise InputError("`inputs` has no rows.")
    predictions = []
    for start in range(0, len(inputs), BATCH_SIZE):
        batch = copy.deepcopy(getattr(inputs, "iloc", inputs)[start : start + BATCH_SIZE])
        try:
            with torch.no_grad():
                output = function(_select_features(batch, function))
        except Exception as error:
            raise InputError(f"{name} raised {describe_call_error(error)}.") from error
        try:
            predictions.append(_parse_output(output, kind, len(batch)))
        except (ValueError, TypeError) as error:
            problem = str(error).replace("returns=", "kind=")
            raise InputError(f"The output of {name} is invalid: {problem}.") from None
    column_layouts = {
        (item.values.shape[1:], *sorted(map(str, item.class_names or ()))) for item in predictions
    }
    if len(column_layouts) > 1:
        raise InputError(f"The output of {name} has different columns in different batches.")
    names = _get_class_order(function, predictions[0].class_names)
    values = np.concatenate([reorder_columns(item, names).values for item in predictions])
    classes = get_estimator_attribute(function, "classes_")
    if names is None and classes is not None and values.shape[1:] == (len(classes),):
        names = list(classes)
    return Prediction(values, names)


def reorder_columns(prediction: Prediction, names: Sequence[object] | None) -> Prediction:
    """Return `prediction` with its columns in the order of `names`, if it has the same names."""
    indices = {str(name): index for index, name in enumerate(prediction.class_names or ())}
    if not names or indices.keys() != set(map(str, names)):
        return prediction
    return Prediction(prediction.values[:, [indices[str(name)] for name in names]], names)


def _get_class_order(function: Any, names: Sequence[object] | None) -> Sequence[object] | None:
    """Return `names`, in the order of the model's logits for a Hugging Face pipeline."""
    config = getattr(getattr(function, "model", None), "config", None)
    labels = [label for _, label in sorted(getattr(config, "id2label", {}).items())]
    return labels if names and set(labels) == set(names) else names


def _select_features(batch: Any, function: Callable[..., Any]) -> Any:
    """Return the columns that an estimator was fitted on, as an array if they had no names."""
    if not is_data_frame(batch):
        return batch
    if (names := get_estimator_attribute(function, "feature_names_in_")) is not None:
        return batch[list(names)]
    return batch.to_numpy() if get_estimator_attribute(function, "n_features_in_") else batch


def _parse_output(output: Any, kind: OutputKind | None, row_count: int) -> Prediction:
    if kind is None:
        for name in ("logits", "probs"):
            output = output.get(name, output) if isinstance(output, dict) else output
        output = select_output(output, "logits", None, None)
        is_sequence = isinstance(output, list | np.ndarray) and len(output)
        kind = "label" if is_sequence and isinstance(output[0], str | np.bool_) else "logits"
        return parse_prediction(output, kind, row_count)
    return parse_prediction(select_output(output, kind, None, None), kind, row_count)
