"""An edit to a plugin, or to a helper of it, reruns just the jobs that depend on it."""

import importlib
import subprocess
import sys

import pytest

import arena
from arena.cache import import_log, source_hashing
from arena.cache.source_hashing import SourceHasher
from arena.workspace import load_registry

SPEC = {
    "tasks": ["digits[owner=100,public=100,verify=20,test=100]"],
    "attacks": ["copycat"],
    "verifiers": [],
    "monitors": [],
    "budgets": [20],
    "seeds": [0],
    "training": {"epochs": 1, "min_steps": 20},
}
PLUGIN = """
import functools
from dataclasses import dataclass

import torch
from arena import Access, Answer, Defense, Deployment
from shift import SHIFT

@dataclass
class Key:
    shift: int

@functools.cache
def get_class_count():
    return 10

class Mine(Defense):
    name = "mine"
    serves = {Access.LABEL}

    def deploy(self, owner):
        assert torch.tensor(owner.modality.classes) == get_class_count()
        return Deployment(self, owner.victim, Key(SHIFT))

    def respond(self, deployment, inputs, rng):
        label = deployment.model.answer(inputs).label
        return Answer(label=(label + deployment.key.shift) % get_class_count())
"""


def get_accuracy(results):
    assert not results["failed"], results["failed"]
    return next(row["accuracy"] for row in results["deployments"] if row["defense"] == "mine")


@pytest.fixture
def plugin_directory(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    (tmp_path / "shift.py").write_text("SHIFT = 0")
    return tmp_path


def make_options(plugin_directory):
    return {
        "plugins": [plugin_directory / "mine.py"],
        "store": plugin_directory / "s",
        "defenses": ["none", "mine"],
    }


def test_plugin_edit_reruns_only_its_deployment_and_theft(plugin_directory):
    def run_tournament():
        return arena.run(SPEC, workers=0, **make_options(plugin_directory))

    assert get_accuracy(run_tournament()) > 0.5
    (plugin_directory / "mine.py").write_text(f'"""A docstring."""\n# A comment.\n{PLUGIN}')
    (plugin_directory / "unrelated.py").write_text("x = 1")
    assert run_tournament().jobs["run"] == 0
    (plugin_directory / "shift.py").write_text("SHIFT = 1")
    shifted = run_tournament()
    assert shifted.jobs["run"] == 2 and get_accuracy(shifted) < 0.2
    (plugin_directory / "mine.py").write_text(PLUGIN.replace("Key(SHIFT)", "Key(SHIFT - 1)"))
    undone = run_tournament()
    assert undone.jobs["run"] == 2 and get_accuracy(undone) > 0.5


def test_cached_key_is_instance_of_its_class_in_later_run(plugin_directory):
    (plugin_directory / "key_checker.py").write_text("""
from arena import Monitor
from mine import Key

class KeyChecker(Monitor):
    name = "key_checker"

    def prepare(self, watch):
        assert isinstance(watch.deployment.key, Key)
        return len
""")
    arena.run(SPEC, workers=0, **make_options(plugin_directory))
    later = make_options(plugin_directory) | {"defenses": ["mine"], "monitors": ["key_checker"]}
    later["plugins"].append(plugin_directory / "key_checker.py")
    results = arena.run(SPEC, workers=0, **later)
    assert results["failed"] == [] and results.jobs["trained"] == 0


CELL = """
import torch
from arena import Access, Answer, Defense

TABLE = {"shift": lambda: torch.tensor(0)}
data = object()

def shift_label(label):
    return (label + TABLE["shift"]()) % 10

class Mine(Defense):
    name = "mine"
    serves = {Access.LABEL}
    _extra = 0

    def serve(self, answer, rng):
        return Answer(label=shift_label(answer.label.data + self._extra))
"""


def execute_cells(*cells):
    scope = {"__name__": "__main__"}
    for cell in cells:
        exec(cell, scope)
    return scope


def test_notebook_class_hash_covers_the_globals_it_uses(tmp_path):
    scope = execute_cells(CELL)

    def run_tournament(cell):
        exec(cell, scope)
        return arena.run(SPEC, workers=0, store=tmp_path, defenses=["none", scope["Mine"]()])

    assert get_accuracy(run_tournament("")) > 0.5
    assert run_tournament("data = open(__import__('os').devnull); data.close()").jobs["run"] == 0
    edited = run_tournament("TABLE['shift'] = lambda: torch.tensor(1)")
    assert edited.jobs["run"] == 2 and get_accuracy(edited) < 0.2
    assert run_tournament("\n\n" + CELL).jobs["run"] == 0
    assert run_tournament(CELL.replace("_extra = 0", "_extra = 3")).jobs["run"] == 2


def test_worker_runs_script_class_and_planned_version_of_helper(plugin_directory, monkeypatch):
    monkeypatch.chdir(plugin_directory)
    spec, cell = SPEC | {"attacks": []}, CELL.replace('"mine"', '"cell"')
    assert get_accuracy(arena.run(spec, workers=0, **make_options(plugin_directory))) > 0.5
    (plugin_directory / "shift.py").write_text("SHIFT = 1")
    (plugin_directory / "script.py").write_text(f"""
import cloudpickle, copyreg, functools, pathlib, torch
reducers = dict(cloudpickle.Pickler._dispatch_table)
import arena.api
# Importing arena patches neither cloudpickle nor pickle.
assert reducers == cloudpickle.Pickler._dispatch_table
assert not {{type(functools.cache(len)), type(torch.classes)}} & copyreg.dispatch_table.keys()
{cell}
tournament = arena.plan({spec}, store="s", plugins=["mine.py"], defenses=["none", "mine", Mine])
# The planned version runs, whatever is saved after planning.
pathlib.Path("shift.py").write_text("SHIFT = 0")
tournament.play(workers=1, out="out")
""")
    subprocess.run([sys.executable, "script.py"], check=True)
    results = arena.Results.load("out")
    assert results.jobs["run"] == 2 and get_accuracy(results) < 0.2
    again = arena.plan(spec, store="s", defenses=[execute_cells(cell)["Mine"]])
    assert again.count()["to_run"] == 0, "another program finds the script's results"


@pytest.fixture
def module_file(tmp_path, monkeypatch):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/__init__.py").touch()
    (tmp_path / "lab/part.py").write_text("def f(): return 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path / "lab/part.py"
    for name in ("lab", "lab.part"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "cell",
    [
        "import lab.part\ndef use(): return lab.part.f()",
        "from lab.part import f\nsteps = [f]\ndef use(): return steps[0]()",
        "def use():\n    from lab import part\n    return part.f()",
        "import functools, lab.part as p\ng = functools.cache(lambda: p.f())\ndef use(): g()",
    ],
)
def test_hash_code_covers_modules_reached_from_script(module_file, cell):
    before = SourceHasher().hash_code(execute_cells(cell)["use"])
    assert SourceHasher().hash_code(execute_cells(cell)["use"]) == before
    module_file.write_text("def f(): return 2")
    importlib.reload(importlib.import_module("lab.part"))
    assert SourceHasher().hash_code(execute_cells(cell)["use"]) != before


def test_hash_code_rejects_module_older_than_its_file(module_file):
    old = importlib.import_module("lab.part").f
    SourceHasher().hash_code(old)
    module_file.write_text("def f(): return 2")
    with pytest.raises(arena.InputError, match=r"part\.py was edited after"):
        SourceHasher().hash_code(old)
    new = importlib.reload(sys.modules["lab.part"]).f
    assert SourceHasher().hash_code(old) != SourceHasher().hash_code(new)


def test_edit_before_worker_import_stores_no_result(module_file, tmp_path, monkeypatch):
    source = PLUGIN.replace("from shift import SHIFT", "SHIFT = 0")
    module_file.write_text(source)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    keys = {"defenses": [importlib.import_module("lab.part").Mine], "store": tmp_path / "s"}
    tournament = arena.plan(SPEC, **keys, attacks=[])
    module_file.write_text(source.replace("SHIFT = 0", "SHIFT = 1"))
    assert "part.py was edited during the run" in tournament.play(workers=1).partial
    module_file.write_text(source)
    assert get_accuracy(tournament.play(workers=0)) > 0.5


MODULE_SOURCE = """
import logging, threading, torch, typing
from arena import Defense

T = typing.TypeVar("T")
LOG, LOCK, SCALE = logging.getLogger(__name__), threading.Lock(), torch.tensor(10)

class Mine(Defense):
    name = "mine"

    def serve(self, answer, rng):
        with LOCK:
            return super().serve(answer[:20], rng)
"""


@pytest.mark.parametrize("edit", [("10", "11"), ("20", "21"), ('"mine"', '"ours"')])
def test_run_rejects_edit_between_import_and_first_run(module_file, edit):
    module_file.write_text(MODULE_SOURCE)
    module = importlib.import_module("lab.part")
    for source in (MODULE_SOURCE.replace(*edit), MODULE_SOURCE):
        module_file.write_text(source)
        with pytest.raises(arena.InputError, match=r"part\.py was edited after"):
            arena.run(SPEC, workers=0, defenses=[module.Mine])
        importlib.reload(module)
    assert arena.plan(SPEC, defenses=[module.Mine]).count()["jobs"]


def test_hash_code_accepts_comment_only_edit_after_import(module_file):
    module_file.write_text(MODULE_SOURCE)
    module = importlib.import_module("lab.part")
    module_file.write_text(f"# A comment.\n{MODULE_SOURCE}")
    assert SourceHasher().hash_code(module.Mine)


def test_hash_code_rejects_plugin_file_edited_during_planning(plugin_directory):
    mine = load_registry([plugin_directory / "mine.py"]).get_class("defense", "mine")
    (plugin_directory / "shift.py").write_text("SHIFT = 1")
    with pytest.raises(arena.InputError, match=r"shift\.py was edited after"):
        SourceHasher().hash_code(mine)


def test_hash_code_names_unpicklable_global():
    scope = execute_cells("import threading\nlock = threading.Lock()\ndef use(): return lock")
    with pytest.raises(arena.InputError, match="refers to a lock"):
        SourceHasher().hash_code(scope["use"])


def test_hash_code_does_not_execute_module_again(module_file, tmp_path):
    counter = tmp_path / "counter"
    module_file.write_text(f"with open({str(counter)!r}, 'a') as f: f.write('x')\ndef g(): pass")
    SourceHasher().hash_code(importlib.import_module("lab.part").g)
    assert counter.read_text() == "x"


def test_hash_code_salts_new_module_whose_import_was_not_observed(module_file, monkeypatch):
    function = importlib.import_module("lab.part").f
    observed = SourceHasher().hash_code(function)
    monkeypatch.delitem(import_log._SOURCES, module_file)
    salted = SourceHasher().hash_code(function)
    assert salted != observed and salted == SourceHasher().hash_code(function)


@pytest.mark.parametrize("module", ["isolation", "context", "runner"])
def test_job_keys_cover_code_that_seeds_jobs(module, monkeypatch):
    def get_keys():
        return set(arena.plan(SPEC, defenses=["none"])._plan.graph.jobs)

    def hash_edited_module(name):
        module_hash, imports = hash_module(name)
        return module_hash + "edit" * (name == f"arena.jobs.{module}"), imports

    original_keys, hash_module = get_keys(), source_hashing._hash_module
    assert original_keys and original_keys == get_keys()
    monkeypatch.setattr(source_hashing, "_hash_module", hash_edited_module)
    assert original_keys.isdisjoint(get_keys())
