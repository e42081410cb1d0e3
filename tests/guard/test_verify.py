"""Testing real suspects with a guard."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

import arena
from arena.cli.main import main
from arena_plugins.backbones.blackbox import Blackbox
from arena_plugins.backbones.mlp import Mlp


def run_command(*arguments):
    return CliRunner().invoke(main, ["verify", *map(str, arguments)])


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        return self.model(images).logits


def test_every_form_of_a_suspect_gets_the_same_verdict(guard, guard_directory, tmp_path):
    model = guard._deployment.model

    def predict(images):
        return model.answer(torch.tensor(images)).probs.numpy()

    queries = tmp_path / "queries"
    assert (
        "Wrote 600 inputs"
        in run_command("--guard", guard_directory, "--write-queries", queries).output
    )
    probs = predict(np.load(queries / "inputs.npy"))
    pd.DataFrame(probs).iloc[:, ::-1].add_suffix(".0").to_csv(tmp_path / "reversed.csv")
    np.save(tmp_path / "labels.npy", probs.argmax(1))
    suspects = [model, Logits(model), predict, Blackbox(predict=predict, returns="probs"), probs]
    rows = guard.verify(suspects, queries=queries).suspects
    arguments = ("--guard", guard_directory, "--queries", queries, "--json")
    arguments += ("--table-option", "header=true", "--suspect")
    paths = tmp_path / "labels.npy", tmp_path / "reversed.csv"
    rows += json.loads(run_command(*arguments, *paths).output)["suspects"]
    assert rows[0]["accused"] and rows[0]["p_value"] == 0.2 and len(rows) == 7
    assert all(row | {"suspect": ""} == rows[0] | {"suspect": ""} for row in rows)


def test_unknown_option_is_named(guard, victim):
    with pytest.raises(arena.InputError, match=r"'querys'\. Did you mean 'queries'"):
        guard.verify(victim, querys="queries")


def test_saved_outputs_keep_their_names_and_ignore_columns(guard, victim, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = victim.answer(torch.tensor(guard.write_queries("queries"))).label
    (tmp_path / "predictions").mkdir()
    pd.DataFrame({"label": labels, "comment": "ok"}).to_csv("predictions/a.csv", index=False)
    verify = partial(guard.verify, queries="queries", ignore_columns="comment")
    (expected,) = guard.verify(victim).suspects
    assert verify("predictions").suspects == [expected | {"suspect": "predictions/a.csv"}]
    assert verify({"suspect_a": "predictions/a.csv"}).suspects[0]["suspect"] == "suspect_a"
    with pytest.raises(arena.InputError, match="No model has the column 'missing'"):
        verify("predictions", ignore_columns=["comment", "missing"])


def test_scores_are_those_of_the_deployed_and_control_keys(guard, victim):
    keys = [guard._deployment.key, *(k for _, k in guard._bundle.load_file("verifier")["controls"])]
    expected = [(victim.answer(k.inputs).label == k.labels).double().mean().item() for k in keys]
    (row,) = guard.verify(victim).suspects
    assert [row["score"], *row["control_scores"]] == expected
    assert row["p_value"] == np.mean(np.array(expected) >= expected[0])


def test_wrong_class_order_is_noted(guard, victim):
    verdicts = guard.verify(lambda images: victim.answer(torch.tensor(images)).probs.roll(1, 1))
    assert "class order" in str(verdicts)


@pytest.mark.parametrize(
    ("suspect", "message"),
    [
        (np.zeros((30, 10)), "--queries"),
        (lambda images: np.ones((len(images), 7)), "7 output column"),
        (lambda images: ["cat"] * len(images), "'cat' is not one of"),
        (Mlp(), "no trained weights"),
        ([], "at least one suspect"),
    ],
)
def test_invalid_suspect_is_refused(guard, suspect, message):
    with pytest.raises(arena.InputError, match=message):
        guard.verify(suspect)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--guard g --suspect s --alpha 0.1", "--alpha cannot be combined with --guard"),
        ("--owner o --suspect s --log l", "--log requires --guard"),
        ("--guard g", "'--suspect', or else '--write-queries'"),
        ("--guard g --suspect s", "Cannot read g/guard.json"),
    ],
)
def test_invalid_command_is_refused(arguments, message):
    result = run_command(*arguments.split())
    assert result.exit_code == 2 and message in result.output


def test_table_is_served_and_verified_in_the_units_of_its_file(
    run_tournament, export_guard, tmp_path
):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"Age": rng.integers(18, 90, 900), "income": rng.normal(5e4, 1e4, 900)})
    frame["city"] = rng.choice(["Oslo", "Lima", None], 900)
    frame.loc[::7, "income"] = np.nan
    frame.assign(risk=np.where(frame["Age"] > 50, "high", "low")).to_csv(tmp_path / "t.csv")
    task = f"table[path={tmp_path}/t.csv,label=risk,linearity=0]"
    entrants = {"defenses": ["dawn[rate=0.2]"], "verifiers": ["dawn"], "monitors": []}
    results = run_tournament(tasks=[task], **entrants, attacks=["knockoff"], seeds=[0])
    guard = arena.Guard.load(export_guard(results, defense="dawn[rate=0.2]", verifier="dawn"))
    data = results.open_artifacts().load_dataset()
    assert torch.equal(
        guard.modality.parse_inputs(guard.modality.format_inputs(data.test.inputs)).view(
            torch.int32
        ),
        data.test.inputs.view(torch.int32),
    )
    rows = frame[:200]
    labels = guard.answer(rows, client_id="thief").label
    records = rows.rename(columns=str.upper).to_dict("records")
    assert torch.equal(guard.answer(records).label, labels)
    with pytest.raises(arena.InputError, match="unknown category 'Rome'"):
        guard.answer(rows.assign(city="Rome"))

    def predict_names(rows):
        return [guard.modality.class_names[index] for index in guard.answer(rows).label]

    with pytest.raises(arena.InputError, match="no queries of client_id='other'"):
        guard.verify(predict_names, client_id="other")
    (row,) = guard.verify(predict_names, client_id="thief").suspects
    assert row["accused"] and row["score"] == 1
    for invalid_row in ({"city": ["Oslo"]}, {"Age": 10**400}):
        with pytest.raises(arena.InputError):
            guard.answer([rows.iloc[1].to_dict() | invalid_row])
    guard.save_log("thief", tmp_path / "thief.log")
    arena.export_guard(
        results, tmp_path / "other", defense="dawn[rate=0.2]", verifier="dawn", workers=0
    )
    other_guard = arena.Guard.load(tmp_path / "other")
    with pytest.raises(arena.InputError, match="from another guard"):
        other_guard.verify(predict_names, log=tmp_path / "thief.log")
    with pytest.raises(arena.InputError, match="not written by save_log"):
        guard.verify(predict_names, log=tmp_path / "other" / "task.safetensors")
    rows.to_csv(tmp_path / "log.csv", index=False, float_format="%.17g")
    assert guard.verify(predict_names, log=tmp_path / "log.csv").suspects == [row]


def test_black_box_victim_is_calibrated_on_pools(run_tournament, export_guard, victim):
    def predict(images):
        return victim.answer(torch.tensor(images)).probs

    backbone = Blackbox(predict=predict, returns="probs", unseen=True)
    entrants = {"defenses": ["top1"], "verifiers": ["agreement"], "monitors": [], "attacks": []}
    results = run_tournament(victims=[backbone], thieves=["mlp"], **entrants, seeds=[0])
    directory = export_guard(results, defense="top1", verifier="agreement")
    with pytest.raises(arena.InputError, match="victim="):
        arena.Guard.load(directory)
    verdicts = arena.Guard.load(directory, victim=backbone).verify(predict)
    assert verdicts.calibration == "pool" and verdicts.suspects[0]["p_value"] == 0.2


def test_references_keep_their_own_backbones(run_tournament, export_guard):
    entrants = {"defenses": ["none"], "verifiers": ["residual"], "monitors": [], "attacks": []}
    backbones = {"victims": ["mlp"], "thieves": ["mlp[depth=0]"]}
    results = run_tournament(**backbones, **entrants, seeds=[0])
    guard = arena.Guard.load(export_guard(results, defense="none", verifier="residual"))
    assert guard.verify(guard._deployment.model).suspects[0]["score"] == pytest.approx(1, abs=0.05)
