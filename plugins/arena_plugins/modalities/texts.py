"""Text: batches of strings, which each backbone tokenises itself."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, compress
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor
from torch.nn import functional as F

from arena import InputError, Modality, Model, Recipe, exportable

WORD_PATTERN = re.compile(r"\w+")
MAX_WORDS = 64
"""The number of leading words that `Texts.hash_words` and the modality's operations read."""
CACHE_SIZE = 2**16
"""The number of strings whose tokenisation each process retains."""
BUCKET_COUNT = 128
MASK_PROBABILITY = 0.15
"""The probability that the training loss without classes masks a word."""
TEMPERATURE = 0.05
CLASSIFIER_RECIPE = Recipe(epochs=10, min_steps=300, batch_size=128, lr=0.01, bf16="never")
ENCODER_RECIPE = Recipe(epochs=10, min_steps=200, batch_size=256, lr=0.01, bf16="never")


def fold_case(string: str) -> str:
    """Return `string` in Unicode form NFKC, case-folded."""
    return unicodedata.normalize("NFKC", string).casefold()


def split_words(string: str) -> list[str]:
    """Return the words of `string`, in lower case and without punctuation."""
    return WORD_PATTERN.findall(string.lower())


def _hash_word(word: str) -> int:
    return xxhash.xxh3_64_intdigest(word.encode()) >> 1 | 1


@lru_cache(CACHE_SIZE)
def _tokenize(string: str) -> tuple[tuple[str, ...], bytes]:
    """Return the first `MAX_WORDS` words of `string`, and their zero-padded int64 hashes."""
    words = tuple(split_words(string)[:MAX_WORDS])
    hashes = np.array([_hash_word(word) for word in words], dtype=np.int64)
    return words, hashes.tobytes().ljust(8 * MAX_WORDS, b"\0")


@exportable("texts")
@dataclass(frozen=True, init=False, repr=False)
class Texts:
    """An immutable batch of strings. `device` is where a model should create its tensors."""

    strings: tuple[str, ...]
    device: torch.device

    def __init__(self, strings: Iterable[str], device: torch.device | str = "cpu") -> None:
        if isinstance(strings, str):
            raise TypeError(f"Texts requires a sequence of strings, got the string {strings!r}.")
        object.__setattr__(self, "strings", tuple(strings))
        object.__setattr__(self, "device", torch.empty(0, device=device).device)

    def __len__(self) -> int:
        return len(self.strings)

    def __getitem__(self, index: Tensor | slice) -> "Texts":
        """Select rows by a slice, a tensor of indices or a boolean mask."""
        if isinstance(index, slice):
            return Texts(self.strings[index], self.device)
        if index.dtype == torch.bool:
            index = torch.arange(len(self), device=index.device)[index]
        return Texts([self.strings[row] for row in index.tolist()], self.device)

    def __repr__(self) -> str:
        return f"Texts({len(self)} strings, device={self.device})"

    def __reduce__(self) -> tuple[Any, ...]:
        # The store maps a tensor to the loading job's GPU, but not a `torch.device`.
        return _restore_texts, (self.strings, torch.empty(0, device=self.device))

    def to(self, device: torch.device | str) -> "Texts":
        return Texts(self.strings, device)

    def hash_words(self) -> Tensor:
        """Return positive hashes of each string's words, int64 [n, MAX_WORDS], padded with 0."""
        buffer = bytearray().join([_tokenize(string)[1] for string in self.strings])
        hashes = np.frombuffer(buffer, dtype=np.int64).reshape(-1, MAX_WORDS)
        return torch.from_numpy(hashes).to(self.device)


def get_duplicate_keys(texts: Texts) -> list[str]:
    """Return keys that are equal for strings that differ only in case, spacing or punctuation."""
    return [" ".join(split_words(string)) or string for string in map(fold_case, texts.strings)]


def _restore_texts(strings: tuple[str, ...], device_marker: Tensor) -> Texts:
    return Texts(strings, device_marker.device)


class _WordSubset(Texts):
    """The words of `source` at which `mask` is true. They are not tokenised again."""

    _hashes: Tensor

    def __init__(self, source: Texts, mask: Tensor) -> None:
        rows = zip(source.strings, mask.tolist(), strict=True)
        strings = [" ".join(compress(_tokenize(string)[0], flags)) for string, flags in rows]
        super().__init__(strings, source.device)
        order = (~mask).int().argsort(dim=1, stable=True)
        object.__setattr__(self, "_hashes", (source.hash_words() * mask).gather(1, order))

    def hash_words(self) -> Tensor:
        return self._hashes.clone()


def _drop_words(string: str, is_dropped: Iterable[bool]) -> str:
    flags = iter(is_dropped)
    return re.sub(r"\s*\w+", lambda match: "" if next(flags, False) else match[0], string)


@exportable("text")
@dataclass(frozen=True)
class Text(Modality):
    """The modality of tasks whose batches are `Texts`, with or without classes."""

    name = "text"
    classes: int = 0

    def encode(self, strings: Iterable[str]) -> Texts:
        """Return `strings` as a batch."""
        return Texts(strings)

    def parse_inputs(self, values: Any) -> Texts:
        """Accept a sequence of strings."""
        strings = values.strings if isinstance(values, Texts) else values
        if isinstance(strings, str | Mapping) or getattr(strings, "ndim", 1) != 1:
            raise InputError(f"inputs must be a list of strings, got a {type(values).__name__}.")
        for index, string in enumerate(strings):
            if not isinstance(string, str):
                raise InputError(f"inputs[{index}] must be a string, got {string!r:.60}.")
        return Texts(map(str, strings))

    def format_inputs(self, inputs: Texts) -> list[str]:
        return list(inputs.strings)

    def cat(self, batches: Sequence[Texts]) -> Texts:
        return Texts(chain.from_iterable(batch.strings for batch in batches), batches[0].device)

    def rows(self, inputs: Texts) -> Sequence[bytes]:
        return [string.encode(errors="surrogatepass") for string in inputs.strings]

    def features(self, inputs: Texts) -> Tensor:
        """Return word counts, hashed into `BUCKET_COUNT` columns."""
        hashes = inputs.hash_words()
        counts = torch.zeros(len(inputs), BUCKET_COUNT, device=inputs.device)
        return counts.scatter_add_(1, (hashes >> 1) % BUCKET_COUNT, (hashes != 0).float())

    def abstract(self, like: Texts, rng: torch.Generator) -> Texts:
        """Return strings with the word counts of `like`, sampled uniformly from its vocabulary."""
        rows = [_tokenize(string)[0] for string in like.strings]
        vocabulary = sorted(set(chain.from_iterable(rows)), key=_hash_word)
        word_indices = torch.randint(
            max(len(vocabulary), 1), (len(like), MAX_WORDS), generator=rng, device=rng.device
        )
        strings = [
            " ".join(vocabulary[index] for index in indices[: len(words)])
            for words, indices in zip(rows, word_indices.tolist(), strict=True)
        ]
        return Texts(strings, like.device)

    def perturb_inputs(self, inputs: Texts, rng: torch.Generator) -> Texts:
        """Drop each word but the first with probability 0.1."""
        is_dropped = torch.rand(len(inputs), MAX_WORDS, generator=rng, device=rng.device) < 0.1
        is_dropped[:, 0] = False
        return Texts(map(_drop_words, inputs.strings, is_dropped.tolist()), inputs.device)

    def adopt(self, inputs: Texts, source: Modality) -> Texts:
        if not isinstance(inputs, Texts):
            raise InputError(f"text tasks cannot use the inputs of a {source.name} task.")
        return inputs

    def loss(self, model: Model, inputs: Texts, labels: Tensor) -> Tensor:
        """Return the cross-entropy or, without classes, a continuous bag-of-words loss.

        The latter matches each string to its masked words within the batch. It needs only
        embeddings, so it trains any text backbone. Like dropout, it samples from torch's global
        generator, which the trainer seeds.
        """
        if self.classes:
            return super().loss(model, inputs, labels)
        mask = torch.rand(len(inputs), MAX_WORDS, device=inputs.device) < MASK_PROBABILITY
        both_views = _WordSubset(self.cat([inputs, inputs]), torch.cat([~mask, mask]))
        context, target = F.normalize(model(both_views).embedding, dim=1).chunk(2)
        target_indices = torch.arange(len(inputs), device=inputs.device)
        return F.cross_entropy(context @ target.T / TEMPERATURE, target_indices)
