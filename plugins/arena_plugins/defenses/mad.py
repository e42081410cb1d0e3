"""Prediction poisoning: answers that maximise the angular deviation of the thief's gradient.

For a surrogate with embedding h and probabilities q, the gradient of the cross-entropy against a
target t, with respect to the last layer's weights, is (q − t) ⊗ h. The angle between two such
gradients is therefore the angle between t − q and y − q, where y is the victim's probability
vector, and no Jacobian need be computed.
"""

import torch
from pydantic import Field
from torch import Tensor

from arena import Access, Answer, Defense, Deployment, Inputs, Owner
from arena_plugins.common.citations.defenses import OREKONDY_2020
from arena_plugins.common.sampling import sample_seed

TIE_BREAK_MARGIN = 1e-4


def compute_alignments(y: Tensor, q: Tensor, support: Tensor) -> Tensor:
    """Return ‖y − q‖ cos(t − q, y − q), [n, classes], for t uniform on `support` plus each class.

    `support` is a 0/1 mask of shape [n, classes] with the same number of ones in every row.
    """
    support_size = support.sum(1, keepdim=True) + 1

    def compute_target_mean(values: Tensor) -> Tensor:
        return ((support * values).sum(1, keepdim=True) + values) / support_size

    dot_product = compute_target_mean(y - q) - (q * (y - q)).sum(1, keepdim=True)
    squared_norm = 1 / support_size - 2 * compute_target_mean(q) + q.square().sum(1, keepdim=True)
    # Where t = q the gradient is 0 and the angle is undefined; the value 2 ranks it last.
    alignments = torch.where(squared_norm > 1e-12, dot_product / squared_norm.sqrt(), 2)
    return alignments.masked_fill(support > 0, torch.inf)


def find_max_deviation_vertex(y: Tensor, q: Tensor) -> Tensor:
    """Return the one-hot target whose gradient deviates most from that of `y`."""
    empty_support = torch.zeros_like(y)
    best_class = compute_alignments(y, q, empty_support).argmin(1, keepdim=True)
    return empty_support.scatter(1, best_class, 1.0)


def find_max_deviation_tie(y: Tensor, q: Tensor) -> Tensor:
    """Return the target with the label of `y` whose gradient deviates most from that of `y`.

    The target is a tie between that label and a greedily selected set of other classes.
    """
    label_one_hot = torch.zeros_like(y).scatter(1, y.argmax(1, keepdim=True), 1.0)
    support = best_support = label_one_hot
    min_alignment = torch.full_like(y[:, :1], torch.inf)
    for _ in range(y.shape[1] - 1):
        alignment, added_class = compute_alignments(y, q, support).min(1, keepdim=True)
        support = support.scatter(1, added_class, 1.0)
        best_support = torch.where(alignment < min_alignment, support, best_support)
        min_alignment = torch.minimum(alignment, min_alignment)
    target = best_support + TIE_BREAK_MARGIN * label_one_hot
    return target / target.sum(1, keepdim=True)


class Mad(Defense):
    """Change each answer's probabilities in the way that most deflects a thief's training gradient.

    The surrogate of the thief's model is an untrained network with the victim's backbone, and the
    gradient is that of its last layer, as in the authors' code. The L1 norm of the perturbation is
    at most `epsilon`.

    Departures: with `keep_label`, the change is always found by a greedy search; the authors search
    exhaustively for up to 10 classes. The untrained network that represents the thief runs in eval
    mode. The authors' normalises each query by its own statistics, which our backbones cannot
    compute from one row. On a task without a backbone, uniform probabilities replace that network.
    The paper tries a range of `epsilon`, the size of the change; the default is one of them.
    """

    name = "mad"
    citation = OREKONDY_2020
    access = {Access.PROBS}
    serves = {Access.LABEL, Access.PROBS}
    epsilon: float = Field(0.6, ge=0, le=2, description="Maximum L1 norm of the perturbation.")
    keep_label: bool = Field(False, description="Never change the label (MAD-argmax).")

    def deploy(self, owner: Owner) -> Deployment:
        if owner.trainer.backbone is None:
            return Deployment(self, owner.victim)
        surrogate = owner.trainer.but(seed=sample_seed(owner.rng)).build(owner.data.inputs)
        return Deployment(self, owner.victim, key=surrogate.eval())

    def respond(self, deployment: Deployment, inputs: Inputs, rng: torch.Generator) -> Answer:
        y = deployment.model.answer(inputs).probs.double()
        q = torch.full_like(y, 1 / y.shape[1])
        if deployment.key is not None:
            q = deployment.key.answer(inputs).probs.double()
        find_target = find_max_deviation_tie if self.keep_label else find_max_deviation_vertex
        target = find_target(y, q)
        distance = (target - y).abs().sum(1, keepdim=True)
        step = (self.epsilon / distance.clamp_min(1e-12)).clamp_max(1)
        return Answer(probs=y.lerp(target, step).float())
