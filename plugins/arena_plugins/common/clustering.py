"""K-means on the job's device."""

import torch
from torch import Tensor
from torch.nn import functional as F


def assign_clusters(points: Tensor, cluster_count: int) -> Tensor:
    """Return each point's cluster index after 10 iterations of k-means.

    The initial centers are the first `cluster_count` rows of `points`.
    """
    centers = points[:cluster_count]
    for _ in range(10):
        assignments = torch.addmm(centers.square().sum(1), points, centers.T, alpha=-2).argmin(1)
        membership = F.one_hot(assignments, len(centers)).to(points.dtype)
        centers = membership.T @ points / membership.sum(0).clamp_min(1)[:, None]
    return assignments
