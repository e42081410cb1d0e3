"""Every built-in defense can be exported, and its guard answers as its deployment does."""

import pytest
import torch

import arena
from arena.guard import export

TASKS = ("sample-images", "sample-graphs", "sample-text", "sample-labelled-text")
DEFENSES = {row["name"] for row in arena.components("defense")} - {"art-defense"}
DEFENSES.add("art-defense[method=Rounded,decimals=1]")


@pytest.mark.filterwarnings("ignore:Without --verifier")
def test_guard_answers_as_the_deployment(export_guard, monkeypatch):
    deployments, load_deployment = [], export.load_deployment
    monkeypatch.setattr(
        export,
        "load_deployment",
        lambda *a: deployments.append(load_deployment(*a)) or deployments[-1],
    )
    remaining = set(DEFENSES)
    for task in TASKS:
        spec = {"tasks": [task], "attacks": [], "verifiers": [], "monitors": [], "seeds": [0]}
        spec |= {"training": {"epochs": 0.1, "min_steps": 3}}
        results = arena.run(spec, defenses=["none", *remaining], workers=0, device="cpu")
        inputs = results.open_artifacts().load_dataset().test.inputs[:40]
        for defense in results.list_entrants("defense"):
            guard = arena.Guard.load(export_guard(results, defense=defense))
            guard._rng.manual_seed(0)
            actual = guard.answer(guard.modality.format_inputs(inputs))
            expected = deployments[-1].answer(inputs, torch.Generator().manual_seed(0))
            assert actual.fields == expected.fields
            for field in expected.fields:
                torch.testing.assert_close(actual.read(field), expected.read(field), msg=defense)
            remaining.discard(defense)
    assert not remaining
