"""Discovers components in installed packages, plugin files and the caller's own classes."""

import inspect
import os
import re
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import pluggy
from pydantic import ValidationError

from arena.cache.module_files import is_installed
from arena.contracts import hooks
from arena.contracts.component import Component
from arena.contracts.errors import (
    InputError,
    make_unknown_name_error,
    make_validation_error,
    validate_names,
)
from arena.registry.plugin_loader import import_plugin_file, unload_plugin_files
from arena.registry.selectors import parse_selector

KINDS_BY_HOOK = {
    "arena_tasks": ("task",),
    "arena_backbones": ("backbone",),
    "arena_defenses": ("defense",),
    "arena_attacks": ("attack", "evasion"),
    "arena_verifiers": ("verifier",),
    "arena_monitors": ("monitor",),
    "arena_presets": ("preset",),
}
KINDS = tuple(kind for kinds in KINDS_BY_HOOK.values() for kind in kinds)
BUILTIN_ORIGIN = "extraction-arena"
CALLER_ORIGIN = "this program"
CORE_DIRECTORY = Path(__file__).parents[1]
STDLIB_DIRECTORY = sysconfig.get_path("stdlib")


class Registry:
    """Component classes by kind and name. A faulty plugin is recorded and does not raise."""

    def __init__(self, files: Iterable[str | Path] = ()) -> None:
        self.classes: dict[str, dict[str, type[Component]]] = {kind: {} for kind in KINDS}
        self.origins: dict[type[Component], str] = {}
        self.errors_by_origin: dict[str, list[str]] = {}
        points = [
            (point.dist.name if point.dist else point.value, point)
            for point in entry_points(group="arena")
        ]
        # The built-ins load first, so that another package cannot register one of their names.
        points.sort(key=lambda pair: (pair[0] != BUILTIN_ORIGIN, pair[0], pair[1].value))
        builtin_only = os.environ.get("ARENA_BUILTIN_ONLY", "0") not in ("", "0")
        for origin, point in points:
            if origin == BUILTIN_ORIGIN or not builtin_only:
                self._load_plugin(origin, point.load)
        unload_plugin_files()
        for file in dict.fromkeys(Path(file).expanduser().resolve() for file in files):
            if not file.exists():
                raise InputError(f"The plugin {file} does not exist.")
            if not (file.is_file() and file.suffix == ".py"):
                raise InputError(f"The plugin {file} is not a Python file.")
            self._load_plugin(str(file), partial(import_plugin_file, file))

    @property
    def errors(self) -> list[str]:
        """The error messages of all plugins."""
        return [message for messages in self.errors_by_origin.values() for message in messages]

    def _load_plugin(self, origin: str, import_plugin: Callable[[], Any]) -> None:
        try:
            components = _list_plugin_components(import_plugin())
        except (Exception, SystemExit) as error:
            message = f"The plugin {origin} failed to load: {format_plugin_error(error)}"
            self._record_error(origin, message)
            return
        if not components:
            self._record_error(origin, f"The plugin {origin} provides no component.")
        for hook, cls in components:
            try:
                if hook and getattr(cls, "kind", None) not in KINDS_BY_HOOK[hook]:
                    expected_kind = KINDS_BY_HOOK[hook][0]
                    raise InputError(f"{hook} returned {cls!r}, expected kind={expected_kind}.")
                self.register_class(cls, origin)
            except InputError as error:
                self._record_error(origin, f"In the plugin {origin}: {error}")

    def _record_error(self, origin: str, message: str) -> None:
        self.errors_by_origin.setdefault(origin, []).append(message)

    def register_class(self, cls: type[Component], origin: str = CALLER_ORIGIN) -> None:
        """Validate and register `cls`. `origin` names the package or file that provides it."""
        if not isinstance(cls, type):
            raise InputError(f"{cls!r} is an instance; a hook returns classes.")
        if not issubclass(cls, Component) or getattr(cls, "kind", None) not in KINDS:
            raise InputError(f"{cls.__name__} is not a component of any kind: {', '.join(KINDS)}.")
        name = getattr(cls, "name", None)
        if "name" in cls.model_fields:
            raise InputError(f'{cls.__name__} must write `name = "..."` without an annotation.')
        if not isinstance(name, str) or not re.fullmatch(r"[^\s\[\]+,]+", name):
            raise InputError(
                f"{cls.__name__} needs a `name` without spaces, commas, + or brackets."
            )
        if inspect.isabstract(cls):
            missing_methods = ", ".join(sorted(cls.__abstractmethods__))
            raise InputError(f"The {cls.kind} '{name}' must define {missing_methods}().")
        registered = self.classes[cls.kind].setdefault(name, cls)
        if registered is not cls:
            raise InputError(
                f"The {cls.kind} name '{name}' is already registered by "
                f"{self.origins[registered]}; give {cls.__name__} a unique `name`."
            )
        self.origins.setdefault(cls, origin)

    def get_class(self, kind: str, name: str) -> type[Component]:
        """Return the class registered under `kind` and `name`."""
        if name in self.classes[kind]:
            return self.classes[kind][name]
        if kind == "attack" and name in self.classes["evasion"]:
            raise InputError(f"'{name}' is an evasion: it follows an attack, as in ATTACK+{name}.")
        error = make_unknown_name_error(kind, name, self.classes[kind])
        raise InputError("\n".join([str(error), *self.errors]))

    def create_component(self, kind: str, selector: str) -> Any:
        """Return the component instance that `selector` describes."""
        name, parameters = parse_selector(selector)
        cls = self.get_class(kind, name)
        known_keys = {field.alias or key for key, field in cls.model_fields.items()}
        if cls.model_config.get("extra") != "allow":
            validate_names(f"{name} parameter", parameters, known_keys)
        try:
            return cls.model_validate(parameters)
        except ValidationError as error:
            raise make_validation_error(f"In the {kind} '{selector}'", error) from None


def _list_plugin_components(plugin: Any) -> list[tuple[str | None, Any]]:
    """Return (hook, class) pairs. A plugin without hooks provides the named classes it defines."""
    manager = pluggy.PluginManager("arena")
    manager.add_hookspecs(hooks)
    manager.register(plugin)
    manager.check_pending()
    if not manager.get_hookcallers(plugin):
        return [
            (None, cls)
            for cls in vars(plugin).values()
            if isinstance(cls, type) and issubclass(cls, Component)
            if cls.__module__ == plugin.__name__ and "name" in {*vars(cls), *cls.model_fields}
        ]
    components: list[tuple[str | None, Any]] = []
    for hook in KINDS_BY_HOOK:
        for classes in getattr(manager.hook, hook)():
            if isinstance(classes, type | Component):
                raise InputError(f"{hook} must return a list of classes")
            components += [(hook, cls) for cls in classes]
    return components


def format_plugin_error(error: BaseException) -> str:
    """Return the error's type and message, with the innermost traceback line in plugin code."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if (file := Path(frame.filename)).is_absolute() and not file.is_relative_to(CORE_DIRECTORY)
        if not file.is_relative_to(STDLIB_DIRECTORY) or is_installed(file)
    ]
    # All frames of an installed plugin are in libraries; the outermost one is then the plugin's.
    plugin_frames = [f for f in frames if not is_installed(Path(f.filename))] or frames[:1]
    message = f"{type(error).__name__}: {error}"
    if not plugin_frames or isinstance(error, SyntaxError):
        return message
    return f"{message} ({plugin_frames[-1].filename}, line {plugin_frames[-1].lineno})"
