"""A faulty plugin is reported with its origin, and the other plugins load."""

import sys

import pytest

import arena
from arena.registry.registry import Registry
from arena.registry.resolver import ComponentResolver


def make_defense_source(name="mine", extra=""):
    return f"""
from arena import *

class Mine(Defense):
    name = "{name}"
    {extra}

@hookimpl
def arena_defenses():
    return [Mine]
"""


def write_file(directory, name, text):
    directory.mkdir(exist_ok=True)
    (directory / name).write_text(text)
    return directory / name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nimport no_such_module", "No module named 'no_such_module' (FILE, line 2)"),
        ("import json\njson.loads('')", "(FILE, line 2)"),
        ("def f(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("x = 1", "provides no component"),
        (make_defense_source("none"), "'none' is already registered by extraction-arena"),
        (make_defense_source("good"), "good.py; give Mine a unique `name`"),
        (make_defense_source("a b"), "without spaces"),
        (make_defense_source().replace("name =", "name: str ="), "without an annotation"),
        (make_defense_source().replace("[Mine]", "[Mine()]"), "a hook returns classes"),
        (make_defense_source().replace("[Mine]", "Mine"), "must return a list of classes"),
        (
            make_defense_source().replace("arena_defenses", "arena_defences"),
            "unknown hook 'arena_defences'",
        ),
        (
            make_defense_source().replace("arena_defenses", "arena_monitors"),
            "expected kind=monitor",
        ),
        (
            make_defense_source().replace("Defense", "Attack").replace("defenses", "attacks"),
            "define steal()",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Field name")
def test_registry_reports_faulty_file_and_loads_others(tmp_path, text, message):
    good, bad = (
        write_file(tmp_path, "good.py", make_defense_source("good")),
        write_file(tmp_path, "bad.py", text),
    )
    registry = Registry([good, bad, write_file(tmp_path, "last.py", make_defense_source("last"))])
    [error] = registry.errors
    assert str(bad) in error
    assert message.replace("FILE", str(bad)) in error
    origins = [registry.origins[registry.get_class("defense", n)] for n in ("none", "good", "last")]
    assert origins == ["extraction-arena", str(good), str(tmp_path / "last.py")]


def test_unknown_name_error_repeats_plugin_load_error(tmp_path):
    bad = write_file(tmp_path, "mine.py", "import no_such_module")
    with pytest.warns(match="failed to load"), pytest.raises(arena.InputError, match="no_such"):
        arena.plan({"tasks": ["digits"], "defenses": ["mine"]}, plugins=[bad])


def test_file_without_hooks_provides_components_it_defines(tmp_path):
    text = (
        make_defense_source().partition("@")[0]
        + "from arena_plugins.defenses.none import NoDefense"
    )
    registry = Registry([write_file(tmp_path, "mine.py", text)])
    assert not registry.errors
    assert registry.get_class("defense", "mine").__name__ == "Mine"


def test_files_with_same_name_stay_distinct_and_shadow_no_module(tmp_path):
    files = [
        write_file(tmp_path / name, "json.py", make_defense_source(name)) for name in ("a", "b")
    ]
    registry = Registry(files)
    modules = [sys.modules[registry.get_class("defense", name).__module__] for name in ("a", "b")]
    assert [module.__file__ for module in modules] == [str(file) for file in files]
    assert hasattr(sys.modules["json"], "loads")


def test_plugin_never_imports_helper_of_another_plugin(tmp_path):
    files = []
    for name in ("a", "b"):
        write_file(tmp_path / name, "helper.py", f"NAME = '{name}'")
        files.append(
            write_file(tmp_path / name, "mine.py", "import helper" + make_defense_source(name))
        )
    [error] = Registry(files).errors
    assert f"{tmp_path / 'b/helper.py'} is shadowed by {tmp_path / 'a/helper.py'}" in error
    assert not Registry(files[1:]).errors


def test_plugin_file_can_import_another(tmp_path):
    first = write_file(tmp_path, "first.py", make_defense_source("first"))
    second = write_file(
        tmp_path, "second.py", "import first" + make_defense_source("second", "_base = first.Mine")
    )
    for files in ([first, second], [second, first]):
        registry = Registry(files)
        assert registry.create_component("defense", "second")._base is registry.get_class(
            "defense", "first"
        )


@pytest.fixture
def install_package(tmp_path, monkeypatch):
    """Add a package to `sys.path`, with an entry point named like that of the built-ins."""

    def install_package(name, text):
        info = tmp_path / f"{name}-1.0.dist-info"
        write_file(info, "METADATA", f"Name: {name}\nVersion: 1.0\n")
        write_file(info, "entry_points.txt", f"[arena]\nbuiltin = {name}\n")
        write_file(tmp_path, f"{name}.py", text)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr("arena.registry.registry.entry_points", list_entry_points)

    def list_entry_points(group):
        from importlib.metadata import entry_points

        return [p for p in entry_points(group=group) if p.module.startswith(("aaa", "arena_plug"))]

    return install_package


def test_registry_reports_installed_packages_by_name(install_package, monkeypatch):
    install_package("aaa_thief", make_defense_source("none"))
    install_package("aaa_broken", "1 / 0")
    install_package("aaa_good", make_defense_source("good"))
    assert "good" not in Registry().classes["defense"], "the suite must ignore outside plugins"
    monkeypatch.delenv("ARENA_BUILTIN_ONLY")
    registry = Registry()
    broken, thief = registry.errors
    assert "aaa_broken failed to load: ZeroDivisionError" in broken
    assert "aaa_thief: The defense name 'none' is already registered by extraction-arena" in thief
    assert registry.origins[registry.get_class("defense", "good")] == "aaa_good"


def test_resolve_list_excludes_component_that_cannot_be_created(tmp_path):
    file = write_file(tmp_path, "mine.py", make_defense_source(extra="rate: 'Undefined' = 1"))
    with pytest.warns(match="The defense 'mine' of .*mine.py is excluded"):
        labels = [
            entrant.label
            for entrant in ComponentResolver(Registry([file])).resolve_list("defense", None)
        ]
    assert "none" in labels and "mine" not in labels


def test_registry_rejects_non_plugin_arguments(tmp_path):
    with pytest.raises(arena.InputError, match="does not exist"):
        Registry([tmp_path / "gone.py"])
    with pytest.raises(arena.InputError, match="not a Python file"):
        Registry([tmp_path])
    with pytest.raises(arena.InputError, match="dict is not a component"):
        arena.components(plugins=[dict])
