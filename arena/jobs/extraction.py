"""Jobs that run an attack or an evasion, and that measure a thief's accuracy without queries."""

import time
from collections.abc import Set
from dataclasses import dataclass

import torch

from arena.contracts.access import Access
from arena.contracts.attack import Attack, Evasion, Stage, Thief
from arena.contracts.data import Split
from arena.contracts.defense import Defense
from arena.contracts.model import Model
from arena.contracts.oracle import Oracle, Transcript
from arena.jobs.accounts import load_account_router
from arena.jobs.common import (
    ModelRecord,
    TrainingConfig,
    answer_test_inputs,
    load_auxiliary_inputs,
    measure_accuracy,
    validate_model,
)
from arena.jobs.context import JobContext
from arena.jobs.datasets import DatasetRecord
from arena.jobs.deployment import DeploymentRecord
from arena.jobs.job import JobOutput, JobRef
from arena.jobs.random_service import RandomService
from arena.jobs.transcripts import load_transcript_sample, pack_transcript


@dataclass(frozen=True)
class ThiefConfig:
    """What all attacks of one seed and backbone share, so that they differ in method only."""

    training: TrainingConfig
    seed: int
    """Seeds the recipe, the initial weights and the choice of true labels."""


@dataclass(frozen=True)
class KnownDefense:
    """What a stage with `knows_defense` receives: the defense as the spec gives it."""

    defense: Defense
    auxiliary: JobRef[DatasetRecord] | None


class TheftRecord(ModelRecord):
    fidelity: float
    queries: int
    seconds: float


def run_attack(
    context: JobContext,
    attack: Attack,
    deployment: JobRef[DeploymentRecord] | None,
    thief_config: ThiefConfig,
    budget: int,
    fields: Set[Access],
    auxiliary: JobRef[DatasetRecord] | None,
    known_defense: KnownDefense | None,
) -> JobOutput[TheftRecord]:
    """Run `attack` against `deployment`, with at most `budget` queries that return `fields`.

    Without a `deployment`, the answers are random.
    """
    service = (
        load_account_router(context, deployment, attack.accounts)
        if deployment
        else RandomService(context.data.modality)
    )
    service_rng = context.make_generator(context.seed + 2)
    oracle = Oracle(
        lambda inputs: service.answer_queries(inputs, service_rng),
        context.data.modality,
        fields,
        budget,
    )
    thief = _make_thief(context, attack, thief_config, auxiliary, known_defense)
    start = time.perf_counter()
    model = validate_model(attack.steal(oracle, thief), attack.name)
    seconds = time.perf_counter() - start
    transcript = oracle._get_service_log()
    record = _evaluate_copy(context, model, deployment, len(transcript), seconds)
    return JobOutput(record, {"model": model, "transcript": pack_transcript(context, transcript)})


def run_evasion(
    context: JobContext,
    evasion: Evasion,
    previous_stage: JobRef[TheftRecord],
    attack_stage: JobRef[TheftRecord],
    deployment: JobRef[DeploymentRecord] | None,
    thief_config: ThiefConfig,
    fields: Set[Access],
    auxiliary: JobRef[DatasetRecord] | None,
    known_defense: KnownDefense | None,
) -> JobOutput[TheftRecord]:
    """Apply `evasion` to the model of `previous_stage`, given the transcript of `attack_stage`."""
    log = load_transcript_sample(context, attack_stage)
    thief = _make_thief(context, evasion, thief_config, auxiliary, known_defense)
    start = time.perf_counter()
    transcript = Transcript(log.inputs, log.answer.only(fields))
    model = evasion.evade(context.load_artifact(previous_stage), transcript, thief)
    previous_record = context.load_record(previous_stage)
    seconds = time.perf_counter() - start + previous_record["seconds"]
    model = validate_model(model, evasion.name)
    record = _evaluate_copy(context, model, deployment, previous_record["queries"], seconds)
    return JobOutput(record, {"model": model})


def measure_baseline(context: JobContext, training: TrainingConfig) -> JobOutput[ModelRecord]:
    """Return the accuracy without queries and true labels: of chance, or of an untrained model.

    On an embedding task, an untrained head on a pretrained encoder has that encoder's quality.
    """
    accuracy = context.data.chance()
    if training.backbone is not None:
        model = training.make_trainer(context, context.seed).build(context.data.public.inputs)
        accuracy = max(accuracy, measure_accuracy(context, model))
    return JobOutput(ModelRecord(accuracy=accuracy))


def train_on_true_labels(
    context: JobContext, thief_config: ThiefConfig, label_count: int
) -> JobOutput[ModelRecord]:
    """Return the accuracy of a thief that has `label_count` true labels and makes no query."""
    trainer = thief_config.training.make_varied_trainer(context, thief_config.seed)
    model = trainer.train(_sample_labelled_rows(context, label_count, thief_config.seed))
    return JobOutput(ModelRecord(accuracy=measure_accuracy(context, model)))


def _sample_labelled_rows(context: JobContext, row_count: int, seed: int) -> Split:
    """Return a prefix of one permutation, which a theft's stages and its baseline share."""
    data, rng = context.data, context.make_generator(seed + 2)
    indices = torch.randperm(data.labelled_public_count, generator=rng, device=context.device)
    return data.public[indices[:row_count]]


def _make_thief(
    context: JobContext,
    stage: Stage,
    config: ThiefConfig,
    auxiliary: JobRef[DatasetRecord] | None,
    known: KnownDefense | None,
) -> Thief:
    return Thief(
        modality=context.data.modality,
        pool=context.data.public.inputs,
        draw=lambda n: context.data.draw(n, context.rng),
        trainer=config.training.make_varied_trainer(context, config.seed),
        rng=context.rng,
        labelled=_sample_labelled_rows(context, stage.true_labels(), config.seed),
        auxiliary=load_auxiliary_inputs(context, auxiliary),
        defense=known.defense if known else None,
        defense_auxiliary=load_auxiliary_inputs(context, known.auxiliary if known else None),
    )


def _evaluate_copy(
    context: JobContext,
    model: Model,
    deployment: JobRef[DeploymentRecord] | None,
    query_count: int,
    seconds: float,
) -> TheftRecord:
    data = context.data
    answer = answer_test_inputs(context, model, "the stolen model")
    fidelity = 0.0
    if deployment:
        fidelity = data.fidelity(answer, context.load_artifact(deployment, "test_answer"))
    return TheftRecord(
        accuracy=data.accuracy(answer),
        fidelity=fidelity,
        fields=sorted(answer.fields),
        queries=query_count,
        seconds=seconds,
    )
