"""Helpers for the jobs that train or evaluate a model."""

from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

from arena.contracts.answer import Answer
from arena.contracts.backbone import Backbone
from arena.contracts.data import Inputs
from arena.contracts.model import Model
from arena.jobs.context import JobContext
from arena.jobs.datasets import DatasetRecord
from arena.jobs.job import JobRef
from arena.jobs.validation import compute_valid_answer
from arena.training.trainer import Trainer


class ModelRecord(TypedDict):
    """The record of any job that evaluates a model."""

    accuracy: float
    fields: NotRequired[list[str]]
    """The answer fields of the model, if they may differ from the modality's."""


@dataclass(frozen=True)
class TrainingConfig:
    """A backbone, and the spec's overrides of the recipe."""

    backbone: Backbone | None
    overrides: dict[str, Any]

    def make_trainer(self, context: JobContext, seed: int) -> Trainer:
        data, backbone = context.data, self.backbone
        recipe = data.recipe if backbone is None else backbone.adapt(data.recipe)
        return Trainer(data.modality, backbone, recipe.but(**self.overrides), seed, context.device)

    def make_varied_trainer(self, context: JobContext, seed: int) -> Trainer:
        """Return a trainer whose optimizer, schedule and rates are drawn from `seed`."""
        return self.make_trainer(context, seed).varied(seed + 1)


def answer_test_inputs(context: JobContext, model: Model, description: str) -> Answer:
    """Return the validated answer of `model`, which `description` names, to the test split."""
    data = context.data
    return compute_valid_answer(model, data.test.inputs, data.modality, description)


def measure_accuracy(context: JobContext, model: Model) -> float:
    """Return the task's metric for `model`, a backbone's model, on the test split."""
    return context.data.accuracy(answer_test_inputs(context, model, "the backbone's model"))


def validate_model(model: object, component_name: str) -> Model:
    """Check the type of a model that a plugin returned, and prepare it for the store."""
    if not isinstance(model, Model):
        raise TypeError(
            f"'{component_name}' returned a {type(model).__name__}, expected an arena.Model."
        )
    model.zero_grad()
    return model.eval()


def load_auxiliary_inputs(context: JobContext, ref: JobRef[DatasetRecord] | None) -> Inputs | None:
    """Return the public inputs of the dataset `ref`, converted to this task's shape."""
    if ref is None:
        return None
    source, modality = context.load_dataset(ref), context.data.modality
    return modality.cat([modality.adopt(source.public.inputs, source.modality)])
