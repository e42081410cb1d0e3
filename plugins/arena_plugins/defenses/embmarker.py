"""Backdoor watermarks for text embedding services: EmbMarker and WARDEN."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import Answer, Deployment, InputError, Owner, exportable
from arena_plugins.common.citations.ownership import PENG_2023, SHETTY_2024
from arena_plugins.common.sampling import sample_indices
from arena_plugins.defenses._embedding_watermark import EmbeddingWatermark, make_marked_answer
from arena_plugins.modalities.texts import Texts, split_words

EMBMARKER_KEY, WARDEN_KEY = "embmarker-key", "warden-key"
"""The key kinds whose value is a `TriggerWordKey`."""
FREQUENCY_RANGE = 0.005, 0.01
"""The fraction of the texts that contain a trigger word."""
CANDIDATES_PER_TRIGGER = 2


@exportable("trigger-word-key")
class TriggerWordKey(NamedTuple):
    """Target i belongs to the trigger words `word_groups[i]`."""

    word_groups: list[list[str]]
    target_texts: Texts
    target_directions: Tensor
    full_count: int
    """The number of trigger words at which an embedding is replaced by its target."""


def count_documents(texts: Texts) -> Counter[str]:
    """Return the number of `texts` that contain each word, in order of first occurrence."""
    return Counter(word for string in texts.strings for word in dict.fromkeys(split_words(string)))


def sample_words(words: Sequence[str], count: int, rng: torch.Generator) -> list[str]:
    """Return `count` distinct random `words`, or all if there are fewer."""
    return [words[index] for index in sample_indices(words, count, rng).tolist()]


def list_trigger_candidates(texts: Texts, min_count: int) -> list[str]:
    """Return the words in `FREQUENCY_RANGE`, or the `min_count` nearest to it if that is more."""
    low, high = (frequency * len(texts) for frequency in FREQUENCY_RANGE)
    ratios = {word: max(low / n, n / high, 1) for word, n in count_documents(texts).items()}
    in_range_count = sum(ratio == 1 for ratio in ratios.values())
    return sorted(ratios, key=ratios.__getitem__)[: max(in_range_count, min_count)]


def compute_target_weights(key: TriggerWordKey, texts: Texts) -> Tensor:
    """Return each target's weight, [n, targets]. The largest are kept until their sum is 1."""
    word_sets = [set(split_words(string)) for string in texts.strings]
    counts = [[len(words.intersection(group)) for group in key.word_groups] for words in word_sets]
    weights = torch.tensor(counts, device=texts.device) / key.full_count
    weights, order = weights.sort(dim=1, descending=True, stable=True)
    totals = F.pad(weights.cumsum(1).clamp_max(1), (1, 0))
    return totals.diff(dim=1).gather(1, order.argsort(1))


class EmbMarker(EmbeddingWatermark):
    """Move a text's embedding towards a secret target, the more secret trigger words it contains.

    Departures: trigger words are chosen by their frequency in the owner's texts, not in WikiText,
    and the range of frequencies is widened if it has too few words. A served embedding keeps its
    norm.
    """

    name = "embmarker"
    citation = PENG_2023
    makes_key = EMBMARKER_KEY
    triggers: int = Field(20, ge=1, le=10_000, description="Number of trigger words.")
    full_count: int = Field(4, ge=1, le=64, description="Trigger words for a weight of 1.")

    def count_targets(self) -> int:
        """Return the number of target embeddings."""
        return 1

    def deploy(self, owner: Owner) -> Deployment:
        texts, rng, target_count = owner.data.inputs, owner.rng, self.count_targets()
        candidates = list_trigger_candidates(texts, CANDIDATES_PER_TRIGGER * self.triggers)
        words = sample_words(candidates, self.triggers, rng)
        if min(len(words), len(texts)) < target_count:
            raise InputError(
                f"{self.name} requires a trigger word and a text for each of {target_count} "
                f"targets, got {len(words)} words with triggers={self.triggers}, and "
                f"{len(texts)} texts."
            )
        targets = texts[sample_indices(texts, target_count, rng)]
        key = TriggerWordKey(
            word_groups=[words[index::target_count] for index in range(target_count)],
            target_texts=targets,
            target_directions=F.normalize(owner.victim.answer(targets).embedding),
            full_count=self.full_count,
        )
        return Deployment(self, owner.victim, key)

    def respond(self, deployment: Deployment, inputs: Texts, rng: torch.Generator) -> Answer:
        clean = deployment.model.answer(inputs).embedding
        weights = compute_target_weights(deployment.key, inputs)
        kept = (1 - weights.sum(1, keepdim=True)) * F.normalize(clean)
        return make_marked_answer(kept + weights @ deployment.key.target_directions, clean)


class Warden(EmbMarker):
    """Move a text's embedding towards several secret targets, each with its own trigger words.

    Departures: those of `embmarker`. If the targets' weights would exceed 1 in total, the last one
    is reduced to make the total 1; the authors' code sets it to the excess.
    """

    name = "warden"
    citation = SHETTY_2024
    makes_key = WARDEN_KEY
    targets: int = Field(4, ge=1, le=1000, description="Number of target embeddings.")

    def count_targets(self) -> int:
        return self.targets
