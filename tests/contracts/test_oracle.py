import pytest
import torch

from arena import Access, AccessError, Answer, Attack, BudgetError, Oracle, Suspect, Verifier


@pytest.fixture
def oracle(digits, victim):
    return Oracle(victim.answer, digits.modality, {Access.LABEL}, budget=10)


def test_oracle_counts_repeated_queries_and_rejects_batch_over_budget(oracle, digits):
    inputs = digits.public.inputs[:4]
    oracle.query(inputs)
    oracle.query(inputs)
    with pytest.raises(BudgetError, match="2 of 10 left"):
        oracle.query(inputs)
    assert oracle.remaining == 2
    assert len(oracle._get_service_log()) == 8


@pytest.mark.parametrize("field", ["probs", "embedding"])
def test_oracle_rejects_read_of_undeclared_field(oracle, digits, field):
    with pytest.raises(AccessError, match=field):
        getattr(oracle.query(digits.public.inputs[:1]), field)


def test_oracle_log_is_unaffected_by_caller_mutation(oracle, digits, victim):
    inputs = digits.public.inputs[:5].clone()
    oracle.query(inputs).label.fill_(-1)
    inputs.zero_()
    log = oracle._get_service_log()
    assert torch.equal(log.inputs, digits.public.inputs[:5])
    assert torch.equal(log.answer.label, victim.answer(log.inputs).label)


def test_oracle_detaches_answers(digits):
    oracle = Oracle(
        lambda inputs: Answer(probs=inputs.flatten(1)), digits.modality, {Access.PROBS}, 10
    )
    assert not oracle.query(digits.public.inputs[:2].clone().requires_grad_()).probs.requires_grad


def test_suspect_log_requires_reads_log(victim):
    with pytest.raises(AccessError, match="reads_log"):
        _ = Suspect(victim.answer, {Access.LABEL}).log


class OverBudgetAttack(Attack):
    name = "over-budget"
    access = {Access.LABEL}

    def steal(self, oracle, thief):
        oracle.query(thief.draw(oracle.budget + 1))


class UndeclaredFieldAttack(Attack):
    name = "undeclared-probs"
    access = {Access.LABEL}

    def steal(self, oracle, thief):
        return oracle.query(thief.draw(5)).probs


class PoolMutatingAttack(Attack):
    name = "mutates-pool"

    def steal(self, oracle, thief):
        thief.pool.zero_()


class UndeclaredFieldVerifier(Verifier):
    name = "undeclared-embedding"

    def prepare(self, claim):
        return lambda suspect: float(suspect.query(claim.probe()).embedding.sum())


def test_run_fails_components_that_violate_their_declarations(run_tournament):
    attacks = [OverBudgetAttack, UndeclaredFieldAttack, PoolMutatingAttack, "knockoff"]
    results = run_tournament(
        attacks=attacks, verifiers=[UndeclaredFieldVerifier], monitors=[], budgets=[200, 150]
    )
    reasons = {
        row["verifier"] or row["attack"]: row["reason"] for row in results["failed"] if row["cause"]
    }
    assert reasons["over-budget"].startswith("BudgetError")
    assert reasons["undeclared-probs"].startswith("AccessError")
    assert reasons["undeclared-embedding"].startswith("AccessError")
    assert "changed in place" in reasons["mutates-pool"]
    assert {row["attack"] for row in results["thefts"]} == {"knockoff"}
    assert min(row["accuracy"] for row in results["thefts"]) > 0.7
