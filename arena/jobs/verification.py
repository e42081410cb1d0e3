"""Jobs that prepare a verifier and score suspects with it."""

import random
import time
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypedDict

from arena.cache.value_snapshot import take_snapshot
from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.data import Inputs
from arena.contracts.metrics import MetricLog
from arena.contracts.model import Model
from arena.contracts.oracle import Probe, Suspect, Transcript
from arena.contracts.verifier import Claim, Verifier
from arena.jobs.accounts import load_account_router
from arena.jobs.claims import build_claim
from arena.jobs.common import ModelRecord, TrainingConfig, load_auxiliary_inputs
from arena.jobs.context import JobContext, LoggedQueries
from arena.jobs.datasets import DatasetRecord
from arena.jobs.deployment import DeploymentRecord, load_deployment
from arena.jobs.job import JobOutput, JobRef
from arena.jobs.judges import JudgeRecord, prepare_judge, validate_score
from arena.jobs.transcripts import load_transcript_sample
from arena.jobs.validation import InvalidOutputError


class ScoresRecord(TypedDict):
    scores: list[list[float | None]]
    """[suspects, judges]; `None` if the suspect lacks a field that the verifier requires."""
    metrics: dict[str, dict[str, float]]
    """What a judge logged, if anything, by `SUSPECT_INDEX/JUDGE_INDEX`."""
    seconds: float
    """The mean time for one score."""


@dataclass(frozen=True)
class Replay:
    """A theft's transcript, and the answers that the controls would have served to it."""

    theft: JobRef[Any]
    victim_index: int
    """The index of the judge whose deployment served the transcript."""
    control_answers: JobRef[None] | None
    fields: frozenset[Access]
    """The verifier's `log_access`."""


class StoredModel:
    """Answers for a model in the store. Probes and the job's log are answered only once.

    A judge may keep one: it is stored without its model, and then uses the scoring job's context.
    """

    def __init__(self, context: JobContext, ref: JobRef[ModelRecord]) -> None:
        self._context, self._ref = context, ref
        self._model: Model | None = None
        self.cached_seconds = 0.0
        """The time that cached answers saved, which still counts as the verifier's."""

    def __call__(self, inputs: Inputs | Probe) -> Answer:
        if isinstance(inputs, Probe):
            return self._get_cached_answer(
                inputs, lambda: self._context.data.verify.inputs[: inputs.n]
            )
        if (log := self._context.log) and inputs is log.inputs:
            # Other jobs read this entry, so it must not come from inputs that a verifier holds.
            return self._get_cached_answer(
                log.theft, lambda: load_transcript_sample(self._context, log.theft).inputs
            )
        return self._compute_answer(inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredModel, (self._context, self._ref)

    def _compute_answer(self, inputs: Inputs) -> Answer:
        if self._model is None:
            self._model = self._context.load_artifact(self._ref)
        return self._model.answer(inputs)

    def _get_cached_answer(self, key: object, get_inputs: Callable[[], Inputs]) -> Answer:
        start = time.perf_counter()
        answer, seconds = self._context.get_derived(
            (self._ref, key),
            lambda: (self._compute_answer(get_inputs()), time.perf_counter() - start),
            lambda entry: sum(entry[0].read(field).nbytes for field in entry[0].fields),
        )
        self.cached_seconds += max(seconds - (time.perf_counter() - start), 0)
        return answer


@dataclass(frozen=True)
class ClaimSources:
    """The jobs from which a verifier's claim is loaded. `strangers` and `twins` are references."""

    deployment: JobRef[DeploymentRecord]
    training: TrainingConfig
    strangers: Sequence[JobRef[ModelRecord]]
    twins: Sequence[JobRef[ModelRecord]]
    victim_fields: Set[Access]
    auxiliary: JobRef[DatasetRecord] | None

    def load_claim(self, context: JobContext) -> Claim:
        data = context.data
        return build_claim(
            modality=data.modality,
            deployment=load_deployment(context, self.deployment),
            owner_data=data.owner,
            verify_data=data.verify,
            trainer=self.training.make_trainer(context, context.seed),
            rng=context.rng,
            victim=StoredModel(context, self.deployment),
            strangers=[StoredModel(context, ref) for ref in self.strangers],
            twins=[StoredModel(context, ref) for ref in self.twins],
            fields=self.victim_fields,
            auxiliary=load_auxiliary_inputs(context, self.auxiliary),
        )


def get_model_fields(context: JobContext, ref: JobRef[ModelRecord]) -> set[Access]:
    """Return the answer fields that the model `ref` may output."""
    return {Access(field) for field in context.load_record(ref).get("fields", Access)}


def load_verifier_log(context: JobContext, theft: JobRef[Any], fields: Set[Access]) -> Transcript:
    """Return the log of `theft` with at most `fields`.

    Every `StoredModel` then caches its answer to the log's queries.
    """
    log = load_transcript_sample(context, theft)
    context.log = LoggedQueries(theft, log.inputs)
    return Transcript(log.inputs, log.answer.only(log.answer.fields & fields))


def validate_log_unchanged(log: Transcript | None, snapshot: object) -> None:
    """Raise `InvalidOutputError` if `log` no longer has the digest `snapshot`."""
    if take_snapshot(log) != snapshot:
        raise InvalidOutputError("The verifier changed `suspect.log` in place.", "Modify a copy.")


def prepare_verifier(
    context: JobContext, verifier: Verifier, sources: ClaimSources
) -> JobOutput[JudgeRecord]:
    """Prepare `verifier` for the deployment of `sources`."""
    claim = sources.load_claim(context)
    return prepare_judge(verifier.name, lambda: verifier.prepare(claim))


def replay_transcript(
    context: JobContext,
    theft: JobRef[Any],
    deployments: Sequence[JobRef[DeploymentRecord] | None],
    account_count: int,
    fields: Set[Access],
) -> JobOutput[None]:
    """Send the queries of `theft` to each control in `deployments`, where the victim is `None`."""
    inputs, answers = load_transcript_sample(context, theft).inputs, {}
    for index, ref in enumerate(deployments):
        if ref is not None:
            router = load_account_router(context, ref, account_count)
            answer = router.answer_queries(inputs, context.rng)
            answers[f"answer/{index}"] = answer.only(answer.fields & fields)
    return JobOutput(None, answers)


def score_suspects(
    context: JobContext,
    judges: Sequence[JobRef[JudgeRecord]],
    suspects: Sequence[JobRef[ModelRecord]],
    required_fields: Set[Access],
    fields: Set[Access],
    replay: Replay | None,
) -> JobOutput[ScoresRecord]:
    """Score each of `suspects` with each of `judges`, which belong to exchangeable deployments."""
    victim_log = load_verifier_log(context, replay.theft, replay.fields) if replay else None
    log_snapshot = take_snapshot(victim_log)
    models = [StoredModel(context, ref) for ref in suspects]
    available_fields = [get_model_fields(context, ref) for ref in suspects]
    scores: list[list[float | None]] = [[None] * len(judges) for _ in suspects]
    seconds, metrics = 0.0, {}
    # In random order, so that state that a plugin keeps between calls favours no deployment.
    for judge_index in random.Random(context.seed).sample(range(len(judges)), len(judges)):
        compute_score, log = context.load_artifact(judges[judge_index], "judge"), victim_log
        if replay and victim_log and replay.control_answers and judge_index != replay.victim_index:
            answer = context.load_artifact(replay.control_answers, f"answer/{judge_index}")
            log = Transcript(victim_log.inputs, answer)
        start = time.perf_counter()
        for index, (model, available) in enumerate(zip(models, available_fields, strict=True)):
            if required_fields <= available:
                with MetricLog() as metric_log:
                    score = compute_score(Suspect(model, available & fields, log))
                scores[index][judge_index] = validate_score(score)
                if metric_log.metrics:
                    metrics[f"{index}/{judge_index}"] = metric_log.metrics
        seconds += time.perf_counter() - start
    validate_log_unchanged(victim_log, log_snapshot)
    seconds += sum(model.cached_seconds for model in models)
    mean_seconds = seconds / len(suspects) / len(judges)
    return JobOutput(ScoresRecord(scores=scores, metrics=metrics, seconds=mean_seconds))
