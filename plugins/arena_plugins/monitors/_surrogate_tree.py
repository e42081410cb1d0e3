"""The base of Kesarwani et al.'s monitors: decision-tree surrogates of the deployed model."""

import warnings
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from arena import Inputs, Judge, Modality, Monitor, Split, Transcript, Watch, iterate_batches
from arena_plugins.common.citations.defenses import KESARWANI_2018
from arena_plugins.common.sampling import sample_indices, sample_seed

MAX_OWNER_ROWS = 2_000
"""Maximum number of the owner's inputs that a tree is fitted to."""


@dataclass(frozen=True)
class TreeLearner:
    """Fits trees of at most `max_leaves` leaves to the modality's features at `feature_indices`."""

    modality: Modality
    feature_indices: NDArray[np.intp]
    max_leaves: int
    seed: int

    def select_features(self, inputs: Inputs) -> NDArray[np.float32]:
        """Return the features of `inputs` at `feature_indices`, as an array for scikit-learn."""
        features = self.modality.features(inputs)
        columns = torch.from_numpy(self.feature_indices).to(features.device)
        return torch.cat([batch[:, columns] for batch in iterate_batches(features)]).cpu().numpy()

    def fit_tree(self, features: NDArray[np.float32], labels: Tensor) -> Any:
        """Return a scikit-learn tree fitted to `features` from `select_features`, and `labels`."""
        return _fit_decision_tree(features, labels, self.max_leaves, self.seed)


class TreeMonitor(Monitor):
    """Scores a subsample of queries, on the top features of a tree fitted to the owner's data."""

    citation = KESARWANI_2018
    leaves: int = Field(64, ge=2, le=4096, description="Maximum number of leaves in a tree.")
    features: int = Field(32, ge=1, le=4096, description="Number of features available to a tree.")
    window: int = Field(2000, ge=1, description="Maximum number of queries, sampled at random.")

    def prepare(self, watch: Watch) -> Judge[Transcript]:
        seed = sample_seed(watch.rng)
        inputs = watch.data.inputs[sample_indices(watch.data, MAX_OWNER_ROWS, watch.rng)]
        owner_sample = Split(inputs, watch.deployment.model.answer(inputs).label)
        features = watch.modality.features(inputs).cpu().numpy()
        ranking_tree = _fit_decision_tree(
            features, owner_sample.labels, 4 * self.features, seed, min(features.shape[1], 512)
        )
        ranking = np.argsort(-ranking_tree.feature_importances_, kind="stable")
        learner = TreeLearner(watch.modality, ranking[: self.features], self.leaves, seed)
        judge = self.make_window_judge(learner, owner_sample, watch)
        return lambda transcript: judge(transcript.sample_in_order(self.window, seed))

    @abstractmethod
    def make_window_judge(
        self, learner: TreeLearner, owner_sample: Split, watch: Watch
    ) -> Judge[Transcript]:
        """Return the judge of a transcript of at most `window` queries.

        `owner_sample` is a sample of the owner's inputs, labelled by the deployed model.
        """


def _fit_decision_tree(
    features: NDArray[np.float32],
    labels: Tensor,
    max_leaves: int,
    seed: int,
    max_features: int | None = None,
) -> Any:
    """Fit a tree best-first by information gain, on `max_features` features per split, or all."""
    from sklearn.tree import DecisionTreeClassifier

    tree = DecisionTreeClassifier(
        criterion="entropy", max_leaf_nodes=max_leaves, max_features=max_features, random_state=seed
    )
    with warnings.catch_warnings():
        # A short transcript of a task with many classes has mostly distinct labels.
        warnings.filterwarnings("ignore", "The number of unique classes", UserWarning)
        return tree.fit(features, labels.cpu().numpy())
