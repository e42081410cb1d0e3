"""A defense that perturbs answers."""

import torch
from pydantic import Field

from arena import Access, Answer, Defense


class LabelFlip(Defense):
    """Serve only labels, a random fraction of them incorrect."""

    name = "label-flip"
    access = {Access.PROBS}
    serves = {Access.LABEL}
    rate: float = Field(0.02, ge=0, le=1, description="Fraction of labels that are changed.")

    def serve(self, answer: Answer, rng: torch.Generator) -> Answer:
        row_count, class_count = answer.probs.shape
        flip_mask = torch.rand(row_count, generator=rng, device=rng.device) < self.rate
        shift = torch.randint(1, class_count, (row_count,), generator=rng, device=rng.device)
        return Answer(label=(answer.label + flip_mask * shift) % class_count)
