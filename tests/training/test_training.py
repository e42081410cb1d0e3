import math

import pytest
import torch
from torch import nn

from arena import Access, Answer, Output, Recipe, Trainer, imitation_loss
from arena.training.optimizers import get_lr_factor, make_optimizers
from arena_plugins.backbones.mlp import Mlp
from arena_plugins.backbones.small_cnn import SmallCnn, SmallResnet


def compute_accuracy(model, digits):
    return digits.accuracy(model.answer(digits.test.inputs))


def test_trainer_is_deterministic_per_seed(digits, trainer, victim):
    inputs = digits.test.inputs
    victim_logits = victim.predict(inputs).logits
    assert torch.equal(trainer.train(digits.owner).predict(inputs).logits, victim_logits)
    reseeded_model = trainer.but(seed=1).train(digits.owner)
    assert not torch.allclose(reseeded_model.predict(inputs).logits, victim_logits, atol=0.1)


def test_varied_trainers_reach_comparable_accuracy(digits, trainer, victim):
    varied_trainers = [trainer.varied(seed) for seed in range(8)]
    assert {varied.recipe.optimizer for varied in varied_trainers} == {"adam", "adamw", "sgd"}
    models = [varied.train(digits.owner) for varied in varied_trainers]
    min_accuracy = min(compute_accuracy(model, digits) for model in models)
    assert min_accuracy > compute_accuracy(victim, digits) - 0.03


@pytest.mark.parametrize("backbone", [SmallCnn(channels=8), SmallResnet(channels=8)])
def test_train_fits_convolutional_backbones(digits, trainer, backbone):
    cnn_trainer = Trainer(digits.modality, backbone, digits.recipe, 0, trainer.device)
    model = cnn_trainer.but(epochs=6, min_steps=0).train(digits.owner)
    assert compute_accuracy(model, digits) > 0.85


@pytest.mark.parametrize("row_count", [1, 2, 65])
def test_train_handles_edge_case_row_counts(digits, trainer, row_count):
    data = digits.owner[:row_count]
    model = trainer.but(min_steps=30).train(data)
    assert (model.answer(data.inputs).label == data.labels).float().mean() > 0.9


def test_fit_raises_on_nan_loss(digits, trainer):
    with pytest.raises(FloatingPointError):
        trainer.but(epochs=1, min_steps=0).fit(
            digits.owner.inputs, lambda model, batch, indices: model(batch).logits.sum() * math.nan
        )


def test_imitate_supports_different_embedding_width(digits, trainer, victim):
    narrow_trainer = Trainer(digits.modality, Mlp(width=24), digits.recipe, 1, trainer.device)
    student = narrow_trainer.imitate(digits.public.inputs, victim.answer(digits.public.inputs))
    assert student.answer(digits.test.inputs).embedding.shape[1] == 24
    assert compute_accuracy(student, digits) > 0.9


def test_imitation_loss_matches_closed_form():
    output = Output(torch.tensor([[1.0, 3.0]]), torch.zeros(1, 2))
    target = Answer(probs=torch.tensor([[0.9, 0.1]]), embedding=torch.zeros(1, 2))
    # At temperature 2, (0.9, 0.1) becomes (0.75, 0.25).
    kl = 0.75 * math.log(1.5) + 0.25 * math.log(0.5)
    loss = imitation_loss(output, target, temperature=2, kl=3, mse=0.5)
    assert float(loss) == pytest.approx(3 * 4 * kl + 0.5 * 5)
    assert float(imitation_loss(output, target.only({Access.LABEL}))) == pytest.approx(math.log(2))


@pytest.mark.parametrize("schedule", ["one-cycle", "cosine", "linear"])
def test_get_lr_factor_warms_up_to_one_and_decays_to_zero(schedule):
    factors = [get_lr_factor(schedule, step, 1000) for step in range(1000)]
    assert max(factors) == pytest.approx(1, abs=0.01)
    assert max(factors[0], factors[-1]) < 0.02 and min(factors) > 0


@pytest.mark.parametrize(
    ("name", "sgd_lr", "expected"),
    [
        # Adam's first step is lr * sign(gradient). AdamW also scales by 1 - lr * weight_decay.
        ("adamw", 0.3, [2 * 0.9 + 0.2, 2 * 0.9 + 0.2]),
        # Without a convolution, Muon's recipe is AdamW.
        ("muon", 0.3, [2 * 0.9 + 0.2, 2 * 0.9 + 0.2]),
        # The L2 term, 2 * 0.5 / 100 = 0.01, makes the gradients (0.001, -0.001).
        ("adam", 0.3, [2 - 0.2, 2 + 0.2]),
        # Nesterov's first step is lr * (1 + momentum) * gradient.
        ("sgd", 0.3, [2 - 0.3 * 1.9 * 0.001, 2 + 0.3 * 1.9 * 0.001]),
        ("sgd", None, [2 - 0.2 * 1.9 * 0.001, 2 + 0.2 * 1.9 * 0.001]),
    ],
)
def test_make_optimizers_first_step_matches_closed_form(name, sgd_lr, expected):
    parameter = torch.full((2,), 2.0, requires_grad=True)
    recipe = Recipe(optimizer=name, lr=0.2, sgd_lr=sgd_lr, weight_decay=0.5)
    # The duplicate must not cause a second update.
    (optimizer,) = make_optimizers(nn.Identity(), [parameter, parameter], recipe)
    parameter.grad = torch.tensor([-0.009, -0.011])
    optimizer.step()
    assert parameter.tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("name", "step_size"), [("adamw", 0.2), ("adam", 0.2), ("sgd", 0.38)])
def test_make_optimizers_supports_late_first_gradient(name, step_size):
    early, late = (torch.zeros(1, requires_grad=True) for _ in range(2))
    (optimizer,) = make_optimizers(nn.Identity(), [early, late], Recipe(optimizer=name, lr=0.2))
    for loss in (early.sum(), (early + late).sum()):
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert late.item() == pytest.approx(-step_size)


def test_fit_applies_schedule_at_every_step(digits, trainer):
    offset, offsets = torch.zeros(1, requires_grad=True), []

    def offset_loss(model, batch, indices):
        offsets.append(offset.item())
        return -offset.sum()

    # With a constant gradient, each Adam step equals the learning rate.
    trainer.but(
        optimizer="adam", schedule="one-cycle", lr=0.1, weight_decay=0, epochs=0.01, min_steps=4
    ).fit(digits.owner.inputs, offset_loss, extra=[offset])
    step_sizes = torch.tensor([*offsets, offset.item()]).diff().tolist()
    assert step_sizes == pytest.approx(
        [0.1 * factor for factor in (1 / 2, 5 / 6, 1 / 2, 1 / 6)], abs=1e-6
    )


def test_default_recipe_converges_on_small_query_budget(digits, trainer, victim):
    inputs = digits.public.inputs[:100]
    answer = victim.answer(inputs).only({Access.PROBS})
    default_trainer = Trainer(digits.modality, Mlp(), Recipe(), 1, trainer.device)
    default_accuracy, converged_accuracy = (
        compute_accuracy(thief_trainer.imitate(inputs, answer), digits)
        for thief_trainer in (default_trainer, default_trainer.but(min_steps=1500))
    )
    assert default_accuracy > max(converged_accuracy - 0.02, 0.85)


@pytest.mark.parametrize(
    ("recipe", "expected_min_steps"),
    [
        (Recipe(), 600),
        (Recipe(lr=0.1).but(bf16="never"), 600),
        (Recipe(epochs=100), 600),
        (Recipe().but(lr=0.1).but(epochs=1), 60),
        (Recipe(epochs=1).but(epochs=5), 300),
        (Recipe(min_steps=0).but(epochs=5), 0),
        (Recipe(min_steps=600).but(epochs=1), 600),
        (Recipe().but(epochs=1e-9, min_steps=7).but(lr=0.1), 7),
    ],
)
def test_min_steps_scales_with_epochs_only_if_unset(recipe, expected_min_steps):
    assert recipe.min_steps == expected_min_steps
