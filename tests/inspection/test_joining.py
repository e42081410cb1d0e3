"""Joining finished results: with only the missing matches, and with their exported answers."""

import dataclasses
import warnings

import pytest
import torch
from click.testing import CliRunner

import arena
from arena.cli.main import main

OPTIONS = {"workers": 0, "device": "cpu"}


class NoiseAgreement(arena.Verifier):
    name = "noise-agreement"

    def prepare(self, claim):
        claim.victim.query(claim.verify.inputs[:3] + 1)


def list_scores(results, judge):
    columns = ("defense", "seed", "subject", "score", "p_value")
    return sorted(tuple(map(r.get, columns)) for r in results["scores"] if r["judge"] == judge)


@pytest.fixture(scope="module")
def answer_path(baseline_results, tmp_path_factory):
    path = tmp_path_factory.mktemp("answers") / "answers.safetensors"
    # Whether the store has the reference models depends on the earlier tests.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*lacks some models")
        baseline_results.open_artifacts().export_answers(path)
    return path


def test_export_recomputes_missing_models_with_warning(run_tournament, tmp_path):
    null = dict.fromkeys(["twins", "decoys", "reference", "reference_twins"], 0) | {"held_out": 1}
    keys = {"defenses": ["none"], "attacks": [], "verifiers": [], "monitors": [], "seeds": [0]}
    artifacts = run_tournament(**keys, null=null, alpha=0.5).open_artifacts(store=tmp_path / "s")
    with pytest.warns(UserWarning, match="lacks some models"):
        artifacts.export_answers(tmp_path / "answers.safetensors")
    assert (tmp_path / "answers.safetensors").is_file()


def test_only_the_missing_matches_are_planned(baseline_results):
    def list_planned(**keys):
        tournament = arena.plan(join=baseline_results, **keys)
        thefts = {(row["defense"], row["attack"]) for row in tournament.pairings}
        return thefts, {(row["defense"], row["judge"]) for row in tournament.judges}

    assert list_planned(verifiers=["trigger", "cka"], only={"cka": ["none"]}) == (
        {("none", "knockoff"), ("none", "copycat")},
        {("none", "cka")},
    )
    thefts, judges = list_planned(attacks=["knockoff", "jbda"])
    assert thefts == {("none", "jbda"), ("backdoor", "jbda")} and len(judges) == 5
    assert {defense for defense, _ in list_planned(defenses=["none", "top1"])[0]} == {"top1"}


def test_joined_verifier_is_ranked_as_in_a_complete_run(baseline_results, run_tournament):
    joined = arena.run(join=baseline_results, verifiers=["cka"], **OPTIONS)
    complete = run_tournament(verifiers=["trigger", "agreement", "cka"])
    columns = ("defense", "judge", "rank", "uncaught_utility")
    assert [[row[name] for name in columns] for row in joined["defenders"]] == [
        [row[name] for name in columns] for row in complete["defenders"]
    ]
    assert joined.runs[-1]["jobs"]["trained"] == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "already have every match"),
        ({"thieves": ["mlp[width=16]"]}, "thieves is"),
        ({"budgets": [100]}, "budgets is"),
        ({"verifiers": ["cka"], "alpha": 0.25}, "alpha is 0.25, not 0.2"),
    ],
)
def test_impossible_join_is_refused_before_any_job(baseline_results, keys, message):
    with pytest.raises(arena.InputError, match=message):
        arena.plan(join=baseline_results, **keys)


def test_results_of_another_release_are_refused(baseline_results):
    environment = baseline_results.environment | {"arena": "0.1.0"}
    with pytest.raises(arena.InputError, match=r"release 0\.1\.0"):
        arena.plan(join=dataclasses.replace(baseline_results, environment=environment))


def test_answers_replace_all_training(baseline_results, answer_path, tmp_path):
    keys = {"join": baseline_results, "verifiers": ["residual", "cka"], **OPTIONS}
    imported = arena.run(**keys, answers=answer_path, store=tmp_path)
    assert imported.runs[-1]["jobs"]["trained"] == 0 and not imported["failed"]
    trained = arena.run(**keys)
    for judge in ("residual", "cka"):
        assert list_scores(imported, judge) == list_scores(trained, judge) != []


def test_commands_export_and_join_one_field(baseline_results, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arena.render(baseline_results, "json", "board")

    def run_command(text):
        return CliRunner().invoke(main, [*text.split(), "--workers=0", "--device=cpu"])

    assert run_command("answers board --out a.st --defense none --field label").exit_code == 0
    join = "run --join board --answers a.st --store empty --out joined --verifier"
    assert "lacks a model of task digits" in run_command(f"{join} agreement[n=50]").output
    assert "needs the field embedding" in run_command(f"{join} cka --defense none").output
    assert "(0 models trained)" in run_command(f"{join} agreement[n=50] --defense none").output
    assert "agreement[n=50]" in arena.Results.load("joined").list_entrants("verifier")


def test_verifier_that_needs_more_than_probes_is_refused(baseline_results, answer_path):
    keys = {"join": baseline_results, "answers": answer_path, "defenses": ["none"]}
    with pytest.raises(arena.InputError, match="'ipguard' needs the victim's gradients"):
        arena.plan(**keys, verifiers=["ipguard"])
    results = arena.run(**keys, verifiers=[NoiseAgreement], **OPTIONS)
    assert "outside the `verify` split" in results["failed"][0]["reason"]


def test_other_file_is_refused(baseline_results, tmp_path):
    torch.save({}, tmp_path / "answers.pt")
    with pytest.raises(arena.InputError, match="as safetensors"):
        arena.plan(join=baseline_results, answers=tmp_path / "answers.pt")
