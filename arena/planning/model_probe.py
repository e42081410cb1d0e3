"""Runs a victim or a backbone on a few rows, to find what it supports before anything trains."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from arena.adapters import find_used_weights
from arena.cache.serialization import to_bytes
from arena.contracts.access import Access
from arena.contracts.backbone import Backbone, KnownTrainingSet
from arena.contracts.data import Dataset
from arena.contracts.defense import Defense
from arena.contracts.errors import InputError
from arena.contracts.model import Model
from arena.external.model import ExternalBackbone, ExternalModel
from arena.jobs.isolation import CPU, isolate_global_state
from arena.planning.compatibility import Incompatibility, format_fields, get_required_fields
from arena.registry.resolver import ResolvedComponent
from arena.tables.raw import SkipReason

PROBE_ROW_COUNT = 8


class ModelLimits(NamedTuple):
    """Why a model has no input gradients, and why it cannot be trained; `None` if it has or can."""

    gradient_problem: str | None = None
    training_problem: str | None = None


EXTERNAL_LIMITS = ModelLimits("it can only be queried", "it can only be queried")


class ModelProbe:
    """The limits of the models of one dataset. `read_dataset` is called only if a model is run."""

    def __init__(self, read_dataset: Callable[[], Dataset], has_task_victim: bool) -> None:
        self._read_dataset, self._has_task_victim = read_dataset, has_task_victim
        self._built_limits: dict[str, ModelLimits] = {}
        self._supplied_limits: dict[str, ModelLimits | None] = {}
        self._external_models: dict[str, ExternalModel] = {}

    def get_external_model(self, victim: ResolvedComponent) -> ExternalModel | None:
        """Return the model of `victim` if it can only be queried, and otherwise `None`."""
        if isinstance(victim.component, ExternalBackbone):
            self._get_supplied_limits(victim)
        return self._external_models.get(victim.label)

    def is_victim_trainable(self, victim: ResolvedComponent) -> bool:
        """Return whether the architecture of `victim` can be trained, as twins require."""
        return self._get_built_limits(victim).training_problem is None

    def is_victim_supplied(self, victim: ResolvedComponent) -> bool:
        """Return whether the task or the backbone supplies one trained victim for all seeds."""
        return self._has_task_victim or self._get_supplied_limits(victim) is not None

    def get_backbone_skip_reason(
        self, column: str, backbone: ResolvedComponent
    ) -> Incompatibility | None:
        """Return why `backbone` cannot be a "victim", "thief" or "stranger", as `column` says."""
        if column == "victim" and self.is_victim_supplied(backbone):
            return None
        if problem := self._get_built_limits(backbone).training_problem:
            message = f"{backbone.component.name} cannot be trained: {problem}"
            return Incompatibility(SkipReason.NOT_TRAINABLE, message)
        return None

    def get_victim_skip_reason(
        self, entrant: ResolvedComponent, victim: ResolvedComponent
    ) -> Incompatibility | None:
        """Return why the defense, verifier or monitor `entrant` cannot run on `victim`."""
        component = entrant.component
        if component.needs_input_gradients:
            limits = self._get_supplied_limits(victim) or self._get_built_limits(victim)
            if limits.gradient_problem:
                return _describe_missing_gradients(component.name, "victim", limits)
        if (model := self.get_external_model(victim)) and (
            message := _describe_missing_outputs(component, model)
        ):
            return Incompatibility(SkipReason.MISSING_FIELD, f"{component.name} {message}")
        problem = None
        if component.kind == "defense" and component.trains:
            supplied = self._get_supplied_limits(victim) or ModelLimits()
            problem = supplied.training_problem or self._get_built_limits(victim).training_problem
        if problem:
            message = f"{component.name} needs to train the victim's architecture, but {problem}"
            return Incompatibility(SkipReason.NOT_TRAINABLE, message)
        return None

    def get_thief_skip_reason(
        self, attack: ResolvedComponent, thief: ResolvedComponent
    ) -> Incompatibility | None:
        """Return why `attack` cannot run with the backbone `thief`."""
        for stage in attack.stages:
            if stage.needs_input_gradients:
                limits = self._get_built_limits(thief)
                if limits.gradient_problem:
                    return _describe_missing_gradients(stage.name, "thief's model", limits)
        return None

    @cached_property
    def _data(self) -> Dataset:
        return self._read_dataset()

    def _get_built_limits(self, backbone: ResolvedComponent) -> ModelLimits:
        if backbone.component is None or backbone.component.is_differentiable:
            return ModelLimits()
        if isinstance(backbone.component, ExternalBackbone):
            return EXTERNAL_LIMITS
        if backbone.label not in self._built_limits:
            with isolate_global_state(0):
                self._built_limits[backbone.label] = self._probe_backbone(backbone.component)
        return self._built_limits[backbone.label]

    def _get_supplied_limits(self, victim: ResolvedComponent) -> ModelLimits | None:
        """Return the limits of the supplied victim, or `None` if the victim is to be trained."""
        if not self._has_task_victim and type(victim.component).trained is Backbone.trained:
            return None
        if victim.label not in self._supplied_limits:
            with isolate_global_state(0):
                model = self._data.victim or self._load_victim(victim)
                limits = None
                if isinstance(model, ExternalModel):
                    self._external_models[victim.label], limits = model, EXTERNAL_LIMITS
                elif model is not None:
                    # Eval mode keeps the batch statistics of a model that its backbone reuses.
                    limits = self._probe_model(model, is_training=False)
            self._supplied_limits[victim.label] = limits
        return self._supplied_limits[victim.label]

    def _load_victim(self, victim: ResolvedComponent) -> Model | None:
        """Return the result of `Backbone.trained`. Raise if its training rows are not declared."""
        backbone: Backbone = victim.component
        modality = self._data.modality
        model = backbone.trained(modality, self._data.owner.inputs)
        if model is None:
            return None
        if not (backbone.excludes_evaluation_rows() or isinstance(modality, KnownTrainingSet)):
            declaration = f"make {type(backbone).__name__}.excludes_evaluation_rows() return True"
            if "unseen" in type(backbone).model_fields:
                declaration = f"add unseen=true to {backbone.name}[...]"
            raise InputError(
                f"The training data of the victim {victim.label} is not declared; evaluating on "
                "it would inflate the accuracy and the verifiers' results. Pass it to the task, as "
                "in table[path=NEW,trained_on=SEEN] or images[...]; or, if it contains none of the "
                f"task's rows, {declaration}."
            )
        _validate_picklable(model, backbone)
        return model

    def _probe_backbone(self, backbone: Backbone) -> ModelLimits:
        try:
            with torch.device(CPU):
                model = backbone.build(self._data.modality, self._data.owner.inputs)
            for weight in model.parameters():
                if weight.requires_grad and not nn.parameter.is_lazy(weight) and not weight.any():
                    # A zero-initialised layer blocks the input gradients only until it is trained.
                    nn.init.normal_(weight)
        except InputError:
            raise
        except Exception:
            return ModelLimits()  # The job that builds the model reports this with its traceback.
        limits = self._probe_model(model, is_training=True)
        _validate_picklable(model, backbone)
        return limits

    def _probe_model(self, model: Model, *, is_training: bool) -> ModelLimits:
        modality, rows = self._data.modality, self._data.owner[:PROBE_ROW_COUNT]

        def has_input_gradients() -> bool:
            if not (isinstance(rows.inputs, Tensor) and rows.inputs.is_floating_point()):
                return True  # Only the modality's own code can differentiate such inputs.
            inputs = rows.inputs.clone().requires_grad_()
            embedding, logits = model.to(CPU).eval()(inputs)
            output = logits if logits.shape[1] else embedding
            if not output.requires_grad:
                return False
            direction = torch.randn_like(output)
            (gradient,) = torch.autograd.grad(output, inputs, direction, materialize_grads=True)
            return bool(gradient.any())

        def has_weight_gradients() -> bool:
            if is_training:
                model.prepare_training(rows.inputs)
            model.to(CPU).train(is_training)
            loss = modality.loss(model, modality.cat([rows.inputs]), rows.labels)
            return bool(find_used_weights(model, loss))

        return ModelLimits(
            _find_problem(has_input_gradients, "it has none, as under torch.no_grad() or detach()"),
            _find_problem(has_weight_gradients, "none of its weights receives a gradient"),
        )


def _find_problem(check: Callable[[], bool], problem: str) -> str | None:
    """Return `problem` if `check` returns false, and the error if it raises."""
    try:
        return None if check() else problem
    except Exception as error:
        return f"it raises {type(error).__name__}: {' '.join(str(error).split())[:200]}"


def _describe_missing_outputs(component: Any, model: ExternalModel) -> str | None:
    """Return why the defense, verifier or monitor `component` needs more than `model` returns."""
    fields = model.output_format.fields
    required = get_required_fields(component, fields)
    if missing := required - fields:
        return f"needs {format_fields(missing)}, and the victim returns {format_fields(fields)}"
    edits_model = isinstance(component, Defense) and type(component).respond is not Defense.respond
    if edits_model and Access.EMBEDDING in required and Access.LABEL in fields:
        return "needs to alter the embedding inside the victim, but it can only be queried"
    return None


def _describe_missing_gradients(name: str, role: str, limits: ModelLimits) -> Incompatibility:
    message = f"{name} needs the input gradients of the {role}, but {limits.gradient_problem}"
    return Incompatibility(SkipReason.NO_INPUT_GRADIENTS, message)


def _validate_picklable(model: Model, backbone: Backbone) -> None:
    try:
        to_bytes(model, {})
    except Exception as error:
        raise InputError(
            f"The model of the backbone '{backbone.name}' cannot be pickled for the store: "
            f"{type(error).__name__}: {error}"
        ) from error
