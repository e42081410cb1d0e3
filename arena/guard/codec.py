"""Converts keys, models and data to a safetensors file and back. Reading executes nothing from it.

The tensor `json` holds a JSON document in UTF-8. `null`, booleans, finite numbers, strings and
arrays stand for themselves; every other value is an object `{"type": TYPE, "value": VALUE}`.
"""

import dataclasses
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from arena.contracts.answer import Answer
from arena.contracts.data import Split
from arena.contracts.errors import InputError
from arena.contracts.exportable import EXPORTABLE_CLASSES, get_export_name
from arena.contracts.lazy_tensor import materialize_inputs
from arena.contracts.model import Model
from arena.external.model import ExternalModel

DOCUMENT_NAME = "json"
COLLECTION_TYPES: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
ModelLoader = Callable[[Mapping[str, Tensor] | None], Model]
"""Returns a model with a state dict, or the external victim for `None`."""


def serialize_value(value: Any) -> bytes:
    """Return the contents of a file for `value`. A model is stored as its state dict."""
    encoder = _Encoder()
    text = json.dumps(encoder.encode_value(value), allow_nan=False)
    return save({DOCUMENT_NAME: _to_byte_tensor(text.encode()), **encoder.tensors})


def deserialize_value(
    content: bytes, device: torch.device, load_model: ModelLoader | None = None
) -> Any:
    """Invert `serialize_value`, with every tensor on `device`."""
    tensors = load(content)

    def decode_object(node: dict[str, Any]) -> Any:
        kind, value = node["type"], node["value"]
        match kind:
            case "tensor":
                return tensors[value].to(device)
            case "array":
                return tensors[value].numpy()
            case "bytes":
                return tensors[value].numpy().tobytes()
            case "float":
                return float(value)
            case "device":
                return device
            case "dict":
                return dict(value)
            case "answer":
                return Answer(**value)
            case "split":
                return Split(*value)
            case "model" if load_model:
                return load_model(value)
            case "object" if value[0] in EXPORTABLE_CLASSES:
                return EXPORTABLE_CLASSES[value[0]](**value[1])
            case "object":
                raise InputError(f"No plugin declares the exportable class '{value[0]}'.")
        return COLLECTION_TYPES[kind](value)

    return json.loads(tensors[DOCUMENT_NAME].numpy().tobytes(), object_hook=decode_object)


class _Encoder:
    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}

    def encode_value(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "value": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if type(value) is list:
            return list(map(self.encode_value, value))
        kind, content = self._decompose_value(value)
        return {"type": kind, "value": self.encode_value(content)}

    def _decompose_value(self, value: Any) -> tuple[str, Any]:
        """Return the type tag of `value`, and its content as simpler values."""
        if name := get_export_name(type(value)):
            names = getattr(value, "_fields", None) or [
                field.name for field in dataclasses.fields(value) if field.init
            ]
            return "object", [name, {field: getattr(value, field) for field in names}]
        if type(value) in COLLECTION_TYPES.values():
            return type(value).__name__, list(value)
        match value:
            case Tensor():
                return "tensor", self._add_tensor(materialize_inputs(value))
            case np.ndarray() if value.dtype.kind in "biuf":
                return "array", self._add_tensor(torch.from_numpy(value.copy()))
            case bytes():
                return "bytes", self._add_tensor(_to_byte_tensor(value))
            case torch.device():
                return "device", None
            case dict():
                return "dict", [list(item) for item in value.items()]
            case Answer():
                return "answer", {field.value: value.read(field) for field in sorted(value.fields)}
            case Split():
                return "split", [value.inputs, value.labels]
            case Model():
                return "model", None if isinstance(value, ExternalModel) else value.state_dict()
        raise InputError(
            f"A guard cannot store a {type(value).__name__} object. It stores numbers, text, "
            "tensors, arrays, collections, models of the victim's backbone, and the dataclasses "
            'and named tuples that are decorated with @arena.exportable("NAME").'
        )

    def _add_tensor(self, tensor: Tensor) -> str:
        name = str(len(self.tensors))
        self.tensors[name] = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        return name


def _to_byte_tensor(content: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(content, np.uint8).copy())
