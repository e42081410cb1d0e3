"""Tests of the installed package."""

import pytest
import torch
from arena_example import LabelFlip

import arena


def test_package_conforms():
    arena.assert_conforms("arena-example")


def test_label_flip_changes_fraction_of_labels_given_by_rate():
    rng = torch.Generator().manual_seed(0)
    clean = arena.Answer(probs=torch.randn(20_000, 3, generator=rng).softmax(1))
    served = LabelFlip(rate=0.3).serve(clean, rng)
    assert float((served.label != clean.label).float().mean()) == pytest.approx(0.3, abs=0.01)


def test_repeats_detects_only_attack_with_repeated_queries(tmp_path):
    results = arena.run("example", store=tmp_path, workers=0)
    assert results["failed"] == []
    rejected = {(row["defense"], row["attack"]): row["rejected"] for row in results["monitoring"]}
    assert rejected == {
        ("none", "query-averaging"): 1,
        ("none", "copycat"): 0,
        ("label-flip", "query-averaging"): 1,
        ("label-flip", "copycat"): 0,
    }
