import pytest
import torch
from torch import nn

from arena import Recipe, Trainer
from arena.training.muon import Muon, orthogonalize_matrix
from arena.training.optimizers import make_optimizers
from arena_plugins.backbones.small_cnn import SmallCnn


@pytest.mark.parametrize("shape", [(8, 36), (36, 8), (1, 9)])
@pytest.mark.parametrize("scale", [1e-10, 1e6])
def test_orthogonalize_matrix_applies_polynomial_to_singular_values(shape, scale, rng):
    matrix = torch.randn(shape, generator=rng)
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    values = values / values.norm()
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    actual = orthogonalize_matrix(scale * matrix, torch.float32)
    torch.testing.assert_close(actual, left * values @ right, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_orthogonalize_matrix_approaches_polar_factor(dtype, rng):
    matrix = torch.logspace(0, -1.5, 16)[:, None] * torch.randn(16, 72, generator=rng)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    error = orthogonalize_matrix(matrix, dtype, step_count=5).float() - left @ right
    assert torch.linalg.matrix_norm(error, 2) < 0.35


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_muon_matches_torch_muon_followed_by_normalization(memory_format, rng):
    initial = torch.randn(8, 4, 3, 3, generator=rng)
    initial *= 8**0.5 / initial.norm()
    weight, matrix = initial.clone(memory_format=memory_format), initial.flatten(1).clone()
    muon = Muon([weight], 0.2, torch.float32)
    reference = torch.optim.Muon([matrix], 0.2, weight_decay=0, momentum=0.6, ns_steps=3)
    for gradient in torch.randn(4, *initial.shape, generator=rng):
        weight.grad = gradient.clone(memory_format=memory_format)
        matrix.grad = gradient.flatten(1)
        muon.step()
        reference.step()
        matrix *= 8**0.5 / matrix.norm()
    # The reference computes in bfloat16.
    assert (weight.flatten(1) - matrix).norm() < 0.05 * (weight - initial).norm()


def test_muon_keeps_pruned_entries_zero(rng):
    mask = torch.rand(8, 4, 3, 3, generator=rng) < 0.5
    initial, gradient = torch.randn(2, *mask.shape, generator=rng) * mask
    weight = initial.clone()
    weight.grad = gradient
    Muon([weight], 0.2, torch.float32).step()
    assert torch.equal(weight != initial, mask)


def test_muon_leaves_weight_with_zero_gradient_unchanged():
    weight = torch.ones(2, 2, 3, 3)
    weight.grad = torch.zeros_like(weight)
    Muon([weight], 0.2, torch.float32).step()
    assert weight.eq(1).all()


def test_make_optimizers_gives_muon_only_trainable_nonzero_filters():
    trained, frozen, zero = (nn.Conv2d(2, 2, 3) for _ in range(3))
    frozen.requires_grad_(False)
    nn.init.zeros_(zero.weight)
    linear, images = nn.Linear(2, 2), torch.ones(2, 1, 3, 3, requires_grad=True)
    model = nn.Sequential(trained, trained, frozen, zero, linear)
    muon, adamw = make_optimizers(model, [images], Recipe(optimizer="muon"))
    assert muon.param_groups[0]["params"] == [trained.weight]
    expected = [trained.bias, *zero.parameters(), *linear.parameters(), images]
    assert adamw.param_groups[0]["params"] == expected and type(adamw) is torch.optim.AdamW


@pytest.mark.parametrize(("muon_lr", "expected_ratio"), [(None, 10), (0.3, 30)])
def test_scaled_and_varied_trainers_keep_muon_and_rate_ratio(trainer, muon_lr, expected_ratio):
    trainer = trainer.but(optimizer="muon", lr=0.01, muon_lr=muon_lr)
    for changed in [trainer.with_scaled_lr(0.1), *map(trainer.varied, range(6))]:
        muon, adamw = make_optimizers(nn.Conv2d(1, 1, 3), [], changed.recipe)
        assert adamw.defaults["lr"] != 0.01
        assert muon.defaults["lr"] == pytest.approx(expected_ratio * adamw.defaults["lr"])


def test_train_fits_small_cnn_with_muon(digits, rng):
    recipe = digits.recipe.but(optimizer="muon", epochs=6, min_steps=0)
    trainer = Trainer(digits.modality, SmallCnn(channels=8), recipe, 0, rng.device)
    model = trainer.train(digits.owner)
    assert digits.accuracy(model.answer(digits.test.inputs)) > 0.85
