"""Kesarwani et al.'s first monitor: the information gain of a client's transcript."""

import numpy as np
from numpy.typing import NDArray

from arena import Judge, Split, Transcript, Watch
from arena_plugins.monitors._surrogate_tree import TreeLearner, TreeMonitor


class InfoGain(TreeMonitor):
    """How well a decision tree fitted to a client's queries and answers predicts the victim.

    The score is the fraction of the entropy of the model's labels, on the owner's validation data,
    that the tree's leaves remove. It measures learning and not intent, so it rejects only a client
    who learns faster than a benign one.

    Departures: the tree is fitted again for each score, not updated. It uses at most `window`
    queries, and only the most important `features`. Clients are scored one at a time.
    """

    name = "info-gain"

    def make_window_judge(
        self, learner: TreeLearner, owner_sample: Split, watch: Watch
    ) -> Judge[Transcript]:
        validation_features = learner.select_features(watch.benign.inputs)
        validation_labels = watch.benign.answer.label.cpu().numpy()

        def score_transcript(transcript: Transcript) -> float:
            features = learner.select_features(transcript.inputs)
            proxy = learner.fit_tree(features, transcript.answer.label)
            return compute_relative_gain(validation_labels, proxy.apply(validation_features))

        return score_transcript


def compute_relative_gain(labels: NDArray[np.integer], leaf_indices: NDArray[np.integer]) -> float:
    """Return I(`labels`; `leaf_indices`) / H(`labels`), or 0 if all `labels` are equal."""
    if labels.min() == labels.max():
        return 0.0
    label_entropy = _compute_entropy(labels)
    joint_entropy = _compute_entropy(leaf_indices * (labels.max() + 1) + labels)
    return (label_entropy + _compute_entropy(leaf_indices) - joint_entropy) / label_entropy


def _compute_entropy(values: NDArray[np.integer]) -> float:
    frequencies = np.unique_counts(values).counts / len(values)
    return float(-(frequencies * np.log(frequencies)).sum())
