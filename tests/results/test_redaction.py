"""Where the user keeps files reaches neither the results nor the seeds."""

from pathlib import Path

import numpy as np
import pytest

import arena
from arena.planning.job_graph import derive_seed
from arena.report.render import RENDERERS
from arena.results.redaction import remove_directories
from arena_plugins.attacks.knockoff import Knockoff

SPEC = {
    "defenses": ["none"],
    "attacks": ["knockoff"],
    "verifiers": [],
    "monitors": [],
    "seeds": [0],
    "training": {"epochs": 1, "min_steps": 0},
}


class MissingFile(arena.Attack):
    name = "missing-file"
    file: Path

    def steal(self, oracle, thief):
        (self.file.parent / "other" / "absent.txt").read_text()


def write_table(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = np.random.default_rng(0).normal(size=(200, 2))
    path.write_text("x,y,label\n" + "".join(f"{x},{y},{int(x > 0)}\n" for x, y in rows))
    return path


@pytest.mark.usefixtures("skip_figure_files")
def test_no_format_contains_directory_of_absolute_path(tmp_path):
    first, second = (
        write_table(tmp_path / "confidential client" / name / "rows.csv") for name in "ab"
    )
    tasks = [f"table[path={first}]", f"table[ path = '{second}' ]"]
    attacks = ["knockoff", MissingFile(file=tmp_path / "confidential client" / "x, y.txt")]
    results = arena.run(SPEC, tasks=tasks, attacks=attacks, workers=0, out=tmp_path / "out")
    assert results.spec["tasks"] == ["table[path=1/rows.csv]", "table[ path = '2/rows.csv' ]"]
    assert {row["task"] for row in results["thefts"]} == set(results.spec["tasks"])
    assert "'absent.txt'" in results["failed"][0]["reason"]
    assert results == arena.Results.load(tmp_path / "out")
    for format in RENDERERS:
        for name, content in arena.render(results, format).items():
            assert not isinstance(content, str) or "confidential" not in content, name


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (
            "own[factory=/home/me/net.py:Net,weights=~/me/w.pt]",
            "own[factory=net.py:Net,weights=w.pt]",
        ),
        ("a[pool=images[path=/data/me/cats/],x=1]+b", "a[pool=images[path=cats],x=1]+b"),
        ("a[path=data/rows.csv,model=org/name]", "a[path=data/rows.csv,model=org/name]"),
    ],
)
def test_remove_directories_keeps_last_component_and_relative_paths(make_results, label, expected):
    results = remove_directories(make_results(attacks=[label], only={label: ["none"]}))
    assert results.spec["attacks"] == list(results.spec["only"]) == [expected]
    assert {row["attack"] for row in results["ownership"]} == {expected}


def test_path_inside_selector_changes_no_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [write_table(tmp_path / "a" / "rows.csv"), write_table(tmp_path / "b.csv"), "b.csv"]
    seeds = {derive_seed(Knockoff(pool=f"table[path={path}]")) for path in paths}
    assert len(seeds) == 1
    assert derive_seed(Knockoff(pool="table[path=b.csv,owner=50]")) not in seeds


def test_different_files_of_one_name_do_not_merge(tmp_path):
    first, second = (write_table(tmp_path / name / "rows.csv") for name in "ab")
    header, *lines = second.read_text().splitlines(keepends=True)
    second.write_text(header + "".join(line[:-2] + f"{1 - int(line[-2])}\n" for line in lines))
    runs = [arena.run(SPEC, tasks=[f"table[path={path}]"], workers=0) for path in (first, second)]
    with pytest.raises(arena.InputError, match="label_hash of table"):
        arena.render(runs)
