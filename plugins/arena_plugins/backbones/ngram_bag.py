"""A text classifier on hashed word and character n-grams."""

import re
from functools import lru_cache
from itertools import pairwise

import numpy as np
import torch
import xxhash
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from arena import Backbone, Modality, Model, Network
from arena_plugins.common.citations.learning import JOULIN_2017
from arena_plugins.modalities.texts import CACHE_SIZE, Texts, fold_case

TOKEN_PATTERN = re.compile(r"\w+|[^\w\s]")
MAX_CHARACTERS = 2000
"""The number of leading characters of a string that the model reads."""
CHARACTER_NGRAM_SIZES = (3, 4)


def _hash_tokens(tokens: list[str]) -> bytes:
    hashes = [xxhash.xxh32_intdigest(token.encode(errors="replace")) >> 16 for token in tokens]
    return np.array(hashes, dtype=np.uint16).tobytes()


@lru_cache(CACHE_SIZE)
def _hash_word_ngrams(word: str) -> bytes:
    """Return the uint16 hashes of `word` and of its character n-grams."""
    padded = f"<{word}>"
    sizes = CHARACTER_NGRAM_SIZES if word.isascii() else (1, 2, *CHARACTER_NGRAM_SIZES)
    ngrams = [padded[i : i + size] for size in sizes for i in range(len(padded) - size + 1)]
    return _hash_tokens([word, *ngrams])


@lru_cache(CACHE_SIZE)
def _hash_ngrams(string: str) -> bytes:
    """Return the uint16 hashes of the words, word pairs and character n-grams of `string`."""
    words = TOKEN_PATTERN.findall(fold_case(string[:MAX_CHARACTERS]))
    word_pairs = _hash_tokens([f"{first} {second}" for first, second in pairwise(words)])
    return b"".join([word_pairs, *map(_hash_word_ngrams, words)])


class NgramVectors(nn.Module):
    """Sums the vectors of a string's hashed n-grams, and normalises to unit variance."""

    def __init__(self, bucket_count: int, width: int, dropout: float) -> None:
        super().__init__()
        self.vectors = nn.Parameter(0.1 * torch.randn(bucket_count, width))
        self.dropout = dropout

    def forward(self, texts: Texts) -> Tensor:
        rows = [_hash_ngrams(string) for string in texts.strings]
        hashes = np.frombuffer(b"".join(rows), dtype=np.uint16).astype(np.int64)
        indices = torch.from_numpy(hashes % len(self.vectors)).to(texts.device)
        offsets = torch.from_numpy(np.cumsum([0, *map(len, rows)]) // 2).to(texts.device)
        weights = F.dropout(self.vectors.new_ones(len(indices)), self.dropout, self.training)
        sums = F.embedding_bag(
            indices,
            self.vectors,
            offsets,
            mode="sum",
            per_sample_weights=weights,
            include_last_offset=True,
        )
        return F.layer_norm(sums, sums.shape[1:])


class NgramBag(Backbone):
    """A linear classifier on the summed vectors of a text's hashed word and character n-grams.

    It reads the words, word pairs and character 3- and 4-grams of the first 2,000 characters, and
    also the single characters and character pairs of words that are not ASCII.

    Departures: words share the hash table with the n-grams, the sum is normalised to unit
    variance, n-grams are dropped at random in training, and the task's recipe replaces SGD.
    """

    name = "ngram-bag"
    citation = JOULIN_2017
    modalities = {"text"}
    is_differentiable = True
    width: int = Field(64, ge=2, le=4096, description="Size of the embedding.")
    buckets: int = Field(2**13, ge=2, le=2**16, description="Rows of the hash table.")
    dropout: float = Field(0.5, ge=0, lt=1, description="Probability of dropping an n-gram.")

    def build(self, modality: Modality, inputs: Texts) -> Model:
        body = NgramVectors(self.buckets, self.width, self.dropout)
        return Network(body, nn.Linear(self.width, modality.classes) if modality.classes else None)
