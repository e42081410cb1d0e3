"""Jobs of the control test in which the controls are other keys on the victim's own model."""

import dataclasses
import random
import time
from collections.abc import Sequence, Set
from typing import Any, TypedDict

from arena.cache.value_snapshot import take_snapshot
from arena.contracts.access import Access
from arena.contracts.metrics import MetricLog
from arena.contracts.oracle import Suspect, Transcript
from arena.contracts.verifier import KeyVerifier
from arena.jobs.common import ModelRecord
from arena.jobs.context import JobContext
from arena.jobs.job import JobOutput, JobRef
from arena.jobs.judges import JudgeRecord, prepare_judge, validate_score
from arena.jobs.validation import InvalidOutputError
from arena.jobs.verification import (
    ClaimSources,
    StoredModel,
    get_model_fields,
    load_verifier_log,
    validate_log_unchanged,
)
from arena.scoring.calibration import compute_control_p_values


class KeyScoresRecord(TypedDict):
    scores: list[float | None]
    """Each suspect's score by the deployed key; `None` if it lacks a required field."""
    p_values: list[float]
    metrics: list[dict[str, float]]
    seconds: float
    """The mean time for one suspect."""


def prepare_key_verifier(
    context: JobContext, verifier: KeyVerifier, sources: ClaimSources, key_count: int
) -> JobOutput[JudgeRecord]:
    """Prepare `verifier` for `key_count` keys, among which the deployed one has a random index."""
    claim = sources.load_claim(context)
    deployment, rng = claim.deployment, context.make_generator(context.seed + 1)
    keys = [deployment.defense.draw_key(deployment, rng) for _ in range(key_count - 1)]
    if all(key is None or key is deployment.key for key in keys):
        problem = f"draw_key() of '{deployment.defense.name}' returned None or the deployed key."
        raise InvalidOutputError(problem, "Draw a new key from `rng`.")
    key_index = random.Random(context.seed).randrange(key_count)
    keys.insert(key_index, deployment.key)
    claim = dataclasses.replace(claim, deployment=dataclasses.replace(deployment, key=None))
    output = prepare_judge(verifier.name, lambda: verifier.prepare_keys(claim, keys))
    return JobOutput(output.record, {**output.artifacts, "panel": (key_index, key_count)})


def load_query_log(context: JobContext, theft: JobRef[Any]) -> Transcript:
    """Return the queries of `theft` without their answers, which would reveal the deployed key."""
    return load_verifier_log(context, theft, frozenset())


def validate_key_scores(scores: Any, key_count: int) -> list[float]:
    """Return a key verifier's `scores` as `key_count` finite floats."""
    if getattr(scores, "shape", None) != (key_count,):
        problem = f"The scores of {key_count} keys must be a tensor of shape [{key_count}]."
        raise InvalidOutputError(problem, "Return one score for each of `keys`.")
    return list(map(validate_score, scores.tolist()))


def score_by_keys(
    context: JobContext,
    judge: JobRef[JudgeRecord],
    suspects: Sequence[JobRef[ModelRecord]],
    required_fields: Set[Access],
    fields: Set[Access],
    theft: JobRef[Any] | None,
) -> JobOutput[KeyScoresRecord]:
    """Rank the deployed key among the keys of `judge`, for each of `suspects`."""
    score_keys = context.load_artifact(judge, "judge")
    key_index, key_count = context.load_artifact(judge, "panel")
    log = load_query_log(context, theft) if theft else None
    log_snapshot = take_snapshot(log)
    record = KeyScoresRecord(scores=[], p_values=[], metrics=[], seconds=0.0)
    for ref in suspects:
        available_fields, score, p_value = get_model_fields(context, ref), None, 1.0
        metric_log = MetricLog()
        if required_fields <= available_fields:
            model, start = StoredModel(context, ref), time.perf_counter()
            with metric_log:
                scores = score_keys(Suspect(model, available_fields & fields, log))
            seconds = time.perf_counter() - start + model.cached_seconds
            record["seconds"] += seconds / len(suspects)
            values = validate_key_scores(scores, key_count)
            score, p_value = values[key_index], float(compute_control_p_values(values)[key_index])
        record["scores"].append(score)
        record["p_values"].append(p_value)
        record["metrics"].append(metric_log.metrics)
    validate_log_unchanged(log, log_snapshot)
    return JobOutput(record)
