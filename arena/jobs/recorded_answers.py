"""A file of models' answers to the probes, and the job that replaces a model by its answers.

It is a safetensors file with a tensor `MODEL/FIELD` for each model and field. The metadata entry
`arena` is an `AnswerFileHeader` as JSON.
"""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from arena.cache.hashing import hash_rows
from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.data import Inputs, Modality
from arena.contracts.defense import Defense
from arena.contracts.errors import AccessError, InputError
from arena.contracts.model import Edit, Model, Output
from arena.jobs.context import JobContext
from arena.jobs.job import JobOutput
from arena.jobs.validation import validate_answer

METADATA_KEY = "arena"


class RecordedJob(BaseModel):
    record: dict[str, Any]
    fields: list[Access]
    """The fields of its model's answer; none if no verifier scores that model."""


class AnswerFileHeader(BaseModel):
    format: Literal[1] = 1
    fields: list[Access]
    """The fields that were exported, of the models that have them."""
    jobs: dict[str, RecordedJob]
    """By the name that `NamedJobGraph` gives each job."""


def read_answer_header(path: Path) -> AnswerFileHeader:
    """Return the header of the answer file `path`, or raise `InputError`."""
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(METADATA_KEY, "")
        return AnswerFileHeader.model_validate_json(text)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read answers={path} as safetensors: {error}.") from None
    except ValidationError:
        raise InputError(
            f"answers={path} was not written by `arena answers`, or by a later release of it."
        ) from None


class RecordedModel(Model):
    """Answers the rows of `probes` from `recorded`, and refuses any other input."""

    def __init__(self, modality: Modality, probes: Inputs, recorded: Answer) -> None:
        super().__init__()
        self._modality, self._probes, self._recorded = modality, probes, recorded

    def answer(self, inputs: Inputs) -> Answer:
        indices = [self._index_by_hash.get(row) for row in hash_rows(self._modality, inputs)]
        if None in indices:
            raise AccessError(
                "The verifier queries inputs outside the `verify` split, which the answer file "
                "does not hold. Run without --answers."
            )
        return self._recorded[torch.tensor(indices, dtype=torch.int64, device=inputs.device)]

    def forward(self, inputs: Inputs, edit: Edit | None = None) -> Output:
        raise AccessError(
            "The verifier runs the model itself, but the answer file holds only its answers. Run "
            "without --answers."
        )

    @cached_property
    def _index_by_hash(self) -> dict[object, int]:
        return {row: index for index, row in enumerate(hash_rows(self._modality, self._probes))}


def import_answers(
    context: JobContext,
    path: Path,
    file_hash: str,
    name: str,
    record: Mapping[str, Any],
    fields: list[Access],
    defense: Defense | None,
) -> JobOutput[Any]:
    """Return the recorded output of the job `name`. `file_hash` only enters the job's key."""
    if not fields:
        return JobOutput(record)
    with safe_open(path, "pt") as file:
        tensors = {f.value: file.get_tensor(f"{name}/{f}").to(context.device) for f in fields}
    modality, probes = context.data.modality, context.data.verify.inputs
    answer = Answer(**tensors)
    validate_answer(answer, len(probes), modality.classes, f"an answer of {path.name}")
    model = RecordedModel(modality, probes, answer)
    return JobOutput(record, {"model": model, "secret": (defense, None)})
