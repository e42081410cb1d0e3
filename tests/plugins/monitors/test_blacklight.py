import pytest
import torch

from arena import Answer, Split, Transcript, Watch
from arena_plugins.modalities.images import Images
from arena_plugins.monitors import blacklight


def test_window_hashes_equal_polynomial(rng):
    values, base = torch.randint(6, (1, 30), generator=rng), 2**62 + 12345
    expected = [
        sum(value * base ** (power + 1) for power, value in enumerate(window)) % 2**64
        for window in values[0].unfold(0, 20, 1).tolist()
    ]
    assert [h % 2**64 for h in blacklight.hash_windows(values, 20, base)[0].tolist()] == expected


def test_shared_counts_equal_set_intersections(rng, monkeypatch):
    monkeypatch.setattr(blacklight, "BLOCK_SIZE", 7)
    fingerprints = torch.randint(40, (30, 8), generator=rng)
    sets = [set(row) for row in fingerprints.tolist()]
    expected = [
        max((len(row & other) for other in sets[:i]), default=0) for i, row in enumerate(sets)
    ]
    assert blacklight.count_max_shared(fingerprints).tolist() == expected


def test_near_duplicates_are_flagged_and_distinct_images_are_not(rng):
    modality = Images(10, 3, 32, 32)
    images = modality.abstract(torch.zeros(100, 3, 32, 32), rng)
    data = Split(images, torch.zeros(100))
    watch = Watch(modality=modality, deployment=None, benign=None, data=data, rng=rng)
    judge = blacklight.Blacklight().prepare(watch)
    nearby = images + torch.randn(images.shape, generator=rng).sign() / 2 / 255
    assert judge(Transcript(images, Answer())) == 0
    assert judge(Transcript(torch.cat([images, nearby]), Answer())) == pytest.approx(0.5, abs=0.02)
