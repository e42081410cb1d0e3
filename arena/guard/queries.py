"""The directory of inputs on which a suspect's outputs are saved."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from arena.cache.hashing import hash_rows
from arena.contracts.answer import Answer
from arena.contracts.data import Inputs, Modality, select_rows
from arena.contracts.errors import InputError
from arena.contracts.model import Model
from arena.guard.codec import serialize_value
from arena.guard.files import write_private_directory

INDEX_NAME = "index.json"
"""The hash of each input, which identifies it whatever format the inputs are saved in."""


class QueryRecorder:
    """Answers as `model` does, and keeps each distinct input."""

    def __init__(self, model: Model, modality: Modality) -> None:
        self._model, self._modality = model, modality
        self._batches: list[Inputs] = []
        self._index_by_hash: dict[int, int] = {}

    def answer_queries(self, inputs: Inputs) -> Answer:
        new_indices = []
        for index, row_hash in enumerate(hash_rows(self._modality, inputs)):
            if row_hash not in self._index_by_hash:
                self._index_by_hash[row_hash] = len(self._index_by_hash)
                new_indices.append(index)
        if new_indices:
            indices = torch.tensor(new_indices, device=inputs.device)
            self._batches.append(select_rows(inputs, indices))
        return self._model.answer(inputs)

    def write_directory(self, directory: Path) -> Any:
        """Write the inputs in order of hash, which hides which key each belongs to. Return them."""
        hashes, inputs = sorted(self._index_by_hash), self._modality.cat(self._batches)
        order = torch.tensor([self._index_by_hash[row] for row in hashes], device=inputs.device)
        values = self._modality.format_inputs(select_rows(inputs, order))
        index = {"format": 1, "rows": [f"{row_hash:x}" for row_hash in hashes]}
        name, content = _serialize_inputs(values)
        write_private_directory(directory, {name: content, INDEX_NAME: json.dumps(index).encode()})
        return values


def _serialize_inputs(values: Any) -> tuple[str, bytes]:
    import pandas as pd

    if isinstance(values, np.ndarray):
        np.save(stream := io.BytesIO(), values)
        return "inputs.npy", stream.getvalue()
    if isinstance(values, list | pd.DataFrame):
        frame = pd.DataFrame({"text": values}) if isinstance(values, list) else values
        return "inputs.parquet", frame.to_parquet()
    return "inputs.safetensors", serialize_value(values)


def read_query_indices(directory: Path) -> dict[int, int]:
    """Return the row index of each input in `directory`, by its hash."""
    try:
        rows = json.loads((directory / INDEX_NAME).read_bytes())["rows"]
        return {int(row_hash, 16): index for index, row_hash in enumerate(rows)}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"queries={directory} is not from --write-queries: {error}.") from None
