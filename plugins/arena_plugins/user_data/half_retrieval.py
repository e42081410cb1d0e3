"""Evaluates text embeddings without labels: the first half of a text should retrieve the second."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from arena import Answer, Dataset, Split
from arena_plugins.common.spearman import compute_spearman
from arena_plugins.modalities.texts import Texts

DISTRACTOR_COUNT = 32
"""The number of other texts' second halves that each first half is compared with."""


def split_into_halves(texts: Texts) -> Split:
    """Return the halves of text i as rows 2i and 2i + 1: by words or, if it has one, characters."""
    halves = []
    for string in texts.strings:
        words = string.split()
        parts, separator = (words, " ") if len(words) > 1 else (list(string), "")
        middle = len(parts) // 2
        halves += [separator.join(parts[:middle]), separator.join(parts[middle:])]
    return Split(Texts(halves), torch.zeros(len(halves), dtype=torch.int64))


def compute_half_similarities(answer: Answer) -> Tensor:
    """Return the cosine of first half i and second half i + k, [texts, k], for k from 0."""
    embeddings = F.normalize(answer.embedding, dim=1)
    first, second = embeddings[0::2], embeddings[1::2]
    offsets = range(min(DISTRACTOR_COUNT + 1, len(first)))
    return torch.stack([(first * second.roll(-offset, 0)).sum(1) for offset in offsets], 1)


@dataclass(frozen=True, kw_only=True)
class HalfRetrievalDataset(Dataset):
    """A dataset whose `test` is a result of `split_into_halves`, on texts in random order."""

    metric = "retrieval_auc"

    def accuracy(self, answer: Answer) -> float:
        """Return how often a text's own second half outranks another's. A tie counts half."""
        similarities = compute_half_similarities(answer)
        return float((similarities[:, :1] - similarities[:, 1:]).sign().double().mean() + 1) / 2

    def fidelity(self, answer: Answer, victim: Answer) -> float:
        return compute_spearman(
            compute_half_similarities(answer).flatten(), compute_half_similarities(victim).flatten()
        )

    def chance(self) -> float:
        return 0.5
