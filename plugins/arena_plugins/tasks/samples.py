"""A tiny generated task for each modality, for `arena check` and for tests."""

import dataclasses
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from arena import Dataset, Inputs, Recipe, SampleTask, Split
from arena_plugins.common.splits import Splits, to_splits
from arena_plugins.graphs.generators import generate_erdos_renyi
from arena_plugins.modalities.graphs import Graphs
from arena_plugins.modalities.images import Images
from arena_plugins.modalities.table import Table
from arena_plugins.modalities.texts import Text, Texts
from arena_plugins.tasks.boolean import Boolean
from arena_plugins.tasks.stsb import SimilarityDataset

SPLIT_SIZES = {"owner": 200, "public": 400, "verify": 200, "test": 100}
ROW_COUNT, CLASS_COUNT = sum(SPLIT_SIZES.values()), 4
BUDGETS = (200,)
RECIPE = Recipe(epochs=4, min_steps=24, batch_size=32, lr=0.01, bf16="never")


def _sample_labels(rng: torch.Generator) -> Tensor:
    return torch.randperm(ROW_COUNT, generator=rng) % CLASS_COUNT


def _make_splits(inputs: Inputs, labels: Tensor) -> Splits:
    rows = Split(inputs, labels)
    split_indices = torch.arange(ROW_COUNT).split(list(SPLIT_SIZES.values()))
    return to_splits(
        {name: rows[indices] for name, indices in zip(SPLIT_SIZES, split_indices, strict=True)}
    )


class SampleImages(SampleTask):
    """For checks: noisy copies of four generated patterns, in colour, of 8×8 pixels."""

    name = "sample-images"

    def load(self, data_dir: Path, seed: int) -> Dataset:
        rng = torch.Generator().manual_seed(seed)
        labels, patterns = _sample_labels(rng), torch.randn(CLASS_COUNT, 3, 8, 8, generator=rng)
        images = (0.2 * patterns[labels] + torch.randn(ROW_COUNT, 3, 8, 8, generator=rng)).sigmoid()
        return Dataset(
            modality=Images(CLASS_COUNT, channels=3, height=8, width=8),
            backbone="mlp[hidden=32,width=16]",
            budgets=BUDGETS,
            recipe=RECIPE,
            **_make_splits(images, labels),
        )


class SampleTable(SampleTask):
    """For checks: generated rows of six numeric columns and one column of three categories."""

    name = "sample-table"

    def load(self, data_dir: Path, seed: int) -> Dataset:
        rng = torch.Generator().manual_seed(seed)
        labels, centres = _sample_labels(rng), torch.randn(CLASS_COUNT, 6, generator=rng)
        numeric = centres[labels] + torch.randn(ROW_COUNT, 6, generator=rng)
        categorical = F.one_hot(torch.randint(3, (ROW_COUNT,), generator=rng))
        return Dataset(
            modality=Table(
                CLASS_COUNT, source_columns=(*range(6), 6, 6, 6), mean=(0,) * 9, scale=(1,) * 9
            ),
            backbone="mlp[hidden=32,width=16]",
            budgets=BUDGETS,
            recipe=RECIPE,
            **_make_splits(torch.cat([numeric, categorical], 1), labels),
        )


class SampleGraphs(SampleTask):
    """For checks: generated graphs of 6 to 13 nodes, whose most frequent node type is the class."""

    name = "sample-graphs"

    def load(self, data_dir: Path, seed: int) -> Dataset:
        rng = torch.Generator().manual_seed(seed)
        labels, sizes = _sample_labels(rng), torch.randint(6, 14, (ROW_COUNT,), generator=rng)
        type_weights = 1 + 3.0 * F.one_hot(labels.repeat_interleave(sizes))
        node_types = F.one_hot(type_weights.multinomial(1, generator=rng)[:, 0]).float()
        return Dataset(
            modality=Graphs(CLASS_COUNT, node_features=CLASS_COUNT),
            backbone="gcn[hidden=16,depth=1,width=16]",
            budgets=BUDGETS,
            recipe=RECIPE,
            **_make_splits(generate_erdos_renyi(node_types, sizes, 0.3, rng), labels),
        )


def _generate_sentences(rng: torch.Generator, words_per_topic: int) -> tuple[Texts, Tensor]:
    """Return sentences of 5 to 12 words, and their topics. Adjacent topics share words."""
    topics, lengths = _sample_labels(rng), torch.randint(5, 13, (ROW_COUNT,), generator=rng)
    words = 20 * topics[:, None] + torch.randint(words_per_topic, (ROW_COUNT, 12), generator=rng)
    rows = zip(words.tolist(), lengths.tolist(), strict=True)
    return Texts(" ".join(map(str, row[:length])) for row, length in rows), topics


class SampleText(SampleTask):
    """For checks: generated sentences on four topics; two on one topic are similar."""

    name = "sample-text"

    def load(self, data_dir: Path, seed: int) -> Dataset:
        texts, topics = _generate_sentences(torch.Generator().manual_seed(seed), 30)
        first_topics, second_topics = topics[-SPLIT_SIZES["test"] :].view(-1, 2).T
        return SimilarityDataset(
            modality=Text(),
            backbone="word2vec[width=16]",
            scores=(first_topics == second_topics).float(),
            budgets=BUDGETS,
            recipe=RECIPE,
            **_make_splits(texts, torch.zeros_like(topics)),
        )


class SampleLabelledText(SampleTask):
    """For checks: generated sentences in four classes, whose vocabularies overlap."""

    name = "sample-labelled-text"

    def load(self, data_dir: Path, seed: int) -> Dataset:
        return Dataset(
            modality=Text(CLASS_COUNT),
            backbone="ngram-bag[width=16,buckets=512]",
            budgets=BUDGETS,
            recipe=RECIPE,
            **_make_splits(*_generate_sentences(torch.Generator().manual_seed(seed), 60)),
        )


class SampleBits(SampleTask):
    """For checks: a boolean function of 64 bits."""

    name = "sample-bits"

    def load(self, data_dir: Path, seed: int) -> Dataset:
        dataset = Boolean(bits=64).load(data_dir, seed)
        splits = {name: getattr(dataset, name)[:size] for name, size in SPLIT_SIZES.items()}
        return dataclasses.replace(dataset, budgets=BUDGETS, **splits)
