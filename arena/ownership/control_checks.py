"""Rejects controls whose outputs show that they are not exchangeable with the owner's model.

A control that scores every suspect too low makes the owner's score the highest, so each of these
faults would accuse innocent suspects.
"""

from collections.abc import Sequence, Set
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from arena.contracts.access import Access
from arena.contracts.errors import InputError
from arena.ownership.assumption_checks import compute_agreement
from arena.ownership.output_validation import ModelOutputs

MAX_CONTROLS = 2000
ROUNDING_TOLERANCE = 0.02
"""The largest difference attributed to rounding, relative to the outputs' standard deviation."""
_SCREENED_VALUE_COUNT = 32
_MIN_ROUNDING_STEP = 1e-9
_ZERO_PROBABILITY = 1e-20
"""An upper bound on a saved probability of 0, which `to_logits` makes slightly positive."""


def require_control_count(control_count: int, required_count: int, alpha: float) -> None:
    """Raise `InputError` unless `control_count` is between `required_count` and `MAX_CONTROLS`."""
    if control_count < required_count:
        raise InputError(
            f"alpha={alpha:g} requires at least {required_count} controls, got {control_count}: "
            f"the smallest possible p-value is 1/{control_count + 1}. Pass "
            f"{required_count - control_count} more with --control, or raise --alpha."
        )
    if control_count > MAX_CONTROLS:
        raise InputError(f"The limit is {MAX_CONTROLS:,} controls, got {control_count:,}.")


def require_exchangeable_controls(
    deployments: Sequence[ModelOutputs], references: Sequence[ModelOutputs], fields: Set[Access]
) -> None:
    """Raise `InputError` unless `deployments` are distinct, aligned and saved in the same way.

    Args:
        deployments: The owner's model, followed by the controls.
        references: The reference models, which must differ from all deployments.
        fields: The fields that the verifier reads from a suspect.
    """
    owner, *controls = deployments
    if Access.EMBEDDING in fields:
        for control in controls:
            width, owner_width = (
                model.get_tensor(Access.EMBEDDING).shape[1] for model in (control, owner)
            )
            if width != owner_width:
                raise InputError(
                    f"The control {control.name} has embeddings of width {width}, and {owner.name} "
                    f"of width {owner_width}. A control must have the owner's architecture."
                )
    _require_distinct_outputs(deployments, references, fields)
    _require_aligned_rows(owner, controls, fields)
    if fields - {Access.EMBEDDING} and all(model.probs is not None for model in deployments):
        _require_equal_precision(owner, controls)


def _require_distinct_outputs(
    deployments: Sequence[ModelOutputs], references: Sequence[ModelOutputs], fields: Set[Access]
) -> None:
    """Raise `InputError` if a deployment equals another or a reference, except for rounding."""
    models = [*deployments, *references]
    field = Access.EMBEDDING
    if fields - {Access.EMBEDDING}:
        # Probabilities distinguish models whose labels are equal.
        field = Access.PROBS if all(model.probs is not None for model in models) else Access.LABEL
    owner_values = deployments[0].get_tensor(field)
    models = [model for model in models if model.get_tensor(field).shape == owner_values.shape]
    tolerance = 0.0
    if field != Access.LABEL:
        tolerance = ROUNDING_TOLERANCE * float(owner_values.std(0).mean())
    values = [model.get_tensor(field).flatten() for model in models]
    # Compare all pairs only on the values that vary most, so the full comparisons are few.
    variation = torch.stack([(other - values[0]).abs() for other in values[1:4]]).sum(0)
    screened_indices = variation.topk(min(_SCREENED_VALUE_COUNT, len(variation))).indices
    screened_values = torch.stack([row[screened_indices] for row in values])

    def is_close(first: Tensor, second: Tensor) -> Tensor:
        relative_tolerance = 0 if field == Access.LABEL else 2**-7  # The precision of bfloat16.
        return torch.isclose(first, second, relative_tolerance, tolerance).all(-1)

    for index, model in enumerate(models):
        candidates = screened_values[: min(index, len(deployments))]
        for other_index in is_close(candidates, screened_values[index]).nonzero()[:, 0].tolist():
            if is_close(values[other_index], values[index]):
                role = "control" if index < len(deployments) else "reference model"
                raise InputError(
                    f"The {role} {model.name} duplicates {models[other_index].name}: their "
                    f"'{field}' outputs are equal on all {model.row_count:,} inputs, except for "
                    "rounding. Train each with its own seed. If they are different models, use "
                    "more or harder inputs, or save more than labels."
                )


def _require_aligned_rows(
    owner: ModelOutputs, controls: Sequence[ModelOutputs], fields: Set[Access]
) -> None:
    """Raise `InputError` if controls agree with each other, but one is unrelated to `owner`."""
    if len(controls) < 2:
        return
    typical_agreement = np.median([compute_agreement(*pair, fields) for pair in pairwise(controls)])
    for control in controls:
        agreement = compute_agreement(owner, control, fields)
        is_significant = typical_agreement - agreement > 5 / owner.row_count**0.5
        if typical_agreement > 0.5 and agreement < typical_agreement / 4 and is_significant:
            raise InputError(
                f"The control {control.name} is unrelated to {owner.name}: their agreement is "
                f"{agreement:.2f}, where 0 is chance and controls typically have "
                f"{typical_agreement:.2f}. Save all models' outputs for the same inputs, with the "
                "same order of rows and classes."
            )


def _require_equal_precision(owner: ModelOutputs, controls: Sequence[ModelOutputs]) -> None:
    """Raise `InputError` if rounding removed small probabilities of only some deployments."""
    for control in controls:
        for rounded, precise in ((control, owner), (owner, control)):
            rounded_probs, probs = (model.get_tensor(Access.PROBS) for model in (rounded, precise))
            is_zero = rounded_probs < _ZERO_PROBABILITY
            step = float(rounded_probs[~is_zero].min())
            if not is_zero.any() or step < _MIN_ROUNDING_STEP:
                continue
            if ((probs > _ZERO_PROBABILITY) & (probs < step / 2)).float().mean() > 0.01:
                raise InputError(
                    f"The probabilities of {rounded.name} are rounded to 0 below {step:.1g}, and "
                    f"those of {precise.name} are not. Save the owner's model and all controls "
                    "with the same precision."
                )
