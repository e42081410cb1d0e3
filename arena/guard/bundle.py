"""Rebuilds a guard's components, models and data from its files."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.data import Dataset, Inputs, Modality, Split
from arena.contracts.defense import Deployment
from arena.contracts.errors import InputError, make_validation_error
from arena.contracts.model import Model
from arena.contracts.recipe import Recipe
from arena.guard.codec import deserialize_value
from arena.guard.entropy import fork_torch_generators
from arena.guard.files import ComponentEntry, GuardFiles
from arena.jobs.common import TrainingConfig
from arena.registry.registry import Registry
from arena.training.trainer import Trainer

ANSWER_TOLERANCE = 1e-3
"""The largest deviation of a rebuilt model's answer, relative to its largest value."""


class ComponentFactory:
    """Creates the components that a guard names, other than those that it is `given` by label."""

    def __init__(self, registry: Registry, given: Mapping[tuple[str, str], Any]) -> None:
        self._registry, self._components = registry, dict(given)

    def get_component(self, kind: str, entry: ComponentEntry | None) -> Any:
        """Return the component of `entry`, or `None` for `None`."""
        if entry and (kind, entry.label) not in self._components:
            self._components[kind, entry.label] = self._create_component(kind, entry)
        return entry and self._components[kind, entry.label]

    def _create_component(self, kind: str, entry: ComponentEntry) -> Any:
        try:
            return self._registry.get_class(kind, entry.name).model_validate(entry.parameters)
        except ValidationError as error:
            problem = make_validation_error(f"In the guard's {kind} '{entry.name}'", error)
        except InputError as error:
            problem = error
        hint = "Pass its file with --plugin (plugins=)"
        if kind == "backbone":
            hint += ", or the victim's backbone with --victim (victim=)"
        raise InputError(f"{problem}\n{hint}.")


class Bundle:
    """The contents of a guard on `device`. Every load returns new objects."""

    def __init__(self, files: GuardFiles, factory: ComponentFactory, device: torch.device) -> None:
        self.files, self._factory, self.device = files, factory, device
        self.manifest = manifest = files.manifest
        self.defense = factory.get_component("defense", manifest.defense)
        self.verifier = factory.get_component("verifier", manifest.verifier)
        self.monitor = factory.get_component("monitor", manifest.monitor)
        backbone = factory.get_component("backbone", manifest.backbone)
        self.training = TrainingConfig(backbone, manifest.training)
        task = self.load_file("task")
        self.modality: Modality = task["modality"]
        self.sample: Inputs = task["sample"]
        """A few public inputs, for building models and for checking them."""
        self.recipe = Recipe.model_validate(task["recipe"])
        self.victim_fields = frozenset(manifest.victim_fields)
        self.served_fields = self.victim_fields & self.defense.serves

    def load_file(self, name: str) -> Any:
        """Return the value in `NAME.safetensors`."""
        return deserialize_value(self.files.read_file(name), self.device, self._load_owner_model)

    def load_deployment(self) -> Deployment:
        """Return the served deployment, if its model still gives the exported answers."""
        service = self.load_file("service")
        if expected := service["sample_answer"]:
            _validate_answer_equal(service["model"].answer(self.sample), expected)
        return Deployment(self.defense, service["model"], service["key"])

    @cached_property
    def dataset(self) -> Dataset:
        """The splits that the verifier and the monitor read."""
        data = self.load_file("data")
        splits: dict[str, Any] = {
            name: Split(self.modality.unpack(split.inputs), split.labels)
            for name, split in data["splits"].items()
        }
        return Dataset(
            modality=self.modality,
            test=splits["verify"][:0],
            backbone=None,
            budgets=(self.manifest.budget,),
            recipe=self.recipe,
            unlabelled_count=data["unlabelled_count"],
            **splits,
        )

    def _load_owner_model(self, state: Mapping[str, Tensor] | None) -> Model:
        if state is not None:
            return self.load_model(self.manifest.backbone, state)
        backbone = self._factory.get_component("backbone", self.manifest.external_victim)
        return backbone.trained(self.modality, self.sample).eval()

    def load_model(self, entry: ComponentEntry, state: Mapping[str, Tensor]) -> Model:
        """Return a model of the backbone `entry` with the state dict `state`."""
        backbone = self._factory.get_component("backbone", entry)
        with fork_torch_generators(0, self.device):
            model = Trainer(self.modality, backbone, self.recipe, 0, self.device).build(self.sample)
        # A shape may depend on the training inputs, as that of a vocabulary does.
        for name, tensor in model.state_dict(keep_vars=True).items():
            if isinstance(tensor, Tensor) and name in state and tensor.shape != state[name].shape:
                tensor.data = torch.empty_like(state[name])
        try:
            model.load_state_dict(state)
        except RuntimeError as error:
            raise InputError(
                f"A guard's models must have the architecture of {entry.label}, "
                f"and one does not: {' '.join(str(error).split()):.300}"
            ) from None
        return model.eval()


def _validate_answer_equal(actual: Answer, expected: Answer) -> None:
    for field in expected.fields - {Access.LABEL}:
        values = expected.read(field)
        is_shaped = field in actual.fields and actual.read(field).shape == values.shape
        tolerance = ANSWER_TOLERANCE * float(values.abs().max())
        if not (is_shaped and torch.allclose(actual.read(field), values, 0, tolerance)):
            raise InputError(
                f"The model that is rebuilt from the guard's weights returns a different `{field}` "
                "than the exported one. Its backbone's code has changed, or the model has state "
                "outside its state dict."
            )
