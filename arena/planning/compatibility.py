"""Decides which pairings are skipped, and why."""

from collections.abc import Set
from numbers import Integral
from typing import NamedTuple

from arena.contracts.access import Access
from arena.contracts.component import Component
from arena.contracts.data import Modality
from arena.contracts.defense import Defense
from arena.contracts.errors import InputError
from arena.planning.spec import Spec
from arena.registry.resolver import ResolvedComponent
from arena.tables.raw import SkipReason


class Incompatibility(NamedTuple):
    """Why a pairing is skipped: `code` is for programs, `message` for readers."""

    code: SkipReason
    message: str


def get_task_skip_reason(
    entrant: ResolvedComponent, modality: Modality, can_train: bool, public_row_count: int
) -> Incompatibility | None:
    """Return why `entrant` cannot run on a task. `can_train` is false without a backbone."""
    for stage in entrant.stages:
        if message := stage.unfit(modality):
            return Incompatibility(SkipReason.UNSUPPORTED_TASK, f"{stage.name} {message}")
        if message := _describe_missing_fields(stage, modality):
            return Incompatibility(SkipReason.MISSING_FIELD, f"{stage.name} {message}")
        if not can_train and getattr(stage, "trains", stage.kind == "verifier"):
            models = "innocent models" if stage.kind == "verifier" else "a network"
            message = f"{stage.name} needs {models} trained, and this task has no backbone"
            return Incompatibility(SkipReason.NO_BACKBONE, message)
        count = stage.true_labels() if hasattr(stage, "true_labels") else 0
        if not isinstance(count, Integral) or int(count) < 0:
            raise InputError(f"true_labels() of '{stage.name}' must be an int ≥ 0, got {count!r}.")
        if int(count) > public_row_count:
            message = f"{stage.name} needs {count} true labels; the task has {public_row_count}"
            return Incompatibility(SkipReason.TOO_FEW_LABELS, message)
    return None


def get_defense_skip_reason(
    entrant: ResolvedComponent, defense: ResolvedComponent, served: Set[Access], spec: Spec
) -> Incompatibility | None:
    """Return why an attack, verifier or monitor is not paired with `defense`."""
    for selector, allowed in spec.only.items():
        if entrant.matches_selector(selector) and not any(map(defense.matches_selector, allowed)):
            defenses = ", ".join(sorted(allowed)) or "no defense"
            message = f"the spec's [only] restricts {selector} to {defenses}"
            return Incompatibility(SkipReason.EXCLUDED_BY_ONLY, message)
    for stage in entrant.stages:
        if stage.kind == "verifier":
            if stage.needs_key not in (None, defense.component.makes_key):
                message = f"{stage.name} needs a key of the kind '{stage.needs_key}'"
                return Incompatibility(SkipReason.MISSING_KEY, message)
        elif missing := stage.access - served:
            required, available = format_fields(missing), format_fields(served)
            message = f"{stage.name} reads {required}, and only {available} is served"
            return Incompatibility(SkipReason.MISSING_FIELD, message)
    return None


def get_readable_fields(component: Component, available: Set[Access]) -> frozenset[Access]:
    """Return the fields in `available` that `component` declares in `access` or `optional`."""
    declared = {*getattr(component, "access", ()), *getattr(component, "optional", ())}
    return frozenset(Access(field) for field in declared) & frozenset(available)


def get_required_fields(component: Component, available: Set[Access]) -> Set[Access]:
    """Return `component.access`; or `serves` of a defense that serves none of `available`."""
    if isinstance(component, Defense) and not component.serves & available:
        return component.serves
    return getattr(component, "access", frozenset())


def _describe_missing_fields(component: Component, modality: Modality) -> str | None:
    missing = get_required_fields(component, modality.fields) - modality.fields
    if not missing:
        return None
    if not modality.classes:
        return "needs classes, and this task's models return embeddings only"
    available = format_fields(modality.fields)
    return f"needs {format_fields(missing)}, and this task's models give only {available}"


def format_fields(fields: Set[Access]) -> str:
    """Return `fields` as a phrase for a message."""
    return " and ".join(sorted(fields))
