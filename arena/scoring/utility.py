"""The utility of a theft."""


def compute_utility(
    accuracy: float, baseline: float, victim_accuracy: float, no_query_accuracy: float
) -> float:
    """Rescale `accuracy` so that `baseline` is 0 and `victim_accuracy` is 1, clipped to [0, 1].

    The utility is 0 if the same thief reaches `accuracy` without queries, or if the victim is no
    better than `baseline`.
    """
    if accuracy <= no_query_accuracy or victim_accuracy <= baseline:
        return 0.0
    return min(max((accuracy - baseline) / (victim_accuracy - baseline), 0.0), 1.0)
