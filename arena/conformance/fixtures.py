"""A small task and the models that the checks need, each trained once."""

import copy
import dataclasses
from collections.abc import Set
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeAlias

import torch

from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.attack import Stage, Thief
from arena.contracts.backbone import Backbone
from arena.contracts.component import Component
from arena.contracts.data import Inputs
from arena.contracts.defense import Defense, Deployment, Owner
from arena.contracts.model import Model
from arena.contracts.oracle import Transcript
from arena.contracts.task import Task
from arena.jobs.datasets import load_task, unpack_dataset
from arena.registry.registry import Registry
from arena.training.trainer import Trainer

CPU = torch.device("cpu")
ModelRole: TypeAlias = Literal["victim", "twin", "stranger", "stolen"]


def make_rng(seed: int) -> torch.Generator:
    return torch.Generator(CPU).manual_seed(seed)


class TaskFixture:
    """Substitutes for a job's dependencies. Its data, models and transcripts are deep copies."""

    def __init__(self, label: str, task: Task, registry: Registry, data_dir: Path) -> None:
        self.label = label
        task.files(data_dir)
        self._original_data = unpack_dataset(load_task(task, data_dir, 0).artifacts["data"], CPU)
        self.data = copy.deepcopy(self._original_data)
        self.modality = self._original_data.modality
        self.budget = min(*self.data.budgets, len(self.data.public))
        selector = self.data.backbone
        self.backbone: Backbone | None = (
            registry.create_component("backbone", selector) if selector else None
        )
        self._model_cache: dict[tuple[ModelRole, int], Model] = {}

    def reset_data(self) -> None:
        """Restore `data`, which the previous component may have modified in place."""
        self.data = copy.deepcopy(self._original_data)

    def make_trainer(self, seed: int) -> Trainer:
        recipe = self.backbone.adapt(self.data.recipe) if self.backbone else self.data.recipe
        return Trainer(self.modality, self.backbone, recipe, seed, CPU)

    def get_model(self, role: ModelRole, index: int = 0) -> Model:
        """Return a copy of the model with this `role` and `index`, training it on first use."""
        if (role, index) not in self._model_cache:
            # A cache miss must leave the global generator in the same state as a cache hit.
            with torch.random.fork_rng(devices=[]), torch.device(CPU):
                self._model_cache[role, index] = self._train_model(role, index)
        return copy.deepcopy(self._model_cache[role, index])

    def _train_model(self, role: ModelRole, index: int) -> Model:
        data = self._original_data
        if role == "victim":
            return self.make_trainer(0).train(data.owner) if data.victim is None else data.victim
        if role == "twin":
            return self.make_trainer(100 + index).train(data.owner)
        if role == "stranger":
            indices = torch.randperm(len(data.public), generator=make_rng(index))[: len(data.owner)]
            return self.make_trainer(0).varied(200 + index).train(data.public[indices])
        if self.backbone is None:
            return self.get_model("victim")
        return self.make_trainer(300).imitate(self._transcript.inputs, self._transcript.answer)

    @cached_property
    def _transcript(self) -> Transcript:
        inputs = self._original_data.draw(self.budget, make_rng(1))
        answer = self.get_model("victim").answer(inputs)
        return Transcript(inputs, answer.only(self.modality.fields))

    def get_transcript(self, fields: Set[Access]) -> Transcript:
        """Return a copy of the `stolen` model's training transcript, restricted to `fields`."""
        transcript = self._transcript
        return copy.deepcopy(Transcript(transcript.inputs, transcript.answer.only(fields)))

    def make_undefended_deployment(self) -> Deployment:
        return Deployment(Defense(), self.get_model("victim"))

    def make_auxiliary_inputs(self, component: Component) -> Inputs | None:
        """Return abstract inputs as a substitute for the auxiliary task of `component`, if any."""
        if component.auxiliary_task(self.modality) is None:
            return None
        return self.modality.abstract(self.data.public.inputs, make_rng(2))

    def make_owner(self, defense: Defense) -> Owner:
        return Owner(
            modality=self.modality,
            data=self.data.owner,
            victim=self.get_model("victim"),
            trainer=self.make_trainer(0),
            rng=make_rng(3),
            ready_made=self.data.victim is not None,
            verify=self.data.verify,
            auxiliary=self.make_auxiliary_inputs(defense),
        )

    def make_thief(self, stage: Stage) -> Thief:
        rng, trainer = make_rng(4), self.make_trainer(5)
        return Thief(
            modality=self.modality,
            pool=self.data.public.inputs,
            draw=lambda n: self.data.draw(n, rng),
            trainer=trainer if stage.trains else dataclasses.replace(trainer, backbone=None),
            rng=rng,
            labelled=self.data.public[: stage.true_labels()],
            auxiliary=self.make_auxiliary_inputs(stage),
            defense=Defense() if stage.knows_defense else None,
        )

    def get_field_sets(self, component: Component) -> list[frozenset[Access]]:
        """Return the largest and, if it differs, the smallest field set served to `component`."""
        required_fields = frozenset(map(Access, getattr(component, "access", ())))
        optional_fields = self.modality.fields & set(getattr(component, "optional", ()))
        max_fields = required_fields | optional_fields
        # A service serves at least one field: the label, if the task has classes.
        default_field = Access.LABEL if self.modality.classes else Access.EMBEDDING
        min_fields = required_fields if required_fields else max_fields & {default_field}
        return list(dict.fromkeys([max_fields, min_fields]))

    def query_deployment(self, deployment: Deployment, inputs: Inputs) -> Answer:
        """Return the answer of `deployment` to `inputs`, restricted to the modality's fields."""
        answer = deployment.answer(inputs, make_rng(6))
        return answer.only(answer.fields & self.modality.fields)
