"""Conversions of a classifier's answer."""

from torch import Tensor
from torch.nn import functional as F

from arena import Access, Answer


def to_probabilities(answer: Answer, class_count: int) -> Tensor:
    """Return the probabilities of `answer`, or its labels one-hot if it has none."""
    if Access.PROBS in answer.fields:
        return answer.probs
    return F.one_hot(answer.label, class_count).float()
