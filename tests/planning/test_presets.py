from pathlib import Path

import pytest

import arena
from arena.planning.planner import validate_component_names
from arena.planning.spec import make_spec, read_spec
from arena.registry.resolver import KIND_BY_SPEC_KEY, ComponentResolver
from arena.workspace import load_registry

REPOSITORY_ROOT = Path(__file__).parents[2]
PRESETS = [row["name"] for row in arena.components("preset")]


@pytest.mark.parametrize("name", PRESETS)
def test_preset_names_existing_components(name):
    registry = load_registry()
    spec = make_spec(registry.create_component("preset", name).spec)
    validate_component_names(ComponentResolver(registry), spec)
    assert len(spec.seeds) >= 3


def test_reduced_paper_spec_keeps_preset_components():
    registry = load_registry()
    full = registry.create_component("preset", "paper").spec
    shrunk = read_spec(REPOSITORY_ROOT / "benchmarks" / "paper-shrunk.toml")
    validate_component_names(ComponentResolver(registry), make_spec(shrunk))
    for key in ("tasks", "victims", "defenses", "attacks", "verifiers"):
        actual, expected = (
            [name.partition("[")[0] for name in spec[key]] for spec in (shrunk, full)
        )
        assert actual == expected


def test_paper_preset_runs_at_reduced_size():
    backbones = ["mlp[hidden=32,width=16]", "gcn[hidden=16,depth=1,width=16]"]
    pools = ("calibration", "held_out", "twins", "decoys", "reference", "reference_twins")
    results = arena.run(
        "paper",
        tasks=["sample-images", "sample-graphs"],
        victims=backbones,
        thieves=backbones,
        seeds=[0],
        alpha=0.5,
        null=dict.fromkeys(pools, 1),
        training={"epochs": 1, "min_steps": 3},
        workers=0,
    )
    assert not results["failed"]
    for column, key in (("defense", "defenses"), ("verifier", "verifiers"), ("attack", "attacks")):
        assert {row[column] for row in results["ownership"]} == set(results.spec[key])


def test_every_built_in_method_is_in_preset_of_board():
    registry, listed_names = load_registry(), set()
    study_names = {path.name for path in (REPOSITORY_ROOT / "leaderboards" / "studies").iterdir()}
    specs = [registry.create_component("preset", name).spec for name in {*PRESETS} - study_names]
    for spec in (spec for spec in specs if "title" in spec):
        for key in ("defenses", "attacks", "verifiers", "monitors"):
            for selector in spec[key]:
                stages = (
                    ComponentResolver(registry)
                    .resolve_selector(KIND_BY_SPEC_KEY[key], selector)
                    .stages
                )
                listed_names |= {(stage.kind, stage.name) for stage in stages}
    missing_names = {
        (row["kind"], row["name"])
        for kind in ("defense", "attack", "evasion", "verifier", "monitor")
        for row in arena.components(kind)
    } - listed_names
    # These wrap a method of another library, which the user names.
    assert missing_names == {("attack", "art-attack"), ("defense", "art-defense")}
