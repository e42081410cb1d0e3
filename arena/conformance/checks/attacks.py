"""Conformance checks for an attack and for an evasion."""

from collections.abc import Set

from arena.conformance.checks.answers import assert_valid_model
from arena.conformance.fixtures import TaskFixture
from arena.conformance.snapshots import assert_unchanged
from arena.conformance.violations import RuleViolationError
from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.attack import Attack, Evasion
from arena.contracts.data import Inputs
from arena.contracts.errors import InputError
from arena.contracts.oracle import Oracle

PRIME_BUDGET = 37
"""Small and prime, so that no round count or batch size divides it."""


def check_attack(attack: Attack, fixture: TaskFixture) -> object:
    field_sets = fixture.get_field_sets(attack)
    max_fields, min_fields = field_sets[0], field_sets[-1]
    outputs = [_run_attack(attack, fixture, max_fields, fixture.budget)]
    try:
        outputs.append(_run_attack(attack, fixture, min_fields, min(PRIME_BUDGET, fixture.budget)))
    except InputError:
        # An attack may reject a budget below its minimum.
        outputs.append(_run_attack(attack, fixture, min_fields, fixture.budget))
    return outputs


def _run_attack(attack: Attack, fixture: TaskFixture, fields: Set[Access], budget: int) -> object:
    deployment = fixture.make_undefended_deployment()
    answer_count = 0

    def answer_queries(inputs: Inputs) -> Answer:
        nonlocal answer_count
        answer_count += len(inputs)
        return fixture.query_deployment(deployment, inputs)

    oracle = Oracle(answer_queries, fixture.modality, fields, budget)
    thief = fixture.make_thief(attack)
    with assert_unchanged("steal()", {"the shared pool": fixture.data}):
        model = attack.steal(oracle, thief)
    query_count = budget - oracle.remaining
    if answer_count > min(query_count, budget):
        problem = (
            f"It received {answer_count} answers, but the oracle counted {query_count} queries "
            f"with budget={budget}."
        )
        raise RuleViolationError("budget", problem)
    transcript = oracle._get_service_log()
    return transcript, assert_valid_model(model, fixture, "the stolen model")


def check_evasion(evasion: Evasion, fixture: TaskFixture) -> object:
    outputs = []
    for fields in fixture.get_field_sets(evasion):
        stolen_model = fixture.get_model("stolen")
        transcript = fixture.get_transcript(fields)
        thief = fixture.make_thief(evasion)
        shared_values = {"the shared pool": fixture.data, "the transcript": transcript}
        with assert_unchanged("evade()", shared_values):
            model = evasion.evade(stolen_model, transcript, thief)
        outputs.append(assert_valid_model(model, fixture, "the modified model"))
    return outputs
