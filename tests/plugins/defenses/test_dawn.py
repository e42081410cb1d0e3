"""The DAWN defense and its verifier."""

import pytest
import torch

from arena import Access, Transcript
from arena_plugins.defenses.dawn import Dawn
from arena_plugins.verifiers import dawn as verifier


@pytest.fixture(scope="module")
def dawn_deployment(deploy):
    return deploy(Dawn(rate=0.1))


@pytest.mark.parametrize("top", [2, 3, 50])
def test_dawn_permutes_top_probs_for_keyed_fraction_of_queries(top, deploy, victim, rng):
    inputs = torch.rand(4000, 1, 8, 8, generator=rng)
    deployment = deploy(Dawn(rate=0.1, top=top))
    served, victim_answer = deployment.answer(inputs, rng), victim.answer(inputs)
    is_mislabelled = served.label != victim_answer.label
    assert is_mislabelled.float().mean() == pytest.approx(0.1, abs=0.015)
    assert torch.equal(is_mislabelled.nonzero()[:, 0], deployment.key.find_triggers(inputs)[0])
    assert torch.equal(served.probs[~is_mislabelled], victim_answer.probs[~is_mislabelled])
    assert torch.equal(served.probs.sort().values, victim_answer.probs.sort().values)
    ranks = (victim_answer.probs > victim_answer.probs.gather(1, served.label[:, None])).sum(1)
    assert set(ranks.tolist()) == set(range(min(top, 10)))
    assert Access.EMBEDDING not in served.fields


def test_dawn_answer_is_independent_of_batch(dawn_deployment, digits, rng):
    inputs = digits.verify.inputs[:100]
    batched_probs = dawn_deployment.answer(inputs, rng).probs
    single_row_probs = torch.cat([dawn_deployment.answer(row[None], rng).probs for row in inputs])
    assert len(dawn_deployment.key.find_triggers(inputs)[0]) > 0
    assert torch.allclose(batched_probs, single_row_probs, atol=1e-5)


def test_query_key_selects_different_triggers_for_different_secret(dawn_deployment, deploy, digits):
    keys = dawn_deployment.key, deploy(Dawn(rate=0.1), seed=1).key
    first_indices, second_indices = (
        set(key.find_triggers(digits.public.inputs)[0].tolist()) for key in keys
    )
    assert len(first_indices & second_indices) < len(first_indices) / 3


def test_dawn_verifier_detects_stolen_model_only_with_its_transcript(
    dawn_deployment, claim, suspect, strangers, victim, digits, trainer, rng
):
    transcripts = [
        Transcript(inputs, dawn_deployment.answer(inputs, rng).only([Access.LABEL]))
        for inputs in (digits.public.inputs, digits.verify.inputs)
    ]
    stolen_model = trainer.but(seed=50).imitate(transcripts[0].inputs, transcripts[0].answer)
    judge = verifier.Dawn().prepare(claim(dawn_deployment))
    assert judge(suspect(stolen_model, transcripts[0])) > judge.rule.threshold
    assert judge(suspect(stolen_model, transcripts[1])) < 0.2
    assert max(judge(suspect(model, transcripts[0])) for model in strangers) < 0.2
    assert judge(suspect(victim, transcripts[0])) == 0


def test_dawn_verifier_deduplicates_triggers_and_scores_zero_without_any(
    dawn_deployment, claim, suspect, victim, digits, rng
):
    inputs = digits.verify.inputs
    trigger_indices, _ = dawn_deployment.key.find_triggers(inputs)
    repeated_inputs = inputs.repeat(3, 1, 1, 1)
    transcript = Transcript(repeated_inputs, dawn_deployment.answer(repeated_inputs, rng))
    assert len(verifier.find_logged_triggers(dawn_deployment.key, transcript)) == len(
        trigger_indices
    )
    clean_index = min(set(range(len(inputs))) - set(trigger_indices.tolist()))
    judge = verifier.Dawn().prepare(claim(dawn_deployment))
    assert judge(suspect(victim, transcript[clean_index : clean_index + 1])) == 0
