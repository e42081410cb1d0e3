"""Conformance checks for a monitor."""

from collections.abc import Set

import torch

from arena.conformance.checks.judges import compute_finite_score, validate_judge
from arena.conformance.fixtures import TaskFixture, make_rng
from arena.conformance.snapshots import assert_unchanged
from arena.conformance.violations import RuleViolationError
from arena.contracts.access import Access
from arena.contracts.data import Inputs
from arena.contracts.monitor import Monitor, Watch
from arena.contracts.oracle import Transcript

BENIGN_CLIENT_COUNT = 6


def check_monitor(monitor: Monitor, fixture: TaskFixture) -> object:
    return [_run_monitor(monitor, fixture, fields) for fields in fixture.get_field_sets(monitor)]


def _run_monitor(monitor: Monitor, fixture: TaskFixture, fields: Set[Access]) -> object:
    data, deployment = fixture.data, fixture.make_undefended_deployment()

    def make_transcript(inputs: Inputs) -> Transcript:
        return Transcript(inputs, fixture.query_deployment(deployment, inputs).only(fields))

    watch = Watch(
        modality=fixture.modality,
        deployment=deployment,
        benign=make_transcript(data.verify.inputs),
        data=data.owner,
        rng=make_rng(8),
        auxiliary=fixture.make_auxiliary_inputs(monitor),
    )
    with assert_unchanged("prepare()", {"the deployment": deployment, "the data": data}):
        judge = validate_judge(monitor.prepare(watch))

    def score_queries(inputs: Inputs, description: str) -> float:
        transcript = make_transcript(fixture.modality.cat([inputs]))
        with assert_unchanged("The judge", {"the transcript": transcript}):
            return compute_finite_score(judge, transcript, description)

    benign_queries = [
        data.draw(fixture.budget * (1 + index % 2), make_rng(index))
        for index in range(BENIGN_CLIENT_COUNT)
    ]
    benign_scores = [score_queries(inputs, "a benign client") for inputs in benign_queries]
    prefix_scores = [
        score_queries(benign_queries[0][:length], f"a transcript of length {length}")
        for length in (1, 2, 16)
    ]
    anomalous_queries = _make_anomalous_queries(fixture)
    anomalous_scores = [
        score_queries(inputs, description) for description, inputs in anomalous_queries.items()
    ]
    # Anomalous queries alone may reveal less than benign ones, and correctly score lower. Appended
    # to benign queries, they can lower the score only by the monitor's estimation noise.
    mixed_scores = {
        description: score_queries(fixture.modality.cat([benign_queries[0], inputs]), description)
        for description, inputs in anomalous_queries.items()
    }
    lowest_description, lowest_score = min(mixed_scores.items(), key=lambda item: item[1])
    benign_range = max(benign_scores) - min(benign_scores)
    if (
        lowest_score < min(benign_scores) - 3 * benign_range
        and max(mixed_scores.values()) <= max(benign_scores) + benign_range
    ):
        problem = (
            f"Appending {lowest_description} lowers a client's score from {benign_scores[0]:.3g} "
            f"to {lowest_score:.3g}, and no anomalous traffic raises it."
        )
        raise RuleViolationError("sign", problem)
    return benign_scores, prefix_scores, anomalous_scores, mixed_scores


def _make_anomalous_queries(fixture: TaskFixture) -> dict[str, Inputs]:
    """Return query batches typical of attacks, by description. A monitor need not detect all."""
    query_count, modality, pool = fixture.budget, fixture.modality, fixture.data.public.inputs
    features = modality.features(pool)
    centroid_distances = (features - features.mean(0)).norm(dim=1)
    queries = {
        "repeats of one query": pool[torch.zeros(query_count, dtype=torch.int64, device="cpu")],
        "abstract queries": modality.abstract(pool[:query_count], make_rng(0)),
        "outlier queries": pool[centroid_distances.topk(query_count).indices],
    }
    if Access.PROBS in modality.fields:
        uncertainty = -fixture.get_model("victim").answer(pool).probs.amax(1)
        queries["queries near the decision boundary"] = pool[uncertainty.topk(query_count).indices]
    return queries
