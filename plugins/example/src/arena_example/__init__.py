"""The hooks that register this package's components with Extraction Arena."""

from pathlib import Path

from arena import Defense, Monitor, Preset, hookimpl
from arena_example.label_flip import LabelFlip
from arena_example.repeats import Repeats


@hookimpl
def arena_defenses() -> list[type[Defense]]:
    return [LabelFlip]


@hookimpl
def arena_monitors() -> list[type[Monitor]]:
    return [Repeats]


@hookimpl
def arena_presets() -> list[type[Preset]]:
    return [Preset.from_file(Path(__file__).with_name("example.toml"))]
