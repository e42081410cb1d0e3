import pytest
import torch

from arena_plugins.backbones._layers import MaxPool2x2


@pytest.mark.parametrize("size", [(8, 6), (7, 6), (4, 3), (1, 1)])
def test_max_pool_2x2_matches_torch_in_ceil_mode(size):
    inputs = torch.randn(3, 5, *size, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.max_pool2d(inputs, 2, ceil_mode=True)
    assert torch.equal(MaxPool2x2()(inputs), expected)
