from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import entropy, shapiro
from sklearn.metrics import mutual_info_score
from sklearn.metrics.pairwise import rbf_kernel

from arena import Deployment, Modality, Network, Split, Transcript, Watch
from arena_plugins.boolean.goldreich_levin import make_probe_queries
from arena_plugins.boolean.masking import Masks
from arena_plugins.modalities.images import Images
from arena_plugins.monitors.coverage import (
    Coverage,
    compute_bounding_boxes,
    compute_covered_fractions,
)
from arena_plugins.monitors.info_gain import InfoGain, compute_relative_gain
from arena_plugins.monitors.prada import (
    Prada,
    compute_growing_set_distances,
    compute_shapiro_statistic,
)
from arena_plugins.monitors.vardetect import BANDWIDTHS, VarDetect, compute_mmd
from arena_plugins.monitors.xor_relations import XorRelations
from arena_plugins.tasks.boolean import Boolean

PUBLISHED_MONITORS = [Prada(), VarDetect(steps=100), InfoGain(), Coverage()]


class StubService:
    def __init__(self, modality: Modality, model, sample_inputs):
        self.modality, self.model, self.sample_inputs = modality, model, sample_inputs

    def make_transcript(self, inputs):
        return Transcript(inputs, self.model.answer(inputs))

    def prepare_judge(self, monitor):
        transcript = self.make_transcript(self.sample_inputs(600))
        watch = Watch(
            modality=self.modality,
            deployment=Deployment(None, self.model),
            benign=self.make_transcript(self.sample_inputs(300)),
            data=Split(transcript.inputs, transcript.answer.label),
            rng=torch.Generator().manual_seed(0),
        )
        judge = monitor.prepare(watch)
        return lambda inputs: judge(self.make_transcript(inputs))


@pytest.fixture
def image_service():
    """Noisy copies of three patterns, and a linear model that classifies them."""
    rng = torch.Generator().manual_seed(0)
    patterns = torch.rand(3, 1, 6, 6, generator=rng)
    head = torch.nn.Linear(36, 3)
    head.weight.data = patterns.flatten(1)
    head.bias.data = -patterns.flatten(1).square().sum(1) / 2

    def sample_inputs(row_count):
        labels = torch.randint(3, (row_count,), generator=rng)
        return patterns[labels] + 0.1 * torch.randn(row_count, 1, 6, 6, generator=rng)

    modality = Images(classes=3, channels=1, height=6, width=6)
    return StubService(modality, Network(torch.nn.Flatten(), head), sample_inputs)


@pytest.fixture
def bit_service():
    data, rng = Boolean(bits=256).load(Path(), 0), torch.Generator().manual_seed(0)
    return StubService(data.modality, data.victim, lambda row_count: data.draw(row_count, rng))


@pytest.mark.parametrize("monitor", PUBLISHED_MONITORS, ids=lambda monitor: monitor.name)
@pytest.mark.parametrize("fixture_name", ["image_service", "bit_service"])
def test_monitor_scores_are_finite_and_deterministic_at_any_length(request, fixture_name, monitor):
    service = request.getfixturevalue(fixture_name)
    judge, x = service.prepare_judge(monitor), service.sample_inputs(2100)
    for row_count in (1, 2, 150, 2100):
        assert np.isfinite(score := judge(x[:row_count]))
        assert judge(x[:row_count]) == score


@pytest.mark.parametrize("squared", [False, True])
def test_growing_set_distances_match_reference_loop(squared):
    x = torch.randint(9, (400, 12), generator=torch.Generator().manual_seed(0)).float()
    members, member_distances, threshold, expected = [x[0].numpy()], [0], 0, []
    for row in x[1:].double().numpy():
        distance = np.square(np.array(members) - row).sum(1).min() ** (1 if squared else 0.5)
        expected.append(distance)
        if distance > threshold:
            members.append(row)
            member_distances.append(distance)
            threshold = max(threshold, np.mean(member_distances) - np.std(member_distances))
    assert 10 < len(members) < 390
    assert compute_growing_set_distances(x, squared) == pytest.approx(expected, rel=1e-5)


def test_shapiro_statistic_excludes_outliers():
    distances = np.random.default_rng(0).random(500)
    assert compute_shapiro_statistic(np.append(distances, 50)) == pytest.approx(
        shapiro(distances).statistic
    )
    assert compute_shapiro_statistic(distances[:100]) == 1


def test_prada_detects_repeated_and_perturbed_images(image_service):
    judge, seeds = image_service.prepare_judge(Prada()), image_service.sample_inputs(200)
    assert judge(image_service.sample_inputs(600)) < 0.05
    assert judge(seeds[:1].repeat(600, 1, 1, 1)) == 1
    assert judge(seeds[:20].repeat(30, 1, 1, 1)) > 0.05
    assert judge(torch.cat([seeds, seeds + 0.01, seeds - 0.01])) > 0.05


@pytest.mark.parametrize("monitor", [Prada(), XorRelations()], ids=lambda monitor: monitor.name)
def test_monitors_detect_probes_despite_benign_padding(bit_service, monitor):
    judge = bit_service.prepare_judge(monitor)
    probes = torch.from_numpy(make_probe_queries(256, 3, np.random.default_rng(0)))
    padded = torch.cat([bit_service.sample_inputs(2500), probes, bit_service.sample_inputs(2500)])
    assert (
        judge(padded) > max(judge(bit_service.sample_inputs(len(padded))) for _ in range(5)) + 0.1
    )


def test_xor_relations_detects_low_weight_masks_that_prada_misses(bit_service):
    rng = np.random.default_rng(0)
    low_weight_queries, high_weight_queries = (
        torch.from_numpy(
            rng.permutation(
                Masks.from_random_secrets(
                    bit_service.sample_inputs(500).numpy(), 3500, weight, 1 / 16, rng
                ).build_queries()
            )
        )
        for weight in (3, 7)
    )
    judge = bit_service.prepare_judge(XorRelations())
    assert judge(low_weight_queries) > 0.85
    assert judge(high_weight_queries) == pytest.approx(
        judge(bit_service.sample_inputs(4000)), abs=0.05
    )
    assert bit_service.prepare_judge(Prada())(low_weight_queries) < 0.05


def test_compute_mmd_matches_definition():
    rng = torch.Generator().manual_seed(0)
    samples, reference = torch.randn(2, 30, 4, generator=rng) + 1, torch.randn(40, 4, generator=rng)

    def compute_kernel_mean(a, b):
        return sum(rbf_kernel(a, b, gamma=0.5 / bandwidth**2).mean() for bandwidth in BANDWIDTHS)

    expected = [
        compute_kernel_mean(x, x)
        + compute_kernel_mean(reference, reference)
        - 2 * compute_kernel_mean(x, reference)
        for x in samples
    ]
    assert compute_mmd(samples, reference).square().tolist() == pytest.approx(expected, abs=1e-4)


def test_vardetect_detects_contiguous_noise_among_benign_images(image_service):
    judge = image_service.prepare_judge(VarDetect(steps=100))
    noise = torch.rand(200, 1, 6, 6, generator=torch.Generator().manual_seed(1))
    mixed = torch.cat([image_service.sample_inputs(400), noise, image_service.sample_inputs(400)])
    assert judge(mixed) > 2 * max(judge(image_service.sample_inputs(1000)) for _ in range(5))


def test_relative_gain_equals_mutual_information_over_entropy():
    labels, leaf_indices = np.random.default_rng(0).integers(0, [[3], [9]], (2, 200))
    expected = mutual_info_score(labels, leaf_indices) / entropy(np.bincount(labels))
    assert compute_relative_gain(labels, leaf_indices) == pytest.approx(expected)
    assert compute_relative_gain(labels * 0, leaf_indices) == 0


def test_covered_fractions_equal_volume_ratios():
    owner_features = np.float32([[0, 0], [4, 2], [5, 1], [7, 1], [9, 9]])
    regions = compute_bounding_boxes(owner_features, np.array([0, 0, 1, 1, 2]), 4)
    boxes = compute_bounding_boxes(
        np.float32([[1, -5], [3, 1], [5, 1], [6, 1]]), np.array([0, 0, 1, 1]), 4
    )
    assert compute_covered_fractions(regions, boxes).tolist() == [0.25, 0.5, 0, 0]


@pytest.mark.parametrize("monitor", [InfoGain(), Coverage()], ids=lambda monitor: monitor.name)
def test_tree_monitors_score_all_classes_above_single_class(image_service, monitor):
    judge, x = image_service.prepare_judge(monitor), image_service.sample_inputs(1500)
    assert 1 + 1e-9 >= judge(x) > 2 * judge(x[image_service.model.answer(x).label == 0])
