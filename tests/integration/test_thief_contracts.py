"""Budgets above the pool, several accounts, known defenses and the fallback from embeddings."""

import pytest
import torch

import arena
from arena import Access, Answer, Deployment
from arena.contracts import query_log
from arena.jobs import transcripts
from arena_plugins.defenses.dawn import Dawn

SINGLE_THEFT = {"defenses": ["none"], "verifiers": [], "monitors": [], "seeds": [0]}


class Quota(arena.Defense):
    """Answers class 0 after a client's first 50 queries."""

    name = "quota"
    serves = {Access.LABEL}

    def deploy(self, owner):
        return Deployment(self, owner.victim, key={"count": 0})

    def respond(self, deployment, inputs, rng):
        indices = deployment.key["count"] + torch.arange(len(inputs))
        deployment.key["count"] += len(inputs)
        return Answer(label=deployment.model.answer(inputs).label * (indices < 50))


class QueryCount(arena.Monitor):
    """The number of queries that it is shown."""

    name = "query-count"

    def prepare(self, watch):
        return lambda transcript: float(len(transcript))


class BlankQueries(arena.Monitor):
    """The fraction of queries that are blank."""

    name = "blank-queries"

    def prepare(self, watch):
        return lambda transcript: float((transcript.inputs.flatten(1).sum(1) == 0).float().mean())


class PaddedProbing(arena.Attack):
    """Sends blank queries in the middle half of its budget, and benign ones around them."""

    name = "padded-probing"
    access = {Access.LABEL}

    def steal(self, oracle, thief):
        inputs = thief.draw(500)
        while oracle.remaining:
            is_probing = 0.25 < oracle.remaining / oracle.budget <= 0.75
            oracle.query(inputs * 0 if is_probing else inputs)
        return thief.trainer.build(inputs)


class ShadowDeployment(arena.Attack):
    """Deploys the defense on an untrained model."""

    name = "shadow-deployment"
    access = {Access.LABEL}
    knows_defense = True

    def steal(self, oracle, thief):
        inputs = thief.draw(oracle.budget)
        data = arena.Split(inputs, oracle.query(inputs).label)
        return thief.deploy_shadow(thief.trainer.build(inputs), data).model


def get_thief_scores(results):
    return {row["attack"]: row for row in results["scores"] if row["role"] == "stolen"}


def test_pool_attacks_stop_when_the_pool_is_exhausted(run_tournament, digits):
    attacks = ["knockoff", "active-thief[rounds=2]", "knockoff-adaptive[rounds=3]", "jbda"]
    results = run_tournament(**SINGLE_THEFT, attacks=attacks, budgets=[1000])
    query_counts = {row["attack"]: row["queries"] for row in results["thefts"]}
    assert query_counts == dict.fromkeys(attacks[:3], len(digits.public)) | {"jbda": 1000}


def test_each_account_has_its_own_state_and_monitor(run_tournament):
    options = SINGLE_THEFT | {"defenses": [Quota], "monitors": [QueryCount]}
    results = run_tournament(**options, attacks=["copycat", "copycat[accounts=4]"])
    accuracies = {row["attack"]: row["accuracy"] for row in results["thefts"]}
    assert accuracies["copycat"] < 0.5 and accuracies["copycat[accounts=4]"] > 0.8
    scores = get_thief_scores(results)
    assert [scores[name]["score"] for name in accuracies] == [200, 50]
    assert scores["copycat[accounts=4]"]["against"] == "50 queries"


def test_monitor_and_evasion_read_a_long_transcript_in_files(run_tournament, monkeypatch):
    for module in (query_log, transcripts):
        monkeypatch.setattr(module, "MAX_RESIDENT_QUERIES", 1000)
    options = SINGLE_THEFT | {"monitors": [BlankQueries], "budgets": [20_000]}
    results = run_tournament(**options, attacks=[PaddedProbing, (PaddedProbing, "prune")])
    assert [row["queries"] for row in results["thefts"]] == [20_000, 20_000]
    score = get_thief_scores(results)["padded-probing"]
    assert (score["score"], score["p_value"]) == (1, 0.2)
    assert 5000 < score["queries_to_alarm"] < 10_000


def test_known_defense_gives_parameters_but_not_the_key(run_tournament, monkeypatch):
    keys, deploy = [], Dawn.deploy

    def record_key(self, owner):
        deployment = deploy(self, owner)
        keys.append(deployment.key)
        return deployment

    monkeypatch.setattr(Dawn, "deploy", record_key)
    results = run_tournament(
        **SINGLE_THEFT | {"defenses": ["dawn[rate=0.25]"]}, attacks=[ShadowDeployment]
    )
    assert not results["failed"]
    victim_key, shadow_key = keys
    assert victim_key.secret != shadow_key.secret and shadow_key.rate == 0.25


def test_stage_without_knows_defense_cannot_deploy_a_shadow(run_attack):
    class Undeclared(ShadowDeployment):
        knows_defense = False

    with pytest.raises(arena.AccessError, match="knows_defense"):
        run_attack(Undeclared(), 50)


def test_distill_falls_back_to_what_is_served(run_tournament):
    attacks = ["distill+whiten", "query-averaging"]
    results = run_tournament(**SINGLE_THEFT | {"defenses": ["top1", "dawn"]}, attacks=attacks)
    assert not results["skipped"] and len(results["thefts"]) == 4
    assert min(row["accuracy"] for row in results["thefts"]) > 0.6


@pytest.mark.parametrize("task", ["sample-table", "sample-graphs", "sample-labelled-text"])
def test_accounts_share_a_budget_above_the_pool_in_every_modality(task, run_tournament):
    options = {"defenses": ["dawn"], "verifiers": ["dawn"], "seeds": [0], "budgets": [3000]}
    options |= {"tasks": [task], "training": {"epochs": 0.1, "min_steps": 3}}
    results = run_tournament(
        **options, attacks=["query-averaging[accounts=2]"], monitors=[QueryCount]
    )
    assert not results["failed"]
    query_count = 4 * results["tasks"][0]["n_public"]
    assert results["thefts"][0]["queries"] == query_count
    assert {row["judge"] for row in results["scores"]} == {"dawn", "query-count"}
    lengths = {row["against"] for row in results["scores"] if row["kind"] == "monitor"}
    assert lengths == {f"{query_count // 2} queries"}
