import pytest
import torch
from pydantic import ValidationError

from arena import Ruled
from arena_plugins.common.cka import compute_linear_cka
from arena_plugins.defenses.credit import Credit as CreditDefense
from arena_plugins.verifiers.agreement import Agreement
from arena_plugins.verifiers.cka import Cka
from arena_plugins.verifiers.credit import Credit


def test_credit_defense_adds_independent_noise_before_head(classifier_scenario):
    scenario, rng = classifier_scenario, torch.Generator().manual_seed(0)
    deployment, inputs = scenario.deploy_defense(CreditDefense(sigma=0.5)), scenario.verify.inputs
    first, second = deployment.answer(inputs, rng), deployment.answer(inputs, rng)
    noise = first.embedding - scenario.victim.answer(inputs).embedding
    assert float(noise.std()) == pytest.approx(0.5, rel=0.03)
    assert float((first.embedding - second.embedding).var()) == pytest.approx(0.5, rel=0.06)
    torch.testing.assert_close(first.probs, scenario.victim.head(first.embedding).softmax(1))


def test_credit_defense_auto_sigma_is_searched_and_sets_rule(embedding_scenario):
    scenario = embedding_scenario
    searched = scenario.deploy_defense(CreditDefense(sigma="auto"))
    fixed = scenario.deploy_defense(CreditDefense(sigma=searched.key.sigma))
    assert 0.1 < searched.key.sigma < 0.6
    rules = [
        Credit(n=200).prepare(scenario.make_claim(deployment)).rule
        for deployment in (searched, fixed)
    ]
    assert rules[0] == rules[1]


@pytest.mark.parametrize("sigma", [0, -1, "often", float("nan")])
def test_credit_defense_rejects_invalid_sigma(sigma):
    with pytest.raises(ValidationError):
        CreditDefense(sigma=sigma)


def test_similarity_verifiers_rank_copy_above_twins_and_strangers(any_scenario):
    scenario = any_scenario
    models = scenario.stolen_model, scenario.train_twin(1), scenario.train_stranger(2)
    for verifier in (Credit(), Cka()):
        judge = verifier.prepare(scenario.make_claim(scenario.deploy_defense(CreditDefense())))
        copy_score, *innocent_scores = (judge(scenario.make_suspect(model)) for model in models)
        assert copy_score > max(innocent_scores), verifier.name


def test_credit_rule_is_vacuous_with_proof_terms_and_accuses_strangers_with_code_terms(
    classifier_scenario,
):
    scenario = classifier_scenario
    claim = scenario.make_claim(scenario.deploy_defense(CreditDefense()))
    proof_judge = Credit().prepare(claim)
    assert proof_judge(claim.victim) < proof_judge.rule.threshold
    assert proof_judge.rule.claimed_fnr == 1
    assert "unreachable" in proof_judge.rule.remark
    code_judge = Credit(sensitivity="neighbour", constant=4, budget=1000).prepare(claim)
    assert code_judge.rule.claimed_fpr < 0.01
    assert code_judge(scenario.make_suspect(scenario.train_stranger(2))) > code_judge.rule.threshold
    assert "below the proof's" in code_judge.rule.remark


def test_credit_verifier_has_no_rule_without_noise_key(classifier_scenario):
    claim = classifier_scenario.make_claim()
    judge = Credit(n=200).prepare(claim)
    assert not isinstance(judge, Ruled)
    assert judge(claim.victim) > 3


def test_agreement_equals_fraction_of_matching_labels(classifier_scenario):
    scenario = classifier_scenario
    victim_labels, copy_labels = (
        model.answer(scenario.verify.inputs[:200]).label
        for model in (scenario.victim, scenario.stolen_model)
    )
    score = Agreement(n=200).prepare(scenario.make_claim())(
        scenario.make_suspect(scenario.stolen_model)
    )
    assert score == pytest.approx(int((victim_labels == copy_labels).sum()) / 200)


@pytest.mark.parametrize("width", [3, 50])
def test_linear_cka_equals_normalised_hsic(width):
    x, y = torch.randn(2, 20, width, generator=torch.Generator().manual_seed(0)).double()
    centring = torch.eye(20).double() - 1 / 20

    def compute_hsic(a, b):
        return torch.trace(a @ a.T @ centring @ b @ b.T @ centring)

    torch.testing.assert_close(
        compute_linear_cka(x, y),
        compute_hsic(x, y) / (compute_hsic(x, x) * compute_hsic(y, y)).sqrt(),
    )
    assert compute_linear_cka(x, 1e-9 * x + 1) == pytest.approx(1)
    assert compute_linear_cka(x, torch.full_like(y, 0.1)) == 0
