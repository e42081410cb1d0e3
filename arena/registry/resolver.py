"""Resolves the selectors in a spec's lists to components."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from arena.contracts.component import Component
from arena.contracts.errors import InputError
from arena.registry.registry import Registry, format_plugin_error
from arena.registry.selectors import split_selector
from arena.registry.sweeps import SWEEP_START

KIND_BY_SPEC_KEY = {
    "tasks": "task",
    "victims": "backbone",
    "thieves": "backbone",
    "strangers": "backbone",
    "defenses": "defense",
    "attacks": "attack",
    "verifiers": "verifier",
    "monitors": "monitor",
}


@dataclass(frozen=True)
class ResolvedComponent:
    """A component, or an attack followed by its evasions, with the label that the user wrote."""

    label: str
    stages: tuple[Any, ...]
    is_explicit: bool = True
    """It is named in the spec, not included because its list is omitted."""

    @property
    def component(self) -> Any:
        return self.stages[0]

    def matches_selector(self, selector: str) -> bool:
        """Return whether `selector` equals the label, with or without its parameters."""
        return selector in (self.label, "+".join(stage.name for stage in self.stages))


@dataclass
class ComponentResolver:
    """Resolves selectors, and assigns selectors to the objects that a Python caller passes."""

    registry: Registry
    _instances: dict[tuple[str, str], Any] = field(default_factory=dict)

    def to_selector(self, kind: str, item: Any) -> Any:
        """Register a class, instance or tuple of stages, and return its selector.

        Any other `item` is returned as it is, for the spec's validation to check.
        """
        if isinstance(item, tuple) and kind == "attack":
            return "+".join(
                self.to_selector("evasion" if index else kind, stage)
                for index, stage in enumerate(item)
            )
        cls = item if isinstance(item, type) else type(item)
        if not issubclass(cls, Component):
            if kind == "backbone" and callable(item):
                raise InputError(
                    f"Expected a backbone, got a {type(item).__name__} object. For a prediction "
                    "function, pass a backbone that declares its outputs: see docs/blackbox.md."
                )
            return item.strip() if isinstance(item, str) else item
        if cls.kind != kind:
            raise InputError(f"{cls.__name__} is a {cls.kind}, not a {kind}.")
        self.registry.register_class(cls)
        if item is cls:
            return cls.name
        parameters = item.model_dump(exclude_defaults=True, by_alias=True)
        arguments = ",".join(f"{key}={_format_value(value)}" for key, value in parameters.items())
        selector = f"{cls.name}[{arguments}]" if arguments else cls.name
        if self._instances.setdefault((kind, selector), item) != item:
            hint = " Give each a distinct `version`." if "version" in cls.model_fields else ""
            raise InputError(f"Two different {kind} objects have the selector '{selector}'.{hint}")
        return selector

    def resolve_selector(self, kind: str, selector: str) -> ResolvedComponent:
        """Return the component of `kind` that `selector` names."""
        stages = split_selector(selector, "+") if kind == "attack" else [selector]
        keys = [("evasion" if index else kind, stage) for index, stage in enumerate(stages)]
        for key in keys:
            if key not in self._instances:
                self._instances[key] = self.registry.create_component(*key)
        return ResolvedComponent(selector, tuple(self._instances[key] for key in keys))

    def resolve_list(self, kind: str, selectors: Iterable[str] | None) -> list[ResolvedComponent]:
        """Resolve `selectors` in sorted order. `None` means all without required parameters."""
        if selectors is not None:
            return [self.resolve_selector(kind, selector) for selector in sorted(set(selectors))]
        components = []
        for name, cls in sorted(self.registry.classes[kind].items()):
            if any(parameter.is_required() for parameter in cls.model_fields.values()):
                continue
            try:
                components.append(ResolvedComponent(name, (cls(),), is_explicit=False))
            except Exception as error:
                warnings.warn(
                    f"The {kind} '{name}' of {self.registry.origins[cls]} is excluded: "
                    f"{format_plugin_error(error)}",
                    stacklevel=1,
                )
        return components


def _format_value(value: Any) -> str:
    """Return `value` as a selector writes it. Text that would be misparsed is quoted."""
    if isinstance(value, str | os.PathLike) and SWEEP_START.match(f"={value}", 1):
        return f"'{value}'"
    if isinstance(value, os.PathLike) and set(",[]") & set(os.fspath(value)):
        return f"'{value}'"
    if isinstance(value, tuple):
        items = ",".join(map(_format_value, value))
        return items if len(value) == 1 else f"[{items}]"
    return str(value)
