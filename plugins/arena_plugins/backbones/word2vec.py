"""A bag-of-words sentence encoder."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from arena import Backbone, Modality, Model, Network
from arena_plugins.common.citations.learning import MIKOLOV_2013
from arena_plugins.modalities.texts import Texts


class WordVectors(nn.Module):
    """Sums the vectors of a sentence's in-vocabulary words, and normalises to unit variance."""

    vocabulary: Tensor

    def __init__(self, texts: Texts, width: int, max_vocabulary_size: int) -> None:
        super().__init__()
        sentences = texts.hash_words()
        words, counts = sentences[sentences != 0].cpu().unique(return_counts=True)
        frequency_order = counts.argsort(descending=True, stable=True)
        kept_indices = frequency_order[:max_vocabulary_size].sort().values
        # Index 0 is a sentinel for hashes below every vocabulary entry; its vector is never read.
        self.register_buffer("vocabulary", F.pad(words[kept_indices], (1, 0)))
        self.vectors = nn.Parameter(0.1 * torch.randn(len(self.vocabulary), width))

    def forward(self, texts: Texts) -> Tensor:
        sentences = texts.hash_words()
        sentence_indices, positions = sentences.nonzero(as_tuple=True)
        words = sentences[sentence_indices, positions]
        vocabulary_indices = torch.searchsorted(self.vocabulary, words, right=True) - 1
        in_vocabulary = self.vocabulary[vocabulary_indices] == words
        word_vectors = self.vectors.index_select(0, vocabulary_indices[in_vocabulary])
        sums = word_vectors.new_zeros(len(sentences), word_vectors.shape[1]).index_add_(
            0, sentence_indices[in_vocabulary], word_vectors
        )
        return F.layer_norm(sums, sums.shape[1:])


class Word2Vec(Backbone):
    """A sentence is the mean of its words' vectors; unknown words are dropped.

    The vocabulary is built from the training sentences. On a task with classes, the vectors are
    trained with a linear head on the labels.

    Departures: one table serves as both input and output vectors, the context is the whole
    sentence, and negatives are the rest of the batch. Frequent words are not subsampled.
    """

    name = "word2vec"
    citation = MIKOLOV_2013
    modalities = {"text"}
    is_differentiable = True
    width: int = Field(128, ge=2, le=4096, description="Size of the embedding.")
    vocabulary: int = Field(50_000, ge=1, le=10**6, description="Maximum vocabulary size.")

    def build(self, modality: Modality, inputs: Texts) -> Model:
        body = WordVectors(inputs, self.width, self.vocabulary)
        return Network(body, nn.Linear(self.width, modality.classes) if modality.classes else None)
