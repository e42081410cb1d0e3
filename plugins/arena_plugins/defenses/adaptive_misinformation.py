"""Adaptive misinformation: incorrect answers to queries detected as out of distribution."""

import math
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import (
    Access,
    Answer,
    Defense,
    Deployment,
    InputError,
    Inputs,
    Modality,
    Model,
    Owner,
    Split,
    exportable,
)
from arena_plugins.common.citations.defenses import KARIYAPPA_2020
from arena_plugins.common.sampling import sample_rows

MAX_CALIBRATION_ROWS = 500


@exportable("misinformation-key")
class MisinformationKey(NamedTuple):
    """The misinformation `model`, which answers where the victim's confidence is below `tau`."""

    model: Model
    tau: float


def reverse_cross_entropy_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the mean of −log(1 − p), where p is the probability of each row's label."""
    logits = logits.float()
    other_logits = logits.scatter(1, labels[:, None], -torch.inf)
    return (logits.logsumexp(1) - other_logits.logsumexp(1)).mean()


def calibrate_tau(answer: Answer, labels: Tensor, cost: float) -> float:
    """Return the confidence threshold τ that loses about `cost` in accuracy on new inputs.

    The loss is the fraction of inputs that are classified correctly with a confidence below τ.
    A new value is below the k-th smallest of n values with probability k / (n + 1).
    """
    confidences = answer.probs.amax(1)[answer.label == labels].sort().values
    if len(confidences) == 0:
        return 0.0
    k = min(max(int(cost * (len(labels) + 1)), 1), len(confidences))
    return float(confidences[k - 1])


def _select_calibration_rows(owner: Owner, is_training: Tensor) -> Split:
    """Return rows that the defended model has never been trained on."""
    if not owner.ready_made:
        return owner.data[(~is_training).nonzero()[:, 0]]
    if owner.verify is None:
        raise InputError("With ready_made=True, set `tau` or `Owner.verify`; both are None.")
    return sample_rows(owner.verify, MAX_CALIBRATION_ROWS, owner.rng)


class AdaptiveMisinformation(Defense):
    """Answer queries that look unlike the task's data with a second model, trained to be wrong.

    The victim is trained with outlier exposure, so that out-of-distribution inputs get a low
    confidence. The misinformation model learns to avoid the true label of the owner's data, and the
    victim's label of the outliers. The answer is (1 − α) times the victim's plus α times the
    misinformation model's, where α = sigmoid(ν(τ − confidence)).

    Departures: the outliers that the victim learns to recognise are synthetic, unless `outliers`
    names a dataset. The paper tries a range of confidence thresholds. Unless `tau` gives one, it is
    set to lose `cost` in accuracy on a tenth of the owner's data (at most 500 rows), whose labels
    the victim then does not learn. For a victim that is supplied already trained, it is set on the
    `verify` split.
    """

    name = "adaptive-misinformation"
    citation = KARIYAPPA_2020
    access = {Access.PROBS}
    serves = {Access.LABEL, Access.PROBS}
    trains = True
    tau: float | None = Field(None, ge=0, le=1, description="Misinform below this confidence.")
    cost: float = Field(0.03, gt=0, lt=1, description="Target accuracy drop, if `tau` is unset.")
    nu: float = Field(10_000, gt=0, le=1e6, description="Slope of the sigmoid at `tau`.")
    exposure: float = Field(1.0, ge=0, le=100, description="Weight of the loss on outliers.")
    outliers: str | None = Field(None, description="Auxiliary task that supplies the outliers.")

    def auxiliary_task(self, modality: Modality) -> str | None:
        return self.outliers

    def deploy(self, owner: Owner) -> Deployment:
        data, rng = owner.data, owner.rng
        held_out_count = 0
        if self.tau is None and not owner.ready_made:
            held_out_count = min(math.ceil(len(data) / 10), MAX_CALIBRATION_ROWS)
        is_training = torch.randperm(len(data), generator=rng, device=rng.device) >= held_out_count
        outliers = owner.auxiliary
        if outliers is None:
            outliers = owner.modality.abstract(data.inputs, rng)

        def append_outliers(batch: Inputs) -> tuple[Inputs, Tensor]:
            """Return `batch` followed by as many outliers, and the indices of those."""
            rows = torch.randint(len(outliers), (len(batch),), generator=rng, device=rng.device)
            outlier_batch = outliers[rows]
            if owner.trainer.recipe.augment:
                outlier_batch = owner.modality.augment(outlier_batch, rng)
            return owner.modality.cat([batch, outlier_batch]), rows

        def outlier_exposure_loss(model: Model, batch: Inputs, indices: Tensor) -> Tensor:
            logits, outlier_logits = model(append_outliers(batch)[0]).logits.float().chunk(2)
            losses = F.cross_entropy(logits, data.labels[indices], reduction="none")
            task_loss = (losses * is_training[indices]).mean()
            return task_loss - self.exposure * outlier_logits.log_softmax(1).mean()

        model = owner.train(outlier_exposure_loss)
        outlier_labels = model.answer(outliers).label

        def misinformation_loss(model: Model, batch: Inputs, indices: Tensor) -> Tensor:
            inputs, rows = append_outliers(batch)
            labels = torch.cat([data.labels[indices], outlier_labels[rows]])
            return reverse_cross_entropy_loss(model(inputs).logits, labels)

        misinformation_model = owner.trainer.fit(data.inputs, misinformation_loss)
        tau = self.tau
        if tau is None:
            held_out = _select_calibration_rows(owner, is_training)
            tau = calibrate_tau(model.answer(held_out.inputs), held_out.labels, self.cost)
        return Deployment(self, model, key=MisinformationKey(misinformation_model, tau))

    def respond(self, deployment: Deployment, inputs: Inputs, rng: torch.Generator) -> Answer:
        misinformation_model, tau = deployment.key
        probs = deployment.model.answer(inputs).probs
        alpha = (self.nu * (tau - probs.amax(1, keepdim=True))).sigmoid()
        return Answer(probs=probs.lerp(misinformation_model.answer(inputs).probs, alpha))
