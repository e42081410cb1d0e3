"""Probabilities of limited precision."""

import torch
from pydantic import Field

from arena import Access, Answer, Defense
from arena_plugins.common.citations.attacks import TRAMER_2016


class Rounding(Defense):
    """Round each probability to a few decimals. The label is the unrounded one.

    Departures: the rounded vector is divided by its sum. If every value rounds to 0, it is uniform.
    """

    name = "rounding"
    citation = TRAMER_2016
    access = {Access.PROBS}
    serves = {Access.LABEL, Access.PROBS}
    decimals: int = Field(1, ge=1, le=6, description="Number of decimals.")

    def serve(self, answer: Answer, rng: torch.Generator) -> Answer:
        rounded = answer.probs.round(decimals=self.decimals)
        rounded += rounded.sum(1, keepdim=True) == 0
        return Answer(label=answer.label, probs=rounded / rounded.sum(1, keepdim=True))
