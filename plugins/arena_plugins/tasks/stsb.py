"""The STS Benchmark task: sentence embeddings, evaluated by how they rank pairs by similarity."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from arena import Answer, Dataset, InputError, Split
from arena_plugins.common.citations.datasets import CER_2017
from arena_plugins.common.spearman import compute_spearman
from arena_plugins.common.splits import SplitTask, map_inputs
from arena_plugins.modalities.texts import ENCODER_RECIPE, Text, Texts, split_words

BASELINE_NOTE = (
    "Utility counts from the correlation of untrained word vectors. The encoder trains without "
    "labels, so a thief who trained on its own sentences would match the victim with no query."
)


def compute_pair_similarities(answer: Answer) -> Tensor:
    """Return the cosine similarity of embeddings 2i and 2i + 1 of `answer`, for each i."""
    return F.cosine_similarity(answer.embedding[0::2], answer.embedding[1::2])


@dataclass(frozen=True, kw_only=True)
class SimilarityDataset(Dataset):
    """A dataset whose `test` rows 2i and 2i + 1 are the sentences of pair i."""

    metric = "spearman"
    scores: Tensor
    """The reference similarity score of each test pair."""

    def accuracy(self, answer: Answer) -> float:
        return compute_spearman(compute_pair_similarities(answer), self.scores)

    def fidelity(self, answer: Answer, victim: Answer) -> float:
        return compute_spearman(
            compute_pair_similarities(answer), compute_pair_similarities(victim)
        )

    def chance(self) -> float:
        return 0.0


def read_pairs(file: Path) -> tuple[list[str], list[float]]:
    """Return the sentences in the CSV `file`, two per pair, and the score of each pair."""
    sentences, scores = [], []
    with file.open(encoding="utf-8-sig", newline="") as lines:
        reader = csv.reader(lines)
        try:
            for first, second, score in filter(any, reader):
                if "\n" in first + second:
                    raise ValueError(f"a quotation mark is not closed in {first[:40]!r}")
                sentences += [first, second]
                scores.append(float(score))
                if not math.isfinite(scores[-1]):
                    raise ValueError(f"score must be finite, got {score}")
        except (ValueError, csv.Error) as error:
            raise InputError(
                f"{file}, line {reader.line_num}: {error}. "
                "Expected UTF-8 lines of sentence,sentence,score with no header."
            ) from error
    return sentences, scores


class Stsb(SplitTask):
    """The STS Benchmark: 8,628 pairs of English sentences, scored for similarity.

    Models train without scores on the distinct sentences of the training and development pairs,
    excluding those in a test pair. `test` counts pairs; the other split sizes count sentences.
    """

    name = "stsb"
    citation = CER_2017
    default_fractions = {"owner": 0.45, "verify": 0.1}

    def files(self, data_dir: Path) -> Sequence[Path]:
        files = [data_dir / "stsb" / f"stsb-en-{subset}.csv" for subset in ("train", "dev", "test")]
        if missing := [file.name for file in files if not file.is_file()]:
            raise InputError(
                f"{data_dir / 'stsb'} is missing {', '.join(missing)}. Download from data/ in "
                "github.com/PhilipMay/stsb-multi-mt, or set --data-dir or ARENA_DATA to another "
                "data directory."
            )
        return files

    def load(self, data_dir: Path, seed: int) -> Dataset:
        (train, _), (dev, _), (test, scores) = map(read_pairs, self.files(data_dir))
        sentences = Texts(test + train + dev)
        first_indices: dict[tuple[str, ...], int] = {}
        for index, sentence in enumerate(sentences.strings):
            first_indices.setdefault(tuple(split_words(sentence)), index)
        train_indices = torch.tensor(
            [index for index in first_indices.values() if index >= len(test)], dtype=torch.int64
        )
        # Split row indices of `sentences`. A test pair has the index of its first sentence.
        index_splits, notes = self.split_rows(
            _make_unlabelled_split(train_indices),
            seed,
            _make_unlabelled_split(torch.arange(0, len(test), 2)),
        )
        pair_starts = index_splits["test"].inputs
        index_splits["test"] = _make_unlabelled_split(
            torch.stack([pair_starts, pair_starts + 1], 1).flatten()
        )
        splits = map_inputs(sentences.__getitem__, index_splits)
        return SimilarityDataset(
            modality=Text(),
            scores=torch.tensor(scores)[pair_starts // 2],
            backbone="word2vec",
            budgets=(min(len(splits["public"]), 5000),),
            recipe=ENCODER_RECIPE,
            notes=(BASELINE_NOTE, *notes),
            **splits,
        )


def _make_unlabelled_split(inputs: Tensor) -> Split:
    return Split(inputs, torch.zeros(len(inputs), dtype=torch.int64))
