"""Jobs that prepare a monitor and score the transcripts of thieves and benign clients."""

import random
from collections.abc import Sequence, Set
from typing import Any, TypeAlias, TypedDict

from arena.contracts.access import Access
from arena.contracts.defense import Deployment
from arena.contracts.metrics import MetricLog
from arena.contracts.monitor import Monitor, Watch
from arena.contracts.oracle import Transcript
from arena.jobs.accounts import get_account_indices
from arena.jobs.benign_clients import BenignClients
from arena.jobs.common import load_auxiliary_inputs
from arena.jobs.context import JobContext
from arena.jobs.datasets import DatasetRecord
from arena.jobs.deployment import DeploymentRecord, Service, load_deployment, make_service_loader
from arena.jobs.job import JobOutput, JobRef
from arena.jobs.judges import JudgeRecord, prepare_judge, validate_score
from arena.jobs.monitor_windows import (
    get_prefix_lengths,
    get_window_indices,
    get_window_shape,
    sample_window_ends,
)
from arena.jobs.transcripts import load_transcript

ClientScores: TypeAlias = list[list[float]]
"""The score of each of `BenignClients.clients` at each checkpoint."""


class ThiefScoresRecord(TypedDict):
    queries: int
    checkpoints: list[int]
    scores: list[float]
    clients: ClientScores | None
    """Benign clients with the query count of the thief's account, if it is below the budget."""


def answer_public_inputs(
    context: JobContext, deployment: JobRef[DeploymentRecord], fields: Set[Access]
) -> JobOutput[None]:
    """Answer every public input once for all benign clients, unless the defense is stateful."""
    if context.load_record(deployment)["is_stateful"]:
        return JobOutput(None)
    service = make_service_loader(context, deployment)()
    answer = service.answer_queries(context.data.public.inputs, context.rng)
    return JobOutput(None, {"answers": answer.only(fields)})


def prepare_monitor(
    context: JobContext,
    monitor: Monitor,
    deployment: JobRef[DeploymentRecord],
    fields: Set[Access],
    auxiliary: JobRef[DatasetRecord] | None,
) -> JobOutput[JudgeRecord]:
    """Prepare `monitor` for `deployment`, with the verify split as its benign traffic."""
    data, watched = context.data, load_deployment(context, deployment)
    defense, key = context.load_artifact(deployment, "secret")
    service = Service(Deployment(defense, watched.model, key), data.modality)
    inputs = data.verify.inputs
    watch = Watch(
        modality=data.modality,
        deployment=watched,
        benign=Transcript(inputs, service.answer_queries(inputs, context.rng).only(fields)),
        data=data.owner,
        rng=context.rng,
        auxiliary=load_auxiliary_inputs(context, auxiliary),
    )
    return prepare_judge(monitor.name, lambda: monitor.prepare(watch))


def score_clients(
    context: JobContext,
    judge: JobRef[JudgeRecord],
    clients: BenignClients,
    fields: Set[Access],
    query_count: int,
) -> JobOutput[ClientScores]:
    """Score benign clients that each send `query_count` queries."""
    window_count, _ = get_window_shape(query_count, context.data.capacity)
    transcripts = clients.generate_transcripts(context, query_count, fields)
    return JobOutput(
        [_score_windows(context, judge, log, window_count, fields) for log in transcripts]
    )


def score_thief(
    context: JobContext,
    judge: JobRef[JudgeRecord],
    theft: JobRef[Any],
    clients: BenignClients,
    fields: Set[Access],
    budget: int,
    account_count: int,
) -> JobOutput[ThiefScoresRecord]:
    """Score one random account of `theft`, and benign clients of its length if not `budget`.

    The rate at which a thief is rejected is thus the fraction of its accounts that are.
    """
    log = load_transcript(context, theft)
    account = random.Random(context.seed).randrange(min(account_count, len(log)))
    indices = get_account_indices(account, account_count, len(log))
    ends = sample_window_ends(len(indices), context.data.capacity, context.rng)
    windows = Transcript(log.inputs, log.answer.only(fields))
    if account_count > 1 or len(ends) > 1:
        windows = windows[indices[get_window_indices(ends)].to(context.device)]
    scores = _score_windows(context, judge, windows, len(ends), fields)
    client_scores = None
    if len(indices) != budget:
        with MetricLog():  # This job's metrics are the thief's.
            client_scores = score_clients(context, judge, clients, fields, len(indices)).record
    checkpoints = get_prefix_lengths(ends[0]) + ends[1:]
    return JobOutput(
        ThiefScoresRecord(
            queries=len(indices), checkpoints=checkpoints, scores=scores, clients=client_scores
        )
    )


def _score_windows(
    context: JobContext,
    judge: JobRef[JudgeRecord],
    windows: Transcript,
    window_count: int,
    fields: Set[Access],
) -> list[float]:
    length = len(windows) // window_count
    ends = [*get_prefix_lengths(length), *range(2 * length, len(windows) + 1, length)]
    return score_checkpoints(context, judge, windows, fields, ends, length)


def score_checkpoints(
    context: JobContext,
    judge: JobRef[JudgeRecord],
    log: Transcript,
    fields: Set[Access],
    ends: Sequence[int],
    window_length: int,
) -> list[float]:
    """Score the window of `log` before each of `ends`; after the first, as a running maximum.

    Each client gets a new judge and a copy of its queries, so that no state is shared.
    """
    compute_score = context.load_artifact(judge, "judge")
    scores: list[float] = []
    for end in ends:
        rows = slice(max(end - window_length, 0), end)
        inputs = context.data.modality.cat([log.inputs[rows]])
        answer = log.answer[rows].only(fields).clone()
        score = validate_score(compute_score(Transcript(inputs, answer)))
        scores.append(max(scores[-1], score) if end > window_length else score)
    return scores
