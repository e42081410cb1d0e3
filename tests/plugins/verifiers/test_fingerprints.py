import copy
import math
from functools import cache

import pytest
import torch

from arena import Access, InputError
from arena_plugins.common.adversarial import compute_universal_perturbation
from arena_plugins.verifiers.ipguard import IpGuard, boundary_loss
from arena_plugins.verifiers.misentry import MiSentry, TamperMode, make_tampered_copy
from arena_plugins.verifiers.uap import Uap, contrastive_loss, find_cluster_neighbours, gather_views


@pytest.fixture(scope="module")
def exact_copy(victim):
    """A copy of the victim from before any verifier of this module was prepared."""
    return copy.deepcopy(victim)


@pytest.fixture(scope="module")
def prepare_judge(claim, suspect, strangers, exact_copy):
    """A function that prepares each verifier once, with four strangers as references."""
    references = [suspect(model) for model in strangers[:4]]
    return cache(lambda verifier: verifier.prepare(claim(strangers=references)))


@pytest.fixture(scope="module")
def extract_copy(digits, trainer):
    """A function that trains one copy for each source model and seed."""
    queries = digits.public.inputs

    @cache
    def imitate_source(source, seed):
        return trainer.varied(seed).imitate(queries, source.answer(queries).only([Access.PROBS]))

    return imitate_source


@pytest.mark.parametrize(
    "verifier", [IpGuard(), Uap(), MiSentry()], ids=lambda verifier: verifier.name
)
def test_fingerprint_verifiers_detect_exact_copy_without_modifying_victim(
    verifier, prepare_judge, suspect, strangers, victim, exact_copy
):
    judge = prepare_judge(verifier)
    assert judge(suspect(exact_copy)) == pytest.approx(1)
    assert max(judge(suspect(model)) for model in strangers[4:]) < 0.95
    assert all(map(torch.equal, victim.state_dict().values(), exact_copy.state_dict().values()))
    assert all(weight.grad is None and weight.requires_grad for weight in victim.parameters())


def test_boundary_loss_matches_paper_objective():
    logits = torch.tensor([[1.0, 3.0, 0.0], [1.0, 2.0, 0.0], [1.0, 3.0, 1.5]])
    class_pairs = torch.tensor([[0, 1]] * 3)
    assert boundary_loss(logits, class_pairs, 2).tolist() == [0, 1, 0.5]
    assert boundary_loss(logits[:, :2], class_pairs, 2).tolist() == [0, 1, 0]


@pytest.mark.parametrize(("k", "target"), [(0, "least-likely"), (2, "random")])
def test_ipguard_points_have_margin_k(k, target, claim, victim):
    points = IpGuard(k=k, target=target, points=40).generate_fingerprint(claim()).inputs
    top_logit, second_logit = victim.predict(points).logits.topk(2).values.T
    assert ((top_logit - second_logit - k).abs() < 0.3).float().mean() > 0.9
    assert points.min() >= 0 and points.max() <= 1


def test_universal_perturbation_fools_unseen_images_more_than_noise(victim, digits, rng):
    perturbation = compute_universal_perturbation(victim, digits.owner, 0.8, 25, rng)
    noise = perturbation.abs().max() * torch.randn(perturbation.shape, generator=rng).sign()
    fooling_rate, noise_error_rate = (
        1 - digits.accuracy(victim.answer((digits.test.inputs + offset).clamp(0, 1)))
        for offset in (perturbation, noise)
    )
    assert fooling_rate > 0.65 and noise_error_rate < fooling_rate / 2


def test_uap_ranks_unseen_copy_above_unseen_strangers(
    prepare_judge, extract_copy, suspect, strangers, victim
):
    judge, stolen = prepare_judge(Uap(decoys=0)), extract_copy(victim, 50)
    assert judge(suspect(stolen)) > max(judge(suspect(model)) for model in strangers[4:])


def test_uap_with_decoys_scores_own_copies_above_copies_of_strangers(
    prepare_judge, extract_copy, suspect, strangers, victim
):
    judge = prepare_judge(Uap())

    def score_copies(sources):
        copies = [extract_copy(source, seed) for seed, source in enumerate(sources, 50)]
        return sum(judge(suspect(model)) for model in copies) / len(copies)

    assert score_copies([victim] * 4) > max(score_copies(strangers[4:]), 0)


def test_uap_requires_reference_models(claim):
    with pytest.raises(InputError, match="reference models"):
        Uap().prepare(claim())


def test_gather_views_selects_one_neighbour_per_cluster(rng):
    features = torch.eye(3).repeat(4, 1) + 0.01 * torch.rand(12, 3, generator=rng)
    indices = find_cluster_neighbours(features, 3, 4, seed=0)
    assert sorted((indices % 3).tolist()) == [[0] * 4, [1] * 4, [2] * 4]
    outputs, neighbour_indices = (
        torch.rand(2, 3, 4, 5, generator=rng),
        torch.tensor([[0, 1, 2], [3, 3, 0]]),
    )
    expected = [
        [outputs[perturbed, cluster, row[cluster]] for perturbed in (0, 1) for cluster in range(3)]
        for row in neighbour_indices
    ]
    assert torch.equal(
        gather_views(outputs, neighbour_indices),
        torch.stack([torch.cat(view) for view in expected]),
    )


def test_contrastive_loss_matches_closed_form_for_orthogonal_pairs():
    groups = torch.tensor([0, 0, 1, 1])
    loss = contrastive_loss(torch.eye(2)[groups], groups, 0.5)
    assert loss == pytest.approx(math.log(1 + 2 * math.exp(-2)))


@pytest.fixture(scope="module")
def misentry_points(claim):
    return MiSentry().generate_fingerprint(claim())


@pytest.mark.parametrize("mode", TamperMode)
def test_misentry_detects_unseen_tampering_that_test_inputs_miss(
    mode, misentry_points, claim, victim, digits
):
    tampered_model = make_tampered_copy(claim(data=digits.verify), mode, 1e-4)
    test_fidelity = digits.fidelity(
        *(model.answer(digits.test.inputs) for model in (tampered_model, victim))
    )
    assert test_fidelity > 0.99
    is_changed = tampered_model.answer(misentry_points.inputs).label != misentry_points.labels
    assert is_changed.float().mean() > 0.1
