"""AKH, SAC, DeepJudge, Dataset Inference and conferrable examples."""

import dataclasses

import pytest
import torch
from scipy.spatial.distance import cosine, jensenshannon
from scipy.stats import ttest_ind

from arena import Access, Answer, Probe, Split, Suspect
from arena_plugins.defenses.none import NoDefense
from arena_plugins.verifiers._probe_selection import sample_cutmix_images
from arena_plugins.verifiers.akh import Akh
from arena_plugins.verifiers.conferrable import Conferrable
from arena_plugins.verifiers.dataset_inference import (
    DatasetInference,
    compute_welch_statistic,
    walk_to_boundary,
)
from arena_plugins.verifiers.deepjudge import DeepJudge, compute_js_divergence
from arena_plugins.verifiers.sac import Sac, compute_distance_matrix


@pytest.fixture(scope="module")
def stolen(digits, trainer, victim):
    inputs = digits.public.inputs
    return trainer.but(seed=50).imitate(inputs, victim.answer(inputs), temperature=4, mse=10)


@pytest.mark.parametrize(
    "verifier",
    [
        Akh(),
        Sac(),
        Sac(probes="cutmix"),
        DeepJudge(epsilon=0.15),
        DeepJudge(epsilon=0.15, metric="robd"),
        Conferrable(epsilon=0.15, models=2, steps=30, effort=0.3),
    ],
    ids=lambda verifier: verifier.name,
)
def test_copy_outscores_strangers(verifier, claim, suspect, victim, stolen, strangers):
    judge = verifier.prepare(claim())
    best_stranger_score = max(judge(suspect(model)) for model in strangers)
    assert judge(suspect(victim)) >= judge(suspect(stolen)) > best_stranger_score


def test_akh_counts_only_victim_errors(claim, digits, victim):
    judge = Akh(min_points=0).prepare(claim())
    truth, labels = digits.verify.labels, victim.answer(digits.verify.inputs).label

    def score_labels(labels):
        return judge(Suspect(lambda probe: Answer(label=labels), {Access.LABEL}))

    assert score_labels(truth) == 0
    assert score_labels(labels.where(labels != truth, (truth + 1) % 10)) == 1


def test_akh_completes_few_errors_with_synthetic_images(claim, digits, victim, suspect):
    sizes = []

    def record_query(query):
        sizes.append(None if isinstance(query, Probe) else len(query))
        return suspect(victim).query(query)

    Akh().prepare(claim())(Suspect(record_query, {Access.LABEL}))
    error_count = (victim.answer(digits.verify.inputs).label != digits.verify.labels).sum()
    assert sizes == [None, 100 - error_count]


def test_cutmix_pastes_one_rectangle(digits, rng):
    images = torch.arange(500.0).view(-1, 1, 1, 1).expand(-1, 1, 8, 8)
    for image in sample_cutmix_images(images, 10, digits.modality, rng):
        assert sorted(image.unique(return_counts=True)[1].tolist()) == [4, 60]


def test_distances_equal_scipy(rng):
    p, q = torch.randn(2, 3, 5, generator=rng).softmax(2)
    p[0] = torch.eye(5)[0]
    assert compute_distance_matrix(p)[0, 1] == pytest.approx(cosine(p[0], p[1]) / 2, abs=1e-6)
    assert compute_js_divergence(p, q) == pytest.approx(jensenshannon(p, q, axis=1) ** 2, abs=1e-6)
    expected = ttest_ind(p.flatten(), q[0] + 1, equal_var=False).statistic
    assert compute_welch_statistic(p.flatten(), q[0] + 1) == pytest.approx(expected, rel=1e-4)


def test_walk_stops_at_first_wrong_label_or_last_step():
    suspect = Suspect(lambda x: Answer(label=(x.flatten() > 0.705).long()), {Access.LABEL})
    data = Split(torch.tensor([0.8, 0.69, 0.4, 0.0]).view(-1, 1, 1, 1), torch.zeros(4).long())
    displacements = walk_to_boundary(suspect, data, torch.full_like(data.inputs, 0.01))
    assert displacements.flatten().tolist() == pytest.approx([0.01, 0.02, 0.31, 0.5], abs=1e-6)


def test_dataset_inference_accuses_models_of_owner_data(claim, digits, trainer, deploy, suspect):
    # Random labels make the training images distinguishable at this scale.
    labels = torch.randint(10, (300,), generator=torch.Generator().manual_seed(0))
    owner_data, verify, other_data = (
        Split(digits.public.inputs[start : start + 100], labels[start : start + 100])
        for start in (0, 100, 200)
    )
    victim, twin = (trainer.but(seed=seed).train(owner_data) for seed in (0, 1))
    arguments = {"data": owner_data, "verify": verify}
    verifier = DatasetInference(points=50, training_points=50, directions=2, steps=100)
    judge = verifier.prepare(claim(deploy(NoDefense(), victim=victim), **arguments))
    stranger_score = judge(suspect(trainer.train(other_data)))
    assert min(judge(suspect(victim)), judge(suspect(twin))) > judge.rule.threshold > stranger_score


def test_akh_accepts_label_only_victim_without_errors(claim, digits):
    perfect = Suspect(lambda probe: Answer(label=digits.verify.labels), {Access.LABEL})
    assert Akh(min_points=0).prepare(dataclasses.replace(claim(), victim=perfect))(perfect) == 1
