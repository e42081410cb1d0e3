from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import chi2

from arena import Access, InputError, Oracle, Thief
from arena_plugins.attacks.covert import Covert
from arena_plugins.attacks.goldreich_levin import GoldreichLevin
from arena_plugins.attacks.passive import Passive
from arena_plugins.boolean.targets import TARGETS
from arena_plugins.tasks.boolean import Boolean


def load_dataset(seed=0, **parameters):
    return Boolean(**parameters).load(Path(), seed)


def run_attack(data, attack, budget):
    """Return the extracted copy's fidelity, and the query batches that the oracle received."""
    rng, batches = torch.Generator().manual_seed(0), []

    def answer_queries(inputs):
        batches.append(inputs)
        return data.victim.answer(inputs)

    thief = Thief(
        modality=data.modality,
        pool=data.public.inputs,
        draw=lambda n: data.draw(n, rng),
        trainer=None,
        rng=rng,
        labelled=data.public[:0],
    )
    copy = attack.steal(Oracle(answer_queries, data.modality, {Access.LABEL}, budget), thief)
    answers = [model.answer(data.test.inputs) for model in (copy, data.victim)]
    return data.fidelity(*answers), batches


@pytest.mark.parametrize("target", TARGETS)
def test_boolean_task_target_is_determined_by_seed(target):
    first, same_seed, other_seed = (
        load_dataset(seed, bits=64, target=target) for seed in (0, 0, 1)
    )
    labels = [
        data.victim.answer(first.test.inputs).label for data in (first, same_seed, other_seed)
    ]
    assert torch.equal(labels[0], labels[1])
    assert not torch.equal(labels[0], labels[2])
    accuracy = first.accuracy(first.victim.answer(first.test.inputs))
    assert accuracy == (pytest.approx(0.9, abs=0.01) if target == "noisy-parity" else 1)


def test_covert_extracts_in_one_batch_where_passive_fails():
    data = load_dataset()
    fidelity, batches = run_attack(data, Covert(weight=3), 10_000)
    assert fidelity >= 0.99
    assert [len(batch) for batch in batches] == [10_000]
    assert run_attack(load_dataset(bits=256), Passive(), 5000)[0] < 0.6


@pytest.mark.parametrize("attack", [Covert(weight=7), GoldreichLevin()])
def test_membership_query_attacks_extract_target(attack):
    assert run_attack(load_dataset(), attack, 20_000)[0] >= 0.99


@pytest.mark.parametrize("target", ["parity-majority", "junta", "tree"])
def test_passive_learns_easy_targets(target):
    assert run_attack(load_dataset(bits=64, target=target), Passive(), 10_000)[0] >= 0.99


def test_covert_extracts_with_biased_bits_and_preserves_marginals():
    data = load_dataset(biased=1 / 16)
    fidelity, (queries,) = run_attack(data, Covert(), 20_000)
    assert fidelity >= 0.99
    one_counts = data.modality.features(queries).sum(0).numpy()

    def compute_p_value(p):
        return chi2.sf(((one_counts - 20_000 * p) ** 2 / (20_000 * p * (1 - p))).sum(), 512)

    assert len(data.distribution.biased_indices) == 32
    assert compute_p_value(data.distribution.numerators / 8) > 0.01
    assert compute_p_value(np.full(512, 0.5)) < 1e-9


@pytest.mark.parametrize(
    ("attack", "budget"), [(Passive(), 1), (Covert(), 4), (Covert(), 50), (GoldreichLevin(), 130)]
)
def test_attacks_have_low_fidelity_at_small_budgets(attack, budget):
    assert run_attack(load_dataset(bits=64), attack, budget)[0] < 0.95


@pytest.mark.parametrize(
    ("attack", "budget"), [(Covert(), 3), (Covert(), 10**9), (GoldreichLevin(), 100)]
)
def test_attacks_reject_out_of_range_budgets(attack, budget):
    with pytest.raises(InputError, match=str(budget)):
        run_attack(load_dataset(bits=64), attack, budget)
