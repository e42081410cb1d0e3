"""The calls to an external victim are cached, estimated and capped."""

import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner
from sklearn.ensemble import RandomForestClassifier

import arena
from arena import InputError
from arena.cli.main import main
from arena.planning.job_graph import derive_seed
from arena.tables.raw import SkipReason
from arena_plugins.backbones.blackbox import Blackbox

SERVICE = """
import os, requests

def predict(rows):
    reply = requests.post(os.environ["MODEL_URL"], rows.to_json(orient="records"), timeout=30)
    reply.raise_for_status()
    return reply.json()["probabilities"]
"""


@pytest.fixture
def make_victim(patient_files, endpoint):
    Path("service.py").write_text(SERVICE)
    return lambda **keys: Blackbox(predict="service:predict", **{"returns": "probs"} | keys)


def run_plan(tournament, workers=0):
    results = tournament.play(workers=workers)
    assert not results["failed"]
    return results


def test_estimate_is_exact_and_each_row_is_sent_once(plan_blackbox, make_victim, endpoint):
    keys = {"defenses": ["none", "top1"], "attacks": ["knockoff", "copycat"], "seeds": [0, 1]}
    tournament = plan_blackbox(make_victim(), **keys)
    (estimate,) = tournament.estimate_calls()
    assert endpoint.row_count == 0
    run_plan(tournament)
    rows = [tuple(row.values()) for batch in endpoint.batches for row in batch]
    assert estimate["min_calls"] == estimate["upper_bound"] == len(rows) == len(set(rows))
    # Other jobs on the same rows.
    tournament = plan_blackbox(make_victim(batch_size=7), **keys)
    assert tournament.estimate_calls()[0]["upper_bound"] == 0
    assert run_plan(tournament).jobs["run"] and endpoint.row_count == len(rows)
    assert plan_blackbox(make_victim(version=2)).estimate_calls()[0]["min_calls"] == 130


def test_judges_run_without_twins_within_the_estimate(plan_blackbox, make_victim, endpoint):
    tournament = plan_blackbox(
        make_victim(),
        defenses=["dawn", "reverse-sigmoid", "mad"],
        attacks=["active-thief[rounds=2]"],
        verifiers=["dawn", "residual"],
        monitors=["coverage"],
        budgets=[8],
    )
    (estimate,) = tournament.estimate_calls()
    results = run_plan(tournament)
    assert estimate["min_calls"] <= endpoint.row_count <= estimate["upper_bound"]
    # Fewer than the 500 rows of the task: the clients use only a part of the pool.
    assert endpoint.row_count < 400
    calibrations = {row["judge"]: row["calibration"] for row in results["judges"]}
    assert calibrations == {"dawn": "controls", "residual": "pool", "coverage": "pool"}
    assert {row["backbone"] for row in results["innocents"]} == {"mlp"}
    assert not any("twin" in row["role"] for row in results["innocents"])


def test_dry_run_prints_calls_and_makes_none(make_victim, endpoint):
    arguments = shlex.split(
        "run --dry-run --task table[path=patients.csv,linearity=0] --defense none --seed 0 "
        "--victim blackbox[predict=service:predict,returns=probs,unseen=true,max_calls=100] "
        "--verifier= --monitor= --budget 50 --attack"
    )
    exact = CliRunner().invoke(main, [*arguments, "knockoff"]).output
    assert "exactly 130." in exact and "would be refused" in exact
    adaptive = CliRunner().invoke(main, [*arguments, "active-thief"]).output
    assert "upper bound 130." in adaptive and not endpoint.batches


def test_run_that_must_exceed_max_calls_is_refused(plan_blackbox, make_victim, endpoint):
    with pytest.raises(InputError, match=r"at least 130 calls.*max_calls=129"):
        plan_blackbox(make_victim(max_calls=129)).play(workers=0)
    assert endpoint.row_count == 0
    run_plan(plan_blackbox(make_victim(max_calls=130)))
    assert endpoint.row_count == 130


def test_max_calls_holds_across_workers_and_restarts(plan_blackbox, make_victim, endpoint):
    keys = {"attacks": ["active-thief[rounds=5]"], "seeds": [0, 1, 2, 3]}
    results = plan_blackbox(make_victim(max_calls=150), **keys).play(workers=2)
    assert "max_calls=150" in results.partial and 140 < endpoint.row_count <= 150
    with pytest.raises(InputError, match=f"earlier runs made {endpoint.row_count}"):
        plan_blackbox(make_victim(max_calls=150), seeds=[9]).play(workers=0)
    run_plan(plan_blackbox(make_victim(max_calls=1000), **keys))
    rows = [tuple(row.values()) for batch in endpoint.batches for row in batch]
    assert len(rows) == len(set(rows)) > 150


def test_failed_attempts_count_towards_max_calls(plan_blackbox, make_victim, endpoint):
    endpoint.faults = dict.fromkeys(range(100), 500)
    with pytest.raises(InputError, match=r"received 128 rows.*max_calls=130"):
        plan_blackbox(make_victim(max_calls=130, retries=10)).play(workers=0)
    assert endpoint.row_count == 128


def test_outage_stops_run_and_keeps_answers_and_secrets(
    plan_blackbox, make_victim, endpoint, monkeypatch
):
    monkeypatch.setenv("MODEL_URL", f"{endpoint.url}?key=SECRET")
    endpoint.faults = {2: 503, 3: 503}
    results = plan_blackbox(make_victim(retries=1)).play(workers=0)
    assert "HTTPError: 503" in results.partial and "SECRET" not in str(vars(results))
    assert len(endpoint.batches) == 4
    assert plan_blackbox(make_victim()).estimate_calls()[0]["upper_bound"] == 50


def test_label_only_victim_skips_what_it_cannot_serve(plan_blackbox, patient_files):
    forest = RandomForestClassifier(5, random_state=0)
    forest.fit(patient_files[["Dose", "Age"]][:100], patient_files["label"][:100])
    tournament = plan_blackbox(
        Blackbox(predict=forest.predict, returns="label"),
        defenses=["none", "backdoor", "top1", "credit"],
        attacks=["copycat", "knockoff", "cont-steal"],
        verifiers=["residual", "cka"],
    )
    codes = {
        row["attack"] or row["verifier"] or row["defense"]: row["reason_code"]
        for row in tournament.skipped
    }
    assert codes == {"backdoor": SkipReason.NOT_TRAINABLE} | dict.fromkeys(
        ["top1", "credit", "knockoff", "cont-steal", "cka"], SkipReason.MISSING_FIELD
    )
    (deployment,) = run_plan(tournament)["deployments"]
    assert deployment["serves"] == "label" and deployment["accuracy"] > 0.9


def test_gradient_methods_are_skipped_and_only_victims_may_be_external(plan_blackbox):
    victim = Blackbox(predict=lambda images: 1 / 0, returns=["probs", "embedding"], unseen=True)
    keys = {"tasks": ["digits"], "defenses": ["none", "credit"], "verifiers": ["ipguard", "cka"]}
    reasons = [row["reason"] for row in plan_blackbox(victim, **keys).skipped]
    assert [reason.split()[0] for reason in reasons] == ["credit", "ipguard"]
    assert all("can only be queried" in reason for reason in reasons)
    with pytest.raises(InputError, match=r"No thief backbone.*can only be queried"):
        plan_blackbox("mlp", tasks=["digits"], thieves=[victim])
    with pytest.raises(InputError, match=r"not declared.*unseen=true"):
        plan_blackbox(victim.model_copy(update={"unseen": False}), tasks=["digits"])


def test_refit_changes_cache_but_not_label_or_seed(plan_blackbox, patient_files):
    features, labels = patient_files[["Age", "Dose"]][:100], patient_files["label"][:100]
    forest = RandomForestClassifier(5, random_state=0).fit(features, labels)
    victim = Blackbox(predict=forest.predict_proba, returns="probs")
    (first,) = run_plan(plan_blackbox(victim))["deployments"]
    assert plan_blackbox(victim).count()["to_run"] == 0
    forest.fit(features, 1 - labels)
    (second,) = run_plan(plan_blackbox(victim))["deployments"]
    assert first["victim"] == second["victim"] and second["accuracy"] < 0.2 < first["accuracy"]
    capped = Blackbox(predict=forest.predict_proba, returns="probs", max_calls=5)
    assert derive_seed(capped) == derive_seed(victim)


@pytest.mark.parametrize("body", ["THRESHOLD", "helper.THRESHOLD"])
def test_state_loaded_on_import_is_hashed(patient_files, body):
    Path("helper.py").write_text("THRESHOLD = float(open('threshold.txt').read())")
    Path("scorer.py").write_text(
        f"import helper\nTHRESHOLD = helper.THRESHOLD\ndef predict(rows): return rows > {body}"
    )
    hashes = []
    for threshold in "121":
        Path("threshold.txt").write_text(threshold)
        arena.components("task")  # Every command unloads the files of earlier ones.
        hashes.append(arena.Predictor.from_value("scorer:predict").state_hash)
    assert hashes[0] == hashes[2] != hashes[1]


def test_unpicklable_state_requires_version_and_module(plan_blackbox, endpoint):
    Path("locked.py").write_text(
        "import threading\nLOCK = threading.Lock()\n"
        "def predict(rows):\n    with LOCK:\n        return (rows.Dose > 1500).astype(int)"
    )
    with pytest.raises(InputError, match="Set version=1"):
        plan_blackbox("blackbox[predict=locked:predict,returns=label]")
    run_plan(plan_blackbox("blackbox[predict=locked:predict,returns=label,version=1]"))
    lock = endpoint.lock
    with pytest.raises(InputError, match=r"cannot be pickled.*module:function"):
        plan_blackbox(Blackbox(predict=lambda rows: lock, returns="label", version=1))


def test_new_version_reloads_a_model_that_the_function_retains(plan_blackbox):
    Path("lazy.py").write_text(
        "import functools, pathlib\n"
        "@functools.cache\ndef load(): return int(pathlib.Path('sign.txt').read_text())\n"
        "def predict(rows): return (load() * (rows.Dose - 1500) > 0).astype(int)"
    )
    accuracies = []
    for sign in ("1", "-1"):
        Path("sign.txt").write_text(sign)
        victim = f"blackbox[predict=lazy:predict,returns=label,version={sign}]"
        accuracies += [row["accuracy"] for row in run_plan(plan_blackbox(victim))["deployments"]]
    assert accuracies[0] > 0.8 and sum(accuracies) == pytest.approx(1)


def test_embedding_service_is_extracted(plan_blackbox):
    def embed_texts(texts):
        return [[text.count(letter) for letter in "abcdefgh123"] for text in texts]

    tournament = plan_blackbox(
        Blackbox(predict=embed_texts, returns="embedding", unseen=True),
        tasks=["sample-text"],
        defenses=["credit[sigma=0.1]"],
        attacks=["distill"],
        verifiers=["cka"],
    )
    results = run_plan(tournament)
    assert results["deployments"][0]["serves"] == "embedding" and results["scores"]


def test_synthetic_image_queries_reach_the_victim(plan_blackbox, digits):
    owner = digits.owner
    forest = RandomForestClassifier(10, random_state=0).fit(owner.inputs.flatten(1), owner.labels)
    victim = Blackbox(predict=forest.predict_proba, returns="probs", inputs="flat", unseen=True)
    tournament = plan_blackbox(victim, tasks=["digits"], attacks=["jbda"])
    (estimate,) = tournament.estimate_calls()
    assert run_plan(tournament)["deployments"][0]["accuracy"] > 0.8
    sent_count = tournament.estimate_calls()[0]["earlier_calls"]
    assert estimate["min_calls"] < sent_count == estimate["upper_bound"]
