"""Registers the built-ins: every named component in the subpackages, and every preset."""

import importlib
import pkgutil
from pathlib import Path
from typing import TypeVar

from arena import (
    Attack,
    Backbone,
    Component,
    Defense,
    Evasion,
    Monitor,
    Preset,
    Task,
    Verifier,
    hookimpl,
)

ComponentT = TypeVar("ComponentT", bound=Component)
PACKAGE_DIRECTORY = Path(__file__).parent


def _find_components(subpackage: str, base: type[ComponentT]) -> list[type[ComponentT]]:
    """Return the subclasses of `base` defined in `subpackage` that set their own `name`."""
    modules = [
        importlib.import_module(f"{__package__}.{subpackage}.{module_info.name}")
        for module_info in pkgutil.iter_modules([str(PACKAGE_DIRECTORY / subpackage)])
    ]
    return [
        cls
        for module in modules
        for cls in vars(module).values()
        if isinstance(cls, type) and cls.__module__ == module.__name__
        if issubclass(cls, base) and "name" in vars(cls)
    ]


@hookimpl
def arena_defenses() -> list[type[Defense]]:
    return _find_components("defenses", Defense)


@hookimpl
def arena_attacks() -> list[type[Attack] | type[Evasion]]:
    return [*_find_components("attacks", Attack), *_find_components("evasions", Evasion)]


@hookimpl
def arena_verifiers() -> list[type[Verifier]]:
    return _find_components("verifiers", Verifier)


@hookimpl
def arena_monitors() -> list[type[Monitor]]:
    return _find_components("monitors", Monitor)


@hookimpl
def arena_tasks() -> list[type[Task]]:
    return _find_components("tasks", Task)


@hookimpl
def arena_backbones() -> list[type[Backbone]]:
    return _find_components("backbones", Backbone)


@hookimpl
def arena_presets() -> list[type[Preset]]:
    return [
        Preset.from_file(path) for path in sorted((PACKAGE_DIRECTORY / "presets").glob("*.toml"))
    ]
