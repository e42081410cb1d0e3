"""A service with random answers, to measure what an attack achieves without a victim."""

from dataclasses import dataclass

import torch

from arena.contracts.answer import Answer
from arena.contracts.data import Inputs, Modality

EMBEDDING_WIDTH = 32


@dataclass(frozen=True)
class RandomService:
    """Answers with noise, in the fields of `modality`."""

    modality: Modality

    def answer_queries(self, inputs: Inputs, rng: torch.Generator) -> Answer:
        shape = len(inputs), self.modality.classes + EMBEDDING_WIDTH
        noise = torch.randn(shape, generator=rng, device=rng.device)
        logits, embedding = noise.split([self.modality.classes, EMBEDDING_WIDTH], dim=1)
        probs = logits.softmax(1) if self.modality.classes else None
        return Answer(probs=probs, embedding=embedding)
