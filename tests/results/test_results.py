import json
import tomllib

import pytest

import arena
from arena.results.columns import TABLES
from arena.results.merge import merge_results
from arena.results.results import Results
from arena.results.schema import build_json_schema


def make_json_editor(mutate):
    def edit_text(text):
        document = json.loads(text)
        mutate(document)
        return json.dumps(document)

    return edit_text


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[" * 100_000, "not JSON"),
        (lambda text: text.replace('"chance":0.1', '"chance":NaN'), "not JSON"),
        (lambda text: "[1, 2]", "not a results file"),
        (lambda text: '{"name": "left-pad"}', "not a results file"),
        (lambda text: '{"format": 1}', "lacks spec"),
        (make_json_editor(lambda document: document.update(format=3)), "format 3.*upgrade"),
        (make_json_editor(lambda document: document.pop("thefts")), "lacks thefts"),
        (
            make_json_editor(lambda document: document["thefts"][1].pop("seed")),
            r"lacks thefts\[1\].seed",
        ),
        (
            make_json_editor(lambda document: document["thefts"][2].update(utility="9")),
            r"thefts\[2\].utility = '9'",
        ),
        (
            make_json_editor(lambda document: document["judges"].clear()),
            r"scores\[0\] has no row in judges",
        ),
    ],
)
def test_load_error_names_file_and_cause(make_results, tmp_path, corrupt, message):
    (tmp_path / "results.json").write_text(corrupt(make_results().to_json()))
    with pytest.raises(arena.InputError, match=rf"results\.json.*{message}"):
        Results.load(tmp_path)


def test_load_round_trips_unknown_columns(make_results, save_results):
    results = make_results()
    results["thefts"][0]["joules"] = 3
    assert Results.load(save_results(results)) == results


def test_load_keeps_reason_code_from_later_release(make_results, save_results):
    results = make_results(attacks=["a", "b"], skip=[("none", "b")])
    results["skipped"][0]["reason_code"] = "added_later"
    assert Results.load(save_results(results)) == results


def test_json_schema_works_with_independent_validator(make_results):
    validator = pytest.importorskip("jsonschema").Draft202012Validator
    validator.check_schema(build_json_schema())
    document = json.loads(
        merge_results(
            [make_results(seeds=[0]), make_results(seeds=[0], attacks=["b"])], "ab"
        ).to_json()
    )
    validator(build_json_schema()).validate(document)
    document["ownership"][0]["tpr"] = 7
    assert not validator(build_json_schema()).is_valid(document)


def test_run_writes_declared_columns_and_merges_with_added_attack(save_results):
    spec = {
        "tasks": ["digits"],
        "defenses": ["none"],
        "attacks": ["knockoff"],
        "verifiers": ["agreement", "trigger"],
        "monitors": ["prada"],
        "seeds": [0],
        "budgets": [100],
        "alpha": 0.5,
        "null": dict.fromkeys(("calibration", "held_out", "calibration_clients"), 2)
        | {"twins": 0, "decoys": 0, "held_out_clients": 2},
        "training": {"epochs": 2, "min_steps": 0},
    }
    published = Results.load(save_results(arena.run(spec, workers=0)))
    definitions = build_json_schema()["$defs"]
    for name in TABLES:
        for row in published[name]:
            assert set(row) <= set(definitions[name]["properties"]), (
                "declare the column in arena/tables"
            )

    rendered_spec = tomllib.loads(arena.render(published, "spec")["spec.toml"])
    added = arena.run(rendered_spec, attacks=["distill"], workers=0)
    merged = Results.load(save_results(merge_results([published, added], "ab")))
    joint = arena.run(spec, attacks=["distill", "knockoff"], workers=0)
    assert merged["defenders"] == joint["defenders"]
