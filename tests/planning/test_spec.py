import pytest

import arena


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attacks": ["knockof"]}, "Did you mean 'knockoff'"),
        ({"attacks": ["rotate"]}, "is an evasion"),
        ({"attacks": ["distill+rotat"]}, "Did you mean 'rotate'"),
        ({"attacks": ["distill[kl=1"]}, "Unbalanced brackets"),
        ({"attacks": ["distill[kl]"]}, "not param=value"),
        ({"attacks": ["distill[kl=1,kl=2]"]}, "given twice"),
        ({"attacks": ["distill[temperture=2]"]}, "Did you mean 'temperature'"),
        ({"attacks": ["distill[temperature=-1]"]}, "temperature = '-1'.*greater than 0"),
        ({"attacks": ["distill[kl=nan]"]}, "finite"),
        ({"attacks": "distill"}, "attacks = 'distill'.*list"),
        ({"defences": ["none"]}, "Did you mean 'defenses'"),
        ({"null": {"calibraton": 3}}, "Did you mean 'calibration'"),
        ({"training": {"epochs": 0}}, "epochs = 0"),
        ({"only": {"pradda": ["none"]}}, "Did you mean 'prada'"),
        ({"alpha": 0.05}, "calibration_clients = 4 .* at least 19"),
        ({"null": {"deployments": 4}}, "deployments = 4 .* at least 5"),
        ({"null": {"deployments": 5}, "seeds": list(range(6))}, "includes the seeds.* at least 6"),
        ({"attacks": ["covert"]}, "No attack in the spec applies to digits.*covert works on bits"),
        (
            {"defenses": ["dawn"], "attacks": ["cont-steal"]},
            "No attack .*cont-steal reads embedding",
        ),
        ({"defenses": ["random-wm"]}, "No defense in the spec applies to digits: random-wm"),
        ({"budgets": [10**9]}, "less than or equal to 30000000"),
        ({"budgets": []}, "at least 1"),
        ({"tasks": ["digits[owner=1700]"]}, "1797 rows to split"),
        ({"victims": ["gcn"]}, "No victim backbone fits digits"),
        ({"seeds": list(range(10**5))}, "2,400,000 jobs; the limit is 500,000"),
        ({"device": "tpu"}, "Unknown device"),
        ({"device": "cuda:63"}, "no device 'cuda:63'"),
        ({"workers": -1}, "workers=-1"),
        ({"timeout": 5}, "requires workers >= 1"),
    ],
)
def test_run_rejects_invalid_input_before_training(run_tournament, tmp_path, changes, message):
    with pytest.raises(arena.InputError, match=message):
        run_tournament(store=tmp_path, **changes)
    max_dataset_count = 1
    assert arena.Store(tmp_path).usage().jobs <= max_dataset_count


def test_omitted_list_selects_all_compatible_and_empty_list_none():
    everything = arena.plan({"tasks": ["digits"], "monitors": [], "seeds": [0], "alpha": 0.5})
    assert {"distill", "copycat"} <= {row["attack"] for row in everything.pairings}
    assert "covert" not in {row["attack"] for row in everything.pairings}
    assert {row["kind"] for row in everything.judges} == {"verifier"}


def test_only_restricts_component_and_records_reason(small_spec):
    plan = arena.plan(small_spec, only={"copycat": ["none"]})
    assert {r["defense"] for r in plan.pairings if r["attack"] == "copycat"} == {"none"}
    assert [(row["attack"], row["reason_code"]) for row in plan.skipped if row["attack"]] == [
        ("copycat", "excluded_by_only")
    ]
