"""The backbone for a user-defined architecture, optionally with pretrained victim weights."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from arena import Backbone, Factory, InputError, Modality, Model, Recipe, Wrapped, load_weights
from arena_plugins.modalities.images import Images
from arena_plugins.modalities.table import Table
from arena_plugins.user_data.base_task import OneOrMany


class NormalizedModule(Wrapped):
    """Calls a user's `module` on `inputs * scale + shift`, in contiguous memory format."""

    shift: Tensor
    scale: Tensor

    def __init__(self, module: nn.Module, shift: Tensor, scale: Tensor, **options: Any) -> None:
        super().__init__(module, **options)
        self.register_buffer("shift", shift)
        self.register_buffer("scale", scale)

    def call_module(self, inputs: Tensor) -> Any:
        return self.module(_normalize_inputs(inputs, self.scale, self.shift))


class Own(Backbone):
    """Your own torch module; with `weights`, your own trained victim.

    The module receives pixels from 0 to 1, or table values in the file's units. Strangers, twins
    and thieves with this backbone are randomly initialised and never load `weights`.
    """

    name = "own"
    modalities = {"image", "table"}
    factory: Factory = Field(
        description="module:function or file.py:function that returns the module."
    )
    layer: str = Field(description="The submodule whose output is the embedding.")
    returns: Literal["logits", "probs"] = Field(
        description="The module's output type in eval mode."
    )
    output: int | str | None = Field(
        None, description="The index or field of the class scores, among several outputs."
    )
    weights: Path | None = Field(None, description="The victim's checkpoint file.")
    weights_prefix: str | None = Field(
        None, description="The key prefix of the victim in a checkpoint of several models."
    )
    unseen: bool = Field(False, description="`weights` were trained on none of the task's rows.")
    mean: OneOrMany[float] = Field((0.0,), description="Subtracted from each channel or feature.")
    std: OneOrMany[PositiveFloat] = Field((1.0,), description="Divisor applied after `mean`.")
    standardize: bool = Field(False, description="Pass a table's numeric columns standardised.")

    def files(self) -> Sequence[Path]:
        return [self.weights.expanduser()] if self.weights else []

    def unfit(self, modality: Modality) -> str | None:
        """Also runs the module, so that an invalid parameter raises before any training."""
        if reason := super().unfit(modality):
            return reason
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.default_generator.manual_seed(0)
            inputs = torch.rand(16, *_get_input_shape(modality))
            if isinstance(self._make_module(modality), torch.jit.ScriptModule):
                return (
                    f"cannot read a layer of {self.factory.name}, which is compiled by "
                    "TorchScript: return the module without torch.jit.script, trace or load"
                )
            first_weights = [weight.clone() for weight in self.build(modality, inputs).parameters()]
            second_model = self.build(modality, inputs)
            if all(map(torch.equal, first_weights, second_model.parameters())):
                raise InputError(
                    f"{self.factory.name} returns the same weights on every call, so its models "
                    "would not be independent. Return a new, untrained module without setting a "
                    "seed, and pass trained weights as weights=FILE."
                )
            model = self.trained(modality, inputs) or second_model
            assert isinstance(model, Wrapped)
            model.eval().validate_outputs(inputs)
            if (class_count := model.predict(inputs).logits.shape[1]) != modality.classes:
                raise InputError(
                    f"{self.factory.name} outputs {class_count} classes, but the task has "
                    f"{modality.classes}."
                )
        return None

    def excludes_evaluation_rows(self) -> bool:
        return self.unseen

    def build(self, modality: Modality, inputs: Tensor) -> NormalizedModule:
        shape = _get_input_shape(modality)
        if {len(self.mean), len(self.std)} - {1, shape[0]}:
            raise InputError(
                f"own: mean and std must have 1 or {shape[0]} values, got "
                f"mean={list(self.mean)}, std={list(self.std)}."
            )
        scale, shift = 1 / torch.tensor(self.std), -torch.tensor(self.mean) / torch.tensor(self.std)
        if isinstance(modality, Table) and not self.standardize:
            shift = shift + scale * torch.tensor(modality.mean)
            scale = scale * torch.tensor(modality.scale)
        shift, scale = (vector.view(-1, *[1] * (len(shape) - 1)) for vector in (shift, scale))
        module = self._make_module(modality)
        try:
            # One forward pass detects a wrong input shape and initialises lazy layers.
            with torch.no_grad():
                module.eval()(_normalize_inputs(inputs[:2].cpu(), scale, shift))
        except Exception as error:
            raise InputError(
                f"{self.factory.name} does not return a module that accepts inputs of shape "
                f"{list(shape)}: {type(error).__name__}: {error}"
            ) from error
        return NormalizedModule(
            module.train(),
            shift,
            scale,
            layer=self.layer.replace("_orig_mod.", ""),
            returns=self.returns,
            output=self.output,
            class_count=modality.classes,
        )

    def trained(self, modality: Modality, inputs: Tensor) -> Model | None:
        if self.weights is None:
            return None
        model = self.build(modality, inputs)
        load_weights(model.module, self.files()[0], prefix=self.weights_prefix)
        return model

    def adapt(self, recipe: Recipe) -> Recipe:
        """Cap the task's learning rates, which assume batch norm, and disable bfloat16."""
        sgd_lr = None if recipe.sgd_lr is None else min(recipe.sgd_lr, 0.05)
        return recipe.but(lr=min(recipe.lr, 5e-3), sgd_lr=sgd_lr, bf16="never")

    def _make_module(self, modality: Modality) -> nn.Module:
        try:
            module = self.factory.make(**self._get_factory_arguments(modality))
        except Exception as error:
            raise InputError(
                f"{self.factory.name} raised {type(error).__name__}: {error}"
            ) from error
        if not isinstance(module, nn.Module):
            raise InputError(
                f"{self.factory.name} must return a torch module, got {type(module).__name__}."
            )
        return _unwrap_compiled_modules(module)

    def _get_factory_arguments(self, modality: Modality) -> dict[str, int]:
        """Return the task sizes that the factory declares; `**kwargs` gets `num_classes`."""
        shape = _get_input_shape(modality)
        sizes = {
            "num_classes": modality.classes,
            "in_channels": shape[0],
            "in_features": torch.Size(shape).numel(),
        }
        parameters = inspect.signature(self.factory.make).parameters
        accepted_names = set(parameters)
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            accepted_names.add("num_classes")
        return {name: size for name, size in sizes.items() if name in accepted_names}


def _unwrap_compiled_modules(module: nn.Module) -> nn.Module:
    """Return `module` without its `torch.compile` wrappers, which every job would recompile."""
    module = getattr(module, "_orig_mod", module)
    for name, child in list(module.named_children()):
        if (unwrapped := _unwrap_compiled_modules(child)) is not child:
            setattr(module, name, unwrapped)
    return module


def _normalize_inputs(inputs: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    # `contiguous()` would leave single-channel images with channels-last strides.
    return inputs.clone(memory_format=torch.contiguous_format).mul_(scale).add_(shift)


def _get_input_shape(modality: Modality) -> tuple[int, ...]:
    if isinstance(modality, Images):
        return modality.channels, modality.height, modality.width
    if isinstance(modality, Table):
        return (len(modality.source_columns),)
    raise InputError(f"own: cannot infer the input shape of modality {type(modality).__name__}.")
