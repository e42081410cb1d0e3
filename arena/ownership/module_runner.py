"""Runs a user's torch module on the shared inputs, without modifying either."""

import copy
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from arena.adapters import Wrapped
from arena.contracts.errors import InputError
from arena.contracts.model import Model


@torch.no_grad()
def run_module(
    module: nn.Module,
    name: str,
    inputs: Any,
    layer: str | None,
    returns: Literal["logits", "probs"] | None,
) -> dict[str, Tensor]:
    """Return the outputs of `module` on `inputs` in eval mode, by field, and restore its modes.

    `layer` and `returns` are as in `Wrapped`. Without both, a module that is not a `Model` has
    one unnamed output. `name` is only used in error messages.
    """
    if inputs is None:
        raise InputError(f"{name} is a module, so `inputs` is required, got inputs=None.")
    inputs = _convert_inputs(inputs, module)
    training_modes = [(submodule, submodule.training) for submodule in module.modules()]
    try:
        module.eval()
        if (layer, returns) != (None, None) and not isinstance(module, Model):
            module = Wrapped(module, layer=layer, returns=returns)
        if isinstance(module, Wrapped):
            module.validate_outputs(_copy_batch(inputs[: Model.chunk]))
        if isinstance(module, Model):
            answer = module.answer(_copy_batch(inputs))
            return {str(access): answer.read(access) for access in answer.fields}
        offsets = range(0, len(inputs), Model.chunk)
        outputs = [_run_batch(module, inputs[offset : offset + Model.chunk]) for offset in offsets]
        return {"": torch.cat(outputs)}
    except (InputError, RuntimeError, TypeError) as error:
        raise InputError(f"Cannot run {name} on `inputs`: {error}") from error
    finally:
        for submodule, was_training in training_modes:
            submodule.training = was_training


def _convert_inputs(inputs: Any, module: nn.Module) -> Any:
    """Return `inputs` as a batch with the device and floating-point dtype of `module`."""
    if not hasattr(inputs, "to"):
        try:
            inputs = torch.from_numpy(np.array(inputs))
        except (TypeError, ValueError) as error:
            raise InputError(f"`inputs` is not a numeric batch: {error}") from None
    if (parameter := next(module.parameters(), None)) is not None:
        inputs = inputs.to(parameter.device)
        if isinstance(inputs, Tensor) and inputs.is_floating_point():
            inputs = inputs.to(parameter.dtype)
    return inputs


def _copy_batch(batch: Any) -> Any:
    """Return a copy of `batch` that a module may modify in place, as in `inputs /= 255`."""
    return batch.clone() if isinstance(batch, Tensor) else copy.deepcopy(batch)


def _run_batch(module: nn.Module, batch: Any) -> Tensor:
    """Return the output of `module` on `batch`, or its `logits` field, as [rows, columns]."""
    output = module(_copy_batch(batch))
    row_count = len(batch)
    if isinstance(output, Mapping):
        output = output.get("logits", output)
    output = getattr(output, "logits", output)
    if not isinstance(output, Tensor):
        raise InputError(
            f"it returns {type(output).__name__}, not one tensor. Set kind='logits' or "
            "kind='probs' to read its class scores, or `layer` to read an embedding."
        )
    # `squeeze()` removes the batch dimension of a single row.
    if row_count > 1 and output.shape[:1] != (row_count,):
        raise InputError(f"it returns shape {list(output.shape)} for {row_count} inputs.")
    # The module may overwrite its output buffer in the next call.
    return output.reshape(row_count, -1).clone()
