import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from arena_plugins.modalities.images import Images


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(4, 9), st.integers(4, 9), st.integers(0, 3), st.booleans())
def test_augment_returns_crop_of_reflection_padded_image(height, width, shift, flip):
    rng = torch.Generator().manual_seed(0)
    images = torch.rand(6, 3, height, width, generator=rng)
    augmented = Images(2, 3, height, width, flip, shift).augment(images.clone(), rng)
    padded = torch.nn.functional.pad(images, (shift,) * 4, mode="reflect")
    offsets = range(2 * shift + 1)
    for result, source in zip(augmented, padded, strict=True):
        crops = [source[:, y : y + height, x : x + width] for y in offsets for x in offsets]
        if flip:
            crops += [crop.flip(2) for crop in crops]
        assert any(torch.equal(result, crop) for crop in crops)


def test_pack_round_trip_is_lossless(rng):
    modality = Images(2, 1, 4, 4)
    quantized = torch.arange(256.0).view(16, 1, 4, 4) / 255
    assert modality.pack(quantized).dtype == torch.uint8
    for batch in (quantized, torch.rand(3, 1, 4, 4, generator=rng), quantized * 2 - 0.5):
        assert torch.equal(modality.unpack(modality.pack(batch)), batch)
