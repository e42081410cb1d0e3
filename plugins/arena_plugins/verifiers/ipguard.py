"""Fingerprinting the classification boundary."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from arena import Claim, Judge, Model, Split, Suspect, Verifier
from arena_plugins.common.citations.ownership import CAO_2021
from arena_plugins.common.sampling import sample_rows
from arena_plugins.common.triggers import make_trigger_judge


def boundary_loss(logits: Tensor, class_pairs: Tensor, k: float) -> Tensor:
    """Return ReLU(Zᵢ − Zⱼ + k) + ReLU(max of the other Z − Zᵢ) for each (i, j) in `class_pairs`.

    The loss is 0 if Zⱼ ≥ Zᵢ + `k` and no other class's logit exceeds Zᵢ.
    """
    source, target = logits.gather(1, class_pairs).T
    max_other = logits.scatter(1, class_pairs, -torch.inf).amax(1)
    return (source - target + k).relu() + (max_other - source).relu()


class IpGuard(Verifier):
    """Agreement with the victim on images that are optimised to lie past its decision boundaries.

    Each point starts at a training image of class i and is optimised by Adam until the logit of
    class j exceeds that of i by `k`. The score is the fraction of points on which the suspect's
    label matches the victim's.

    Departures: the verdict comes from the calibrated test that every verifier uses. The distance
    past the boundary, `k`, is fixed instead of searched for. Every image starts from a training
    image, and none from noise.
    """

    name = "ipguard"
    citation = CAO_2021
    modalities = {"image"}
    needs_input_gradients = True
    points: int = Field(100, ge=1, le=10_000, description="Number of fingerprint points.")
    k: float = Field(10.0, ge=0, le=100, description="Margin beyond the boundary, in logits.")
    target: Literal["least-likely", "random"] = Field(
        "least-likely", description="Selection rule for each point's target class j."
    )
    steps: int = Field(1000, ge=1, le=100_000, description="Maximum number of Adam steps.")
    lr: float = Field(0.001, gt=0, le=1, description="Adam's learning rate.")

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        return make_trigger_judge(self.generate_fingerprint(claim))

    def generate_fingerprint(self, claim: Claim) -> Split:
        """Return the fingerprint points, with the victim's labels."""
        model, rng = claim.deployment.model, claim.rng
        sample = sample_rows(claim.data, self.points, rng)
        class_scores = model.predict(sample.inputs).logits
        if self.target == "random":
            class_scores = torch.rand(class_scores.shape, generator=rng, device=rng.device)
        targets = class_scores.scatter(1, sample.labels[:, None], torch.inf).argmin(1)
        class_pairs = torch.stack([sample.labels, targets], 1)
        chunks = zip(sample.inputs.split(model.chunk), class_pairs.split(model.chunk), strict=True)
        points = torch.cat([self.optimize_points(model, *chunk) for chunk in chunks])
        return Split(points, model.answer(points).label)

    @torch.enable_grad()
    def optimize_points(self, model: Model, initial_points: Tensor, class_pairs: Tensor) -> Tensor:
        """Minimise `boundary_loss` from `initial_points`. A point with zero loss is frozen."""
        final_points = initial_points.clone()
        # Fused Adam requires the strides of the gradient, which is contiguous.
        points = initial_points.clone(memory_format=torch.contiguous_format).requires_grad_()
        optimizer = torch.optim.Adam([points], self.lr, fused=True)
        active_indices = torch.arange(len(points), device=points.device)
        for _ in range(self.steps):
            final_points[active_indices] = points.detach()[active_indices]
            logits = model(points[active_indices]).logits
            loss = boundary_loss(logits, class_pairs[active_indices], self.k)
            active_indices = active_indices[loss > 0]
            if len(active_indices) == 0:
                break
            (points.grad,) = torch.autograd.grad(loss.sum(), points)
            optimizer.step()
            points.detach().clamp_(0, 1)
        return final_points
