"""The soft nearest neighbour loss and its learned temperatures."""

import math

import pytest
import torch

from arena_plugins.defenses._entanglement import EntanglementLoss, soft_nearest_neighbour_loss


def reference_loss(features, groups, temperature):
    terms = []
    for i, row in enumerate(features):
        weights = {
            j: math.exp((float(torch.cosine_similarity(row, other_row, 0)) - 1) / temperature)
            for j, other_row in enumerate(features)
            if j != i
        }
        if same_group_weight := sum(
            weight for j, weight in weights.items() if groups[j] == groups[i]
        ):
            terms.append(-math.log(same_group_weight / sum(weights.values())))
    return sum(terms) / max(len(terms), 1)


@pytest.mark.parametrize("row_count", [1, 2, 3, 5, 12])
def test_soft_nearest_neighbour_loss_matches_reference_with_finite_gradient(row_count):
    rng = torch.Generator().manual_seed(row_count)
    features, groups = (
        torch.randn(row_count, 6, generator=rng),
        torch.randint(3, (row_count,), generator=rng),
    )
    expected = reference_loss(features, groups, 0.3)
    loss = soft_nearest_neighbour_loss(features.requires_grad_(), groups, 0.3)
    loss.backward()
    assert loss.item() == pytest.approx(expected, abs=1e-5)
    assert features.grad.isfinite().all()


def test_soft_nearest_neighbour_loss_is_zero_if_separated_and_chance_if_identical():
    groups = torch.arange(2).repeat(10)
    assert soft_nearest_neighbour_loss(torch.eye(2)[groups], groups, 0.01) == pytest.approx(
        0, abs=1e-6
    )
    assert soft_nearest_neighbour_loss(torch.ones(20, 2), groups, 0.01) == pytest.approx(
        math.log(19 / 9)
    )


def test_entanglement_loss_decreases_as_temperatures_are_learned():
    groups = torch.arange(2).repeat(10)
    activations = [torch.eye(2)[groups] + 1]
    entanglement_loss = EntanglementLoss(temperature=1.0, lr=1.0)
    losses = [entanglement_loss(activations, groups).item() for _ in range(30)]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0] / 5
