"""Simulates the benign clients on which monitors are calibrated and tested."""

import math
from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.data import Inputs, select_rows
from arena.contracts.oracle import Transcript
from arena.jobs.context import JobContext
from arena.jobs.deployment import DeploymentRecord, make_service_loader
from arena.jobs.job import JobRef
from arena.jobs.monitor_windows import get_window_shape
from arena.tables.raw import ClientKind

SKEWED_FRACTION = 0.3
"""The fraction of the classes, or of the inputs, that a skewed client uses, if that suffices."""
REPEATED_FRACTION = 0.1
SHIFTED_POOL_SEED = 0


class Client(NamedTuple):
    role: str
    kind: ClientKind
    number: int
    seed: int


class ClientQueries(NamedTuple):
    inputs: Inputs
    public_indices: Tensor | None
    """The indices of `inputs` in the public split; `None` if they are not public inputs."""
    rng: torch.Generator


@dataclass(frozen=True)
class BenignClients:
    """The benign clients of one deployment."""

    deployment: JobRef[DeploymentRecord]
    public_answers: JobRef[None] | None
    """A stateless deployment's answers to all public inputs; `None` to answer each client."""
    clients: tuple[Client, ...]
    shifted_pool_size: int | None = None
    """If set, shifted clients sample from this many shifted inputs, the same for every seed."""

    def generate_transcripts(
        self, context: JobContext, query_count: int, fields: Set[Access]
    ) -> Iterator[Transcript]:
        """Yield the transcript of each of `clients`. Without `fields`, no query is answered."""
        load_service, answers = make_service_loader(context, self.deployment), None
        if self.public_answers and not context.load_record(self.deployment)["is_stateful"]:
            answers = context.load_artifact(self.public_answers, "answers")
        for inputs, public_indices, rng in self.generate_queries(context, query_count):
            if not fields:
                yield Transcript(inputs, Answer())
            elif answers is None or public_indices is None:
                yield Transcript(inputs, load_service().answer_queries(inputs, rng))
            else:
                yield Transcript(inputs, answers[public_indices])

    def generate_queries(self, context: JobContext, query_count: int) -> Iterator[ClientQueries]:
        """Yield the windows that a monitor reads of each client's `query_count` queries."""
        data, shifted_pool = context.data, None
        window_count, length = get_window_shape(query_count, data.capacity)
        for client in self.clients:
            rng = context.make_generator(client.seed)
            if data.capacity is None:
                yield ClientQueries(data.draw(query_count, rng), None, rng)
            elif client.kind is ClientKind.SHIFTED and self.shifted_pool_size:
                if shifted_pool is None:
                    shifted_pool = self.make_shifted_pool(context)
                windows = [
                    torch.randperm(len(shifted_pool), generator=rng, device=rng.device)[:length]
                    for _ in range(window_count)
                ]
                yield ClientQueries(select_rows(shifted_pool, torch.cat(windows)), None, rng)
            else:
                indices = torch.cat(
                    [
                        sample_query_indices(context, client.kind, length, rng)
                        for _ in range(window_count)
                    ]
                )
                inputs = select_rows(data.public.inputs, indices)
                if client.kind is ClientKind.SHIFTED:
                    yield ClientQueries(data.modality.perturb_inputs(inputs, rng), None, rng)
                else:
                    yield ClientQueries(inputs, indices, rng)

    def make_shifted_pool(self, context: JobContext) -> Inputs:
        """Return at most `shifted_pool_size` perturbed public inputs."""
        data, rng = context.data, context.make_generator(SHIFTED_POOL_SEED)
        row_count = min(self.shifted_pool_size or len(data.public), len(data.public))
        return data.modality.perturb_inputs(data.draw(row_count, rng), rng)


def sample_query_indices(
    context: JobContext, kind: ClientKind, query_count: int, rng: torch.Generator
) -> Tensor:
    """Return the indices in the public split of the queries of a client of `kind`."""
    indices = torch.randperm(len(context.data.public), generator=rng, device=rng.device)
    if kind is ClientKind.SKEWED:
        indices = indices[_sample_skewed_mask(context, query_count, rng)[indices]]
    indices = indices[:query_count]
    if kind is ClientKind.REPEATING:
        positions = torch.arange(len(indices), device=rng.device)
        repeat_draws, source_draws = torch.rand(2, len(indices), generator=rng, device=rng.device)
        earlier_positions = (source_draws * positions).long()
        sources = torch.where(repeat_draws < REPEATED_FRACTION, earlier_positions, positions)
        # A repeat of a repeat resolves to the original query.
        while not torch.equal(sources[sources], sources):
            sources = sources[sources]
        indices = indices[sources]
    return indices


def _sample_skewed_mask(context: JobContext, query_count: int, rng: torch.Generator) -> Tensor:
    """Return a mask of at least `query_count` public rows: a few classes, or a half-space."""
    public, modality = context.data.public, context.data.modality
    if modality.classes and not context.data.unlabelled_count:
        class_ranks = torch.randperm(modality.classes, generator=rng, device=rng.device)
        ranks = class_ranks[public.labels]
        min_rank = math.ceil(SKEWED_FRACTION * modality.classes) - 1
    else:
        features = context.get_derived(
            "public features", lambda: modality.features(public.inputs), lambda value: value.nbytes
        )
        direction = torch.randn(features.shape[1], generator=rng, device=rng.device)
        ranks = (features @ direction).argsort().argsort()
        min_rank = int(SKEWED_FRACTION * len(public))
    return ranks <= ranks.sort().values[:query_count][-1].clamp_min(min_rank)
