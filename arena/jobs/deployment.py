"""Jobs that train the victim and apply a defense to it."""

import copy
import time
from collections.abc import Callable, Sequence

import torch

from arena.cache.hashing import hash_values
from arena.cache.serialization import copy_by_pickling, to_bytes
from arena.cache.value_snapshot import take_snapshot
from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.data import Inputs, Modality
from arena.contracts.defense import Defense, Deployment, Owner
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
from arena.jobs.job import JobOutput, JobRef
from arena.jobs.validation import InvalidOutputError, validate_answer

FINE_TUNING_LR_FACTOR = 0.3
"""Scales the recipe's learning rate when a defense fine-tunes a pretrained victim."""


class VictimRecord(ModelRecord):
    is_pretrained: bool


class DeploymentRecord(ModelRecord):
    fine_tuned: bool
    is_stateful: bool
    """Whether the test queries created client state, or modified the defense or its key."""
    content_hash: str
    """The hash of the model's weights and of the key."""
    seconds: float


class Service:
    """A deployment with one client's state. Every answer is validated."""

    def __init__(self, deployment: Deployment, modality: Modality) -> None:
        self.deployment, self._modality = deployment, modality

    def answer_queries(self, inputs: Inputs, rng: torch.Generator) -> Answer:
        if self.deployment.state is None:
            self.deployment = self.deployment.open_client(rng)
        answer = self.deployment.answer(inputs, rng)
        description = f"the answer of {type(self.deployment.defense).__name__}"
        validate_answer(answer, len(inputs), self._modality.classes, description)
        return answer


def train_victim(context: JobContext, training: TrainingConfig) -> JobOutput[VictimRecord]:
    """Return the undefended victim: the task's, the backbone's, or else a newly trained one."""
    data, model = context.data, copy.deepcopy(context.data.victim)
    if model is None and training.backbone is not None:
        model = training.backbone.trained(data.modality, data.owner.inputs)
    is_pretrained = model is not None
    if model is None:
        model = training.make_trainer(context, context.seed).train(data.owner)
    model = model.to(context.device).eval()
    record = VictimRecord(accuracy=measure_accuracy(context, model), is_pretrained=is_pretrained)
    return JobOutput(record, {"model": model})


def deploy_defense(
    context: JobContext,
    defense: Defense,
    victim: JobRef[VictimRecord],
    training: TrainingConfig,
    victim_seed: int,
    auxiliary: JobRef[DatasetRecord] | None,
) -> JobOutput[DeploymentRecord]:
    """Apply `defense` to `victim`, and measure the accuracy of the served answers."""
    data, is_pretrained = context.data, context.load_record(victim)["is_pretrained"]
    trainer = training.make_trainer(context, victim_seed)
    if is_pretrained:
        trainer = trainer.with_scaled_lr(FINE_TUNING_LR_FACTOR)
    owner = Owner(
        modality=data.modality,
        data=data.owner,
        victim=context.load_artifact(victim),
        trainer=trainer,
        rng=context.rng,
        ready_made=is_pretrained,
        verify=data.verify,
        auxiliary=load_auxiliary_inputs(context, auxiliary),
    )
    start = time.perf_counter()
    deployment = defense.deploy(owner)
    seconds = time.perf_counter() - start
    if not isinstance(deployment, Deployment):
        problem = f"deploy() of '{defense.name}' returned a {type(deployment).__name__}."
        raise InvalidOutputError(problem, "Return `Deployment(self, model, key)`.")
    model = validate_model(deployment.model, defense.name)
    test_answer = answer_test_inputs(context, model, "the deployed model")
    if Access.LABEL in test_answer.fields:
        test_answer = test_answer.only({Access.LABEL})
    # The test queries use a copy of the defense and key, in case these hold state themselves.
    secret = deployment.defense, deployment.key
    secret_copy = copy_by_pickling(secret, context.shared, context.device)
    bytes_before = bytes(to_bytes(secret_copy, context.shared))
    service = Service(Deployment(secret_copy[0], model, secret_copy[1]), data.modality)
    accuracy = data.accuracy(service.answer_queries(data.test.inputs, context.rng))
    is_secret_modified = bytes(to_bytes(secret_copy, context.shared)) != bytes_before
    key_bytes = bytes(to_bytes(deployment.key, context.shared))
    record = DeploymentRecord(
        accuracy=accuracy,
        content_hash=hash_values(take_snapshot(model), key_bytes),
        fine_tuned=is_pretrained and defense.trains,
        is_stateful=service.deployment.state is not None or is_secret_modified,
        seconds=seconds,
    )
    return JobOutput(record, {"model": model, "secret": secret, "test_answer": test_answer})


def validate_controls(
    context: JobContext, deployments: Sequence[JobRef[DeploymentRecord]]
) -> JobOutput[None]:
    """Raise if all `deployments` are identical, since a control test could then detect nothing."""
    if len({context.load_record(ref)["content_hash"] for ref in deployments}) == 1:
        raise InvalidOutputError(
            "Every seed gives the same model and key, so there are no control deployments.",
            "Draw the key from `owner.rng`, or declare `has_random_key = False` on the defense.",
        )
    return JobOutput(None)


def load_deployment(context: JobContext, ref: JobRef[DeploymentRecord]) -> Deployment:
    """Return the deployment that `deploy_defense` stored."""
    defense, key = context.load_artifact(ref, "secret")
    return Deployment(defense, context.load_artifact(ref), key)


def make_service_loader(
    context: JobContext, ref: JobRef[DeploymentRecord]
) -> Callable[[], Service]:
    """Return a function that opens a new client's service. Clients share only the model."""
    model = context.load_artifact(ref)

    def load_service() -> Service:
        defense, key = context.load_artifact(ref, "secret")
        return Service(Deployment(defense, model, key), context.data.modality)

    return load_service
