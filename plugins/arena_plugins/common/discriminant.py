"""Linear discriminant analysis on the job's device."""

import torch
from torch import Tensor
from torch.nn import functional as F

UNSEEN_CLASS_LOGIT = -1e4


def fit_discriminant(
    features: Tensor, labels: Tensor, class_count: int, shrinkage: float
) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of linear discriminant analysis.

    The pooled covariance is moved by `shrinkage` towards the identity times its mean variance.
    """
    features, memberships = features.double(), F.one_hot(labels, class_count).double()
    counts, center = memberships.sum(0), features.mean(0)
    means = memberships.T @ (features - center) / counts.clamp_min(1)[:, None]
    deviations = features - center - means[labels]
    covariance = deviations.T @ deviations / len(features)
    mean_variance = covariance.diagonal().mean().clamp_min(1e-6)
    identity = torch.eye(len(covariance), dtype=covariance.dtype, device=covariance.device)
    weight = torch.linalg.solve(covariance.lerp(mean_variance * identity, shrinkage), means.T).T
    log_priors = (counts / len(features)).log().clamp_min(UNSEEN_CLASS_LOGIT)
    bias = log_priors - (weight * means).sum(1) / 2 - weight @ center
    return weight.float(), bias.float()
