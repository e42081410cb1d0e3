"""The pluggy hook specifications. Each hook returns a plugin's component classes of one kind."""

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from arena.contracts.attack import Attack, Evasion
    from arena.contracts.backbone import Backbone
    from arena.contracts.defense import Defense
    from arena.contracts.monitor import Monitor
    from arena.contracts.preset import Preset
    from arena.contracts.task import Task
    from arena.contracts.verifier import Verifier

hookspec = pluggy.HookspecMarker("arena")
hookimpl = pluggy.HookimplMarker("arena")


@hookspec
def arena_defenses() -> "list[type[Defense]]":
    """Return the plugin's defense classes."""
    return []


@hookspec
def arena_attacks() -> "list[type[Attack] | type[Evasion]]":
    """Return the plugin's attack and evasion classes."""
    return []


@hookspec
def arena_verifiers() -> "list[type[Verifier]]":
    """Return the plugin's ownership verifier classes."""
    return []


@hookspec
def arena_monitors() -> "list[type[Monitor]]":
    """Return the plugin's query monitor classes."""
    return []


@hookspec
def arena_tasks() -> "list[type[Task]]":
    """Return the plugin's task classes."""
    return []


@hookspec
def arena_backbones() -> "list[type[Backbone]]":
    """Return the plugin's backbone classes."""
    return []


@hookspec
def arena_presets() -> "list[type[Preset]]":
    """Return the plugin's preset classes."""
    return []
