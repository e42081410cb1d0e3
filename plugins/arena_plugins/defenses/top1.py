"""Hard-label answers."""

import torch

from arena import Access, Answer, Defense
from arena_plugins.common.citations.attacks import TRAMER_2016


class Top1(Defense):
    """Put all the probability on the predicted class.

    The answer is a one-hot probability vector, so attacks that require `Access.PROBS` still run.

    Departures: none.
    """

    name = "top1"
    citation = TRAMER_2016
    access = {Access.PROBS}
    serves = {Access.LABEL, Access.PROBS}

    def serve(self, answer: Answer, rng: torch.Generator) -> Answer:
        return Answer(probs=torch.zeros_like(answer.probs).scatter_(1, answer.label[:, None], 1.0))
