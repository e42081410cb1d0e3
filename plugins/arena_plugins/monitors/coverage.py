"""Kesarwani et al.'s second monitor: a client's coverage of the input space."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena import Judge, Split, Transcript, Watch
from arena_plugins.monitors._surrogate_tree import TreeLearner, TreeMonitor


class BoundingBoxes(NamedTuple):
    """An axis-aligned box for each node of a tree. Both corners have shape [nodes, features]."""

    low: NDArray[np.float32]
    high: NDArray[np.float32]


class Coverage(TreeMonitor):
    """How much of the input space a client's queries span, in regions that a decision tree defines.

    The queries in a leaf are summarised by their bounding box. The score is the fraction of each
    leaf's volume inside that box, weighted by the leaf's fraction of the owner's data.

    Departures: a region is the bounding box of the owner's data in one leaf of the tree. Only the
    most important `features` are used, because a volume over thousands of features is 0. At most
    `window` queries are read, and clients are scored one at a time.
    """

    name = "coverage"

    def make_window_judge(
        self, learner: TreeLearner, owner_sample: Split, watch: Watch
    ) -> Judge[Transcript]:
        owner_features = learner.select_features(owner_sample.inputs)
        surrogate = learner.fit_tree(owner_features, owner_sample.labels)
        node_count, leaf_indices = surrogate.tree_.node_count, surrogate.apply(owner_features)
        regions = compute_bounding_boxes(owner_features, leaf_indices, node_count)
        leaf_weights = np.bincount(leaf_indices, minlength=node_count) / len(leaf_indices)

        def score_transcript(transcript: Transcript) -> float:
            features = learner.select_features(transcript.inputs)
            boxes = compute_bounding_boxes(features, surrogate.apply(features), node_count)
            return float(leaf_weights @ compute_covered_fractions(regions, boxes))

        return score_transcript


def compute_bounding_boxes(
    features: NDArray[np.float32], leaf_indices: NDArray[np.intp], node_count: int
) -> BoundingBoxes:
    """Return the bounding box of `features` in each node; an empty node's is +inf to -inf."""
    low = np.full((node_count, features.shape[1]), np.inf, dtype=np.float32)
    high = -low
    order = np.argsort(leaf_indices)
    nonempty_leaves, offsets = np.unique(leaf_indices[order], return_index=True)
    low[nonempty_leaves] = np.minimum.reduceat(features[order], offsets)
    high[nonempty_leaves] = np.maximum.reduceat(features[order], offsets)
    return BoundingBoxes(low, high)


def compute_covered_fractions(regions: BoundingBoxes, boxes: BoundingBoxes) -> NDArray[np.float64]:
    """Return the fraction of the volume of each of `regions` inside the corresponding box.

    A dimension of zero extent contributes a factor of 1 if the box intersects it, and 0 otherwise.
    """
    overlap = np.minimum(regions.high, boxes.high) - np.maximum(regions.low, boxes.low)
    extent = regions.high - regions.low
    intersects = (overlap >= 0).astype(np.float64)
    return np.divide(overlap.clip(0), extent, out=intersects, where=extent > 0).prod(1)
