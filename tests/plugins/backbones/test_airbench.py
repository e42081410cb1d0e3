import pytest
import torch
from torch import nn

import arena
from arena_plugins.backbones.airbench import Airbench
from arena_plugins.modalities.images import Images


def test_default_network_has_published_filters(rng):
    model = Airbench().build(Images(10, 3, 32, 32), torch.rand(4, 3, 32, 32, generator=rng))
    filters = [layer.weight for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    expected = [(64, 24), (64, 64), (256, 64), (256, 256), (256, 256), (256, 256)]
    assert [weight.shape[:2] for weight in filters] == expected
    assert torch.equal(filters[0][:24, :, 1, 1], torch.eye(24))
    assert model.body[:-2](torch.zeros(2, 3, 32, 32)).shape == (2, 256, 3, 3)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 8, 8), (3, 5, 40), (3, 96, 64)])
def test_build_supports_any_image_shape(shape, rng):
    images = torch.rand(2, *shape, generator=rng)
    embedding, logits = Airbench(channels=2).build(Images(3, *shape), images)(images)
    assert embedding.shape == (2, 8) and logits.shape == (2, 3) and logits.isfinite().all()


def test_recipe_learns_digits(digits, rng):
    backbone = Airbench(channels=8)
    recipe = backbone.adapt(digits.recipe).but(batch_size=64, min_steps=0)
    model = arena.Trainer(digits.modality, backbone, recipe, 0, rng.device).train(digits.owner)
    assert digits.accuracy(model.answer(digits.test.inputs)) > 0.9
