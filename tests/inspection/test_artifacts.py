"""Loading the objects behind the rows of finished results."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch

import arena

KEY = {"defense": "backdoor", "attack": "knockoff", "seed": 1}
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def find_row(rows, **columns):
    (row,) = (row for row in rows if columns.items() <= row.items())
    return row


@pytest.fixture(scope="module")
def artifacts(baseline_results):
    return baseline_results.open_artifacts()


def test_objects_have_the_measurements_of_their_rows(baseline_results, artifacts):
    theft, data = find_row(baseline_results["thefts"], **KEY), artifacts.load_dataset()
    deployment, victim = artifacts.load_deployment(theft), artifacts.load_victim(seed=1)
    answer = artifacts.load_stolen_model(theft).answer(data.test.inputs)
    assert data.accuracy(answer) == theft["accuracy"]
    assert data.fidelity(answer, deployment.model.answer(data.test.inputs)) == theft["fidelity"]
    undefended = find_row(baseline_results["deployments"], defense="none", seed=1)
    assert data.accuracy(victim.answer(data.test.inputs)) == undefended["accuracy"]
    transcript = artifacts.load_transcript(**KEY)
    assert len(transcript) == theft["queries"]
    torch.testing.assert_close(
        transcript.answer.probs, deployment.model.answer(transcript.inputs).probs
    )


@pytest.mark.parametrize("judge", ["trigger", "agreement"])
def test_verifier_gives_the_score_of_its_row(baseline_results, artifacts, judge):
    row = find_row(baseline_results["scores"], **KEY, judge=judge)
    model = artifacts.load_stolen_model(row)
    assert artifacts.load_verifier(row).score_model(model) == row["score"]


def test_key_verifier_scores_by_the_deployed_key(run_tournament):
    entrants = {"defenses": ["keyed-logits"], "verifiers": ["keyed-logits"], "monitors": []}
    results = run_tournament(**entrants, attacks=["knockoff"], seeds=[0])
    artifacts, row = results.open_artifacts(), find_row(results["scores"], role="stolen")
    model, log = artifacts.load_stolen_model(), artifacts.load_transcript()
    assert artifacts.load_verifier().score_model(model, log) == pytest.approx(row["score"], 1e-4)


def test_row_of_a_derived_table_or_a_data_frame_is_completed_by_keywords(
    baseline_results, artifacts
):
    match = pd.DataFrame(baseline_results["ownership"]).iloc[0]
    with pytest.raises(arena.InputError, match="Pass seed= one of 0, 1"):
        artifacts.load_stolen_model(match)
    assert isinstance(artifacts.load_verifier(match, seed=0), arena.PreparedVerifier)


def test_training_curves_follow_the_stages(artifacts):
    (theft_curve,) = artifacts.load_training_curves(**KEY)
    assert theft_curve.steps == list(range(1, 41))
    assert theft_curve.losses[-1] < theft_curve.losses[0] / 2
    assert len(artifacts.load_training_curves(defense="none", seed=0)) == 1
    assert len(artifacts.load_training_curves(defense="backdoor", seed=0)) == 2


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"defense": "dawn"}, "No row of `thefts` has defense='dawn'.* 'backdoor', 'none'"),
        ({"defence": "none"}, "Did you mean 'defense'"),
    ],
)
def test_unknown_row_is_refused(artifacts, columns, message):
    with pytest.raises(arena.InputError, match=message):
        artifacts.load_stolen_model(**columns)


def test_row_of_an_innocent_is_rejected_as_a_theft(baseline_results, artifacts):
    row = next(row for row in baseline_results["scores"] if row["role"] == "twin")
    with pytest.raises(arena.InputError, match="role='twin'"):
        artifacts.load_stolen_model(row, attack="knockoff")


def test_missing_model_is_recomputed_with_a_message(baseline_results, artifacts, tmp_path):
    results = pickle.loads(pickle.dumps(baseline_results))
    assert results == baseline_results and results.origin is None
    with pytest.warns(UserWarning, match=r"Running 3 job\(s\), of which 3 train"):
        model = results.open_artifacts(store=tmp_path, device="cpu").load_stolen_model(**KEY)
    torch.testing.assert_close(model.state_dict(), artifacts.load_stolen_model(**KEY).state_dict())
    find_row(results["thefts"], **KEY)["accuracy"] = 0.5
    with pytest.warns(UserWarning, match="not the model that the results measured"):
        results.open_artifacts(store=tmp_path, device="cpu").load_stolen_model(**KEY)


def test_absolute_paths_come_from_the_original_spec(small_spec, tmp_path):
    values = np.random.default_rng(0).normal(size=(400, 3))
    frame = pd.DataFrame(values, columns=list("abc")).assign(y=values[:, 0] > 0)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    spec = small_spec | {"tasks": [f"table[path={tmp_path}/rows.csv,label=y]"], "seeds": [0]}
    spec |= {"defenses": ["none"], "attacks": ["knockoff"], "verifiers": [], "monitors": []}
    results = arena.run(spec, workers=0, device="cpu", out=tmp_path / "out")
    assert len(results.open_artifacts().load_transcript()) == results["thefts"][0]["queries"]
    artifacts = arena.Results.load(tmp_path / "out").open_artifacts(spec=spec, device="cpu")
    assert artifacts.load_stolen_model().answer(torch.zeros(1, 3)).probs.shape == (1, 2)
