"""Generates a plugin file or package from a template. `arena new` wraps this module."""

import re
import sys
from importlib.resources import files
from pathlib import Path

from arena.api import DEFAULT_PRESET
from arena.cache.module_files import find_module_file, is_installed
from arena.contracts.errors import InputError, make_unknown_name_error
from arena.io.output_directory import write_files
from arena.workspace import load_registry

TEMPLATE_KINDS = ("defense", "attack", "evasion", "verifier", "monitor")
PYPROJECT_TEMPLATE = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "{module}"
version = "0.1.0"
requires-python = ">=3.11"
dependencies = ["extraction-arena"]

[project.optional-dependencies]
test = ["pytest"]

[project.entry-points.arena]
{module} = "{module}"
"""
TEST_TEMPLATE = """\
import arena

from {module} import {class_name}


def test_plugin_conforms():
    arena.assert_conforms({class_name})
"""


def new(kind: str, name: str, folder: str | Path = ".", *, package: bool = False) -> Path:
    """Write the plugin `NAME.py`, or the package `NAME/`, to the directory `folder`.

    Returns the path written. Raises `InputError` if that path exists.
    """
    if kind not in TEMPLATE_KINDS:
        raise make_unknown_name_error("kind", kind, TEMPLATE_KINDS)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise InputError(
            f"Invalid name '{name}': it must start with a letter and consist of alphanumeric "
            "words joined by - or _."
        )
    path = Path(folder) / (name if package else f"{name}.py")
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} already exists.")
    registry = load_registry()
    if registered_class := registry.classes[kind].get(name):
        origin = registry.origins[registered_class]
        raise InputError(f"The {kind} name '{name}' is already registered by {origin}.")
    module = f"arena_{name.lower().replace('-', '_')}" if package else name
    # A file named like a library would shadow it for every program started in this directory.
    module_file = find_module_file(module)
    if module in {*sys.stdlib_module_names, "arena"} or (
        module_file and (package or is_installed(module_file))
    ):
        raise InputError(f"A Python module named '{module}' already exists: choose another name.")
    words = re.split("[-_]", name)
    class_name = "".join(word[0].upper() + word[1:] for word in words) + kind.title()
    template = (files(__package__) / "templates" / f"{kind}.py").read_text(encoding="utf-8")
    source = template.replace("Mine", class_name).replace('"mine"', f'"{name}"')
    if package:
        contents_by_path = {
            "pyproject.toml": PYPROJECT_TEMPLATE.format(module=module),
            f"src/{module}/__init__.py": source,
            f"tests/test_{module}.py": TEST_TEMPLATE.format(module=module, class_name=class_name),
        }
        write_files(path, contents_by_path)
    else:
        write_files(path.parent, {path.name: source})
    return path


def list_next_commands(kind: str, name: str, package: bool) -> list[str]:
    """Return the shell commands that check the new plugin `name` and compare it with a baseline.

    The baseline is the default preset's first component of `kind`, or attack for an evasion.
    """
    spec = load_registry().create_component("preset", DEFAULT_PRESET).spec
    if kind == "evasion":
        baseline = spec["attacks"][0]
        options = f"--attack {baseline} --attack {baseline}+{name}"
    else:
        baseline = spec[f"{kind}s"][0]
        options = f"--{kind} {baseline} --{kind} {name}"
    if package:
        return [f"pip install -e './{name}[test]'", f"pytest {name}", f"arena run {options}"]
    return [f"arena check {name}.py", f"arena run --plugin {name}.py {options}"]
