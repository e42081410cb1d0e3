"""Modality-independent components run unmodified on graph tasks."""

import pytest

import arena

ATTACKS = ["distill", "knockoff", "copycat", "query-averaging"] + [
    f"distill+{evasion}"
    for evasion in ("rotate", "whiten", "decorrelate", "prune", "fine-tune[labels=8,epochs=1]")
]
VERIFIERS = ["credit", "cka", "residual", "trigger"]


@pytest.fixture
def spec(toy_directory):
    backbones = ["gcn[depth=1,hidden=16,width=16]"]
    return {
        "tasks": [f"tu[path={toy_directory},verify=40,owner=30,test=10]"],
        "victims": backbones,
        "thieves": backbones,
        "seeds": [0],
        "alpha": 0.5,
        "null": {
            **dict.fromkeys(["calibration", "held_out", "reference", "reference_twins"], 2),
            **dict.fromkeys(["calibration_clients", "held_out_clients"], 1),
            **dict.fromkeys(["twins", "decoys"], 0),
        },
    }


def test_components_complete_on_tu_directory(spec):
    results = arena.run(
        spec,
        defenses=["credit[sigma=0.05]", "random-wm[triggers=8]"],
        attacks=ATTACKS,
        verifiers=VERIFIERS,
        monitors=["prada"],
        only={component: ["credit"] for component in [*ATTACKS[1:], "cka", "residual", "prada"]},
        training={"epochs": 1, "min_steps": 5},
        workers=0,
    )
    assert results["failed"] == []
    assert {row["attack"] for row in results["thefts"]} == set(ATTACKS)
    assert {row["judge"] for row in results["scores"]} == {*VERIFIERS, "prada"}


def test_similarity_verifiers_separate_stolen_model_from_strangers(spec):
    results = arena.run(
        spec,
        defenses=["credit[sigma=0.05]"],
        attacks=["distill"],
        verifiers=["credit", "cka"],
        monitors=[],
        training={"epochs": 1, "min_steps": 120, "lr": 0.05},
        workers=0,
    )
    assert {row["verifier"]: row["auc"] for row in results["ownership"]} == {"credit": 1, "cka": 1}
