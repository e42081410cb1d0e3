"""Rounding, Gaussian noise and both ModelGuard defenses."""

import numpy as np
import pytest
import torch
from scipy.optimize import linprog

from arena import Answer
from arena_plugins.defenses.gaussian_noise import GaussianNoise
from arena_plugins.defenses.modelguard_s import ModelGuardS, quantize_in_order
from arena_plugins.defenses.modelguard_w import LABEL_MARGIN, LOG_OFFSET, ModelGuardW
from arena_plugins.defenses.rounding import Rounding


def solve_linear_program(y, epsilon):
    """Return ModelGuard-W's optimal value. The variables are y' and bounds on |y' − y|."""
    identity, zeros, ones = np.eye(len(y)), np.zeros(len(y)), np.ones(len(y))
    label_rows = np.delete(identity - identity[y.argmax()], y.argmax(), 0)
    solution = linprog(
        np.r_[np.log(y + LOG_OFFSET), zeros],
        A_ub=np.block(
            [
                [identity, -identity],
                [-identity, -identity],
                [zeros, ones],
                [label_rows, 0 * label_rows],
            ]
        ),
        b_ub=np.r_[y, -y, epsilon, np.full(len(y) - 1, -LABEL_MARGIN)],
        A_eq=[np.r_[ones, zeros]],
        b_eq=[1],
    )
    return solution.fun


@pytest.mark.parametrize("class_count", [2, 3, 10, 77])
@pytest.mark.parametrize("epsilon", [0.05, 0.4, 1.0, 2.0])
def test_modelguard_w_solves_linear_program(class_count, epsilon, rng):
    scales = torch.logspace(-1, 1.2, 12)[:, None]
    probs = (scales * torch.randn(12, class_count, generator=rng)).softmax(1)
    served = ModelGuardW(epsilon=epsilon).serve(Answer(probs=probs), rng)
    assert torch.equal(served.label, probs.argmax(1))
    assert (served.probs - probs).abs().sum(1).max() <= epsilon + 1e-5
    assert served.probs.min() >= 0 and (served.probs.sum(1) - 1).abs().max() < 1e-5
    values = (served.probs * (probs + LOG_OFFSET).log()).sum(1)
    expected = [solve_linear_program(y / y.sum(), epsilon) for y in probs.double().numpy()]
    assert values.tolist() == pytest.approx(expected, abs=1e-4)


def test_ordered_quantization_equals_row_by_row_reference(rng):
    probs, centroids, expected = torch.randn(200, 5, generator=rng).softmax(1), [], []
    for row in probs:
        matches = [centroid for centroid in centroids if (centroid - row).abs().sum() <= 0.5]
        if not matches:
            centroids.append(row)
        expected.append(matches[0] if matches else row)
    state = []
    actual = torch.cat([quantize_in_order(batch, state, 0.5) for batch in probs.split(70)])
    assert torch.equal(actual, torch.stack(expected)) and 5 < len(state) == len(centroids)


def test_modelguard_s_serves_few_answers_with_true_labels(digits, victim, deploy, rng):
    inputs, client = digits.public.inputs, deploy(ModelGuardS()).open_client(rng)
    served, clean = client.answer(inputs, rng), victim.answer(inputs)
    assert torch.equal(served.label, clean.label)
    assert (served.probs - clean.probs).abs().sum(1).max() <= 1
    assert len(served.probs.unique(dim=0)) < len(inputs) / 10
    assert torch.equal(client.answer(inputs.flip(0), rng).probs, served.probs.flip(0))


def test_rounding_keeps_label_at_ties_and_when_all_values_are_zero(rng):
    probs = torch.tensor([[0.46, 0.52, 0.02], [0.74, 0.13, 0.13]])
    served = Rounding().serve(Answer(probs=probs), rng)
    assert served.label.tolist() == [1, 0]
    assert torch.allclose(served.probs, torch.tensor([[0.5, 0.5, 0], [7 / 9, 1 / 9, 1 / 9]]))
    flat = Rounding().serve(Answer(probs=torch.linspace(0, 0.1, 50).softmax(0)[None]), rng)
    assert flat.label.item() == 49 and torch.allclose(flat.probs, torch.tensor(0.02))


def test_gaussian_noise_flips_labels_at_closed_form_rate(rng):
    probs = torch.tensor([[0.6, 0.4]]).repeat(20_000, 1)
    served = GaussianNoise(sigma=0.1).serve(Answer(probs=probs), rng)
    expected = torch.special.ndtr(torch.tensor(-0.2 / (0.1 * 2**0.5)))
    assert served.label.float().mean() == pytest.approx(float(expected), abs=0.006)
