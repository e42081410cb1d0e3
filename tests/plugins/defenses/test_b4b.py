import pytest
import torch
from torch.nn import functional as F

from arena_plugins.defenses.b4b import B4b, update_coverage


def test_coverage_equals_count_of_distinct_buckets(rng):
    embedding, projections = torch.randn(60, 8, generator=rng), torch.randn(3, 4, 8, generator=rng)
    is_occupied = torch.zeros(3, 16, dtype=torch.bool)
    actual = torch.cat([update_coverage(x, projections, is_occupied) for x in embedding.split(25)])
    codes = (embedding @ projections.mT > 0).tolist()
    expected = [sum(len({*map(tuple, rows[:n])}) for rows in codes) / 48 for n in range(1, 61)]
    assert actual.tolist() == pytest.approx(expected)


def test_noise_is_zero_without_coverage_and_alpha_at_beta():
    scales = B4b(alpha=0.8, beta=60).compute_noise_scale(torch.tensor([0, 0.3, 0.6]))
    assert scales.tolist() == pytest.approx([0, (0.8 * 1e-7) ** 0.5 - 1e-7, 0.8], rel=1e-4)


def test_diverse_client_gets_noise_and_narrow_client_does_not(digits, victim, deploy, rng):
    deployment, public = deploy(B4b(bits=6, beta=50, transform="none")), digits.public

    def measure_error(inputs):
        served, clean = deployment.answer(inputs, rng).embedding, victim.answer(inputs).embedding
        return (served - clean)[-20:].norm() / clean[-20:].norm()

    assert measure_error(public.inputs) > 0.3
    assert measure_error(public.inputs[public.labels == 0]) < 0.01


def test_accounts_get_different_transforms_that_preserve_cosines(digits, victim, deploy, rng):
    deployment, inputs = deploy(B4b()), digits.test.inputs[:20]
    first, second = (deployment.open_client(rng) for _ in range(2))
    embedding = first.answer(inputs, rng).embedding
    assert torch.allclose(first.answer(inputs, rng).embedding, embedding, atol=1e-4)
    assert F.cosine_similarity(second.answer(inputs, rng).embedding, embedding).mean() < 0.8
    served, clean = F.normalize(embedding), F.normalize(victim.answer(inputs).embedding)
    assert torch.allclose(served @ served.T, clean @ clean.T, atol=1e-4)
