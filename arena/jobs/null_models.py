"""Jobs that train innocent models, which are independent of the victim."""

import torch

from arena.contracts.access import Access
from arena.contracts.model import Model
from arena.jobs.common import ModelRecord, TrainingConfig, measure_accuracy
from arena.jobs.context import JobContext
from arena.jobs.job import JobOutput, JobRef


def get_stranger_indices(public_count: int, owner_count: int, is_reference: bool) -> range:
    """Return the public rows that a stranger samples from.

    References get a disjoint range if `public_count` is at least twice `owner_count`.
    """
    if public_count < 2 * owner_count:
        return range(public_count)
    boundary = max(owner_count, public_count // 3)
    return range(boundary) if is_reference else range(boundary, public_count)


def train_stranger(
    context: JobContext, training: TrainingConfig, is_reference: bool
) -> JobOutput[ModelRecord]:
    """Train on as many labelled public rows as the owner has, with a randomized recipe."""
    data = context.data
    indices = get_stranger_indices(data.labelled_public_count, len(data.owner), is_reference)
    permutation = torch.randperm(len(indices), generator=context.rng, device=context.device)
    split = data.public[indices.start + permutation[: len(data.owner)]]
    return _make_output(context, training.make_varied_trainer(context, context.seed).train(split))


def train_twin(context: JobContext, training: TrainingConfig) -> JobOutput[ModelRecord]:
    """Train with the victim's data and recipe, from another seed."""
    trainer = training.make_trainer(context, context.seed)
    return _make_output(context, trainer.train(context.data.owner))


def train_decoy(
    context: JobContext, training: TrainingConfig, stranger: JobRef[ModelRecord], query_count: int
) -> JobOutput[ModelRecord]:
    """Extract `stranger` from `query_count` answers, using only probabilities if it has them."""
    inputs = context.data.draw(query_count, context.rng)
    answer = context.load_artifact(stranger).answer(inputs)
    if Access.PROBS in answer.fields:
        answer = answer.only({Access.PROBS})
    return _make_output(
        context, training.make_varied_trainer(context, context.seed).imitate(inputs, answer)
    )


def _make_output(context: JobContext, model: Model) -> JobOutput[ModelRecord]:
    return JobOutput(ModelRecord(accuracy=measure_accuracy(context, model)), {"model": model})
