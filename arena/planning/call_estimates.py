"""Counts the rows that a plan would send to each external victim, without sending any."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypedDict

import torch

from arena.contracts.answer import Answer
from arena.contracts.data import Inputs
from arena.contracts.defense import Defense
from arena.contracts.errors import InputError
from arena.contracts.model import Model
from arena.external.model import ExternalModel
from arena.jobs import deployment, extraction, key_controls, monitoring, verification
from arena.jobs.context import JobContext, clear_worker_caches
from arena.jobs.isolation import CPU, isolate_global_state
from arena.jobs.job import Job, JobRef
from arena.planning.plan import ExternalVictim, Plan

FIRST_CALL_ROWS = 32
VERIFIER_JOBS = (
    verification.prepare_verifier,
    verification.score_suspects,
    key_controls.prepare_key_verifier,
    key_controls.score_by_keys,
)


class CallEstimate(TypedDict):
    """The rows that a run would send to one external victim, if no call fails."""

    victim: str
    min_calls: int
    """The uncached rows that are certain to be sent."""
    upper_bound: int
    """Equal to `min_calls` if that is exact. It assumes that defenses, verifiers and monitors
    query only the task's rows and the clients' queries, as the built-in ones do."""
    earlier_calls: int
    """The rows that earlier runs sent, which count towards `max_calls`."""
    max_calls: int | None


@dataclass
class _RowSets:
    certain: set[bytes] = field(default_factory=set)
    possible: set[bytes] = field(default_factory=set)
    unknown_count: int = 0
    """The queries that depend on earlier answers."""


class _FirstQuery(BaseException):
    """Stops an attack at its first query. It is not an `Exception`, which an attack might catch."""


class _QueryInterceptor(Model):
    def answer(self, inputs: Inputs) -> Answer:
        raise _FirstQuery(inputs)


class _InterceptingContext(JobContext):
    """A context in which every deployment is an undefended `_QueryInterceptor`."""

    def load_artifact(self, ref: JobRef[Any], name: str = "model") -> Any:
        return (Defense(), None) if name == "secret" else _QueryInterceptor()


def estimate_calls(
    plan: Plan, pending_jobs: list[Job], device: torch.device | None
) -> list[CallEstimate]:
    """Return an estimate for each external victim. `device` is `None` if it is not local."""
    row_sets: dict[str, _RowSets] = {}
    estimates = []
    try:
        for victim in plan.external_victims:
            rows = row_sets.setdefault(victim.model.counter.name, _RowSets())
            if jobs := list(_select_jobs(plan, victim, pending_jobs)):
                _RowCollector(plan, victim.model, rows, device).add_jobs(jobs)
    finally:
        clear_worker_caches()
    # Victims with the same prediction function share their counter.
    for label, model in {victim.label: victim.model for victim in plan.external_victims}.items():
        rows = row_sets[model.counter.name]
        estimates.append(
            CallEstimate(
                victim=label,
                min_calls=len(rows.certain),
                upper_bound=len(rows.certain | rows.possible) + rows.unknown_count,
                earlier_calls=model.counter.read_count(),
                max_calls=model.policy.max_calls,
            )
        )
    return estimates


def describe_exceeded_cap(estimate: CallEstimate) -> str | None:
    """Return why the run is certain to exceed `max_calls`, or `None` if it may not."""
    required_count = estimate["earlier_calls"] + estimate["min_calls"]
    max_calls = estimate["max_calls"]
    if max_calls is None or not estimate["min_calls"] or required_count <= max_calls:
        return None
    return (
        f"This run needs at least {estimate['min_calls']:,} calls to {estimate['victim']}, and "
        f"earlier runs made {estimate['earlier_calls']:,}, but max_calls={max_calls}. Set "
        f"max_calls to at least {required_count}, or use fewer budgets, seeds, monitors or rows."
    )


def validate_external_victims(
    plan: Plan, pending_jobs: list[Job], device: torch.device | None
) -> None:
    """Raise `InputError` if `max_calls` cannot suffice, or if a first answer is invalid."""
    if any(victim.model.policy.max_calls is not None for victim in plan.external_victims):
        for estimate in estimate_calls(plan, pending_jobs, device):
            if message := describe_exceeded_cap(estimate):
                raise InputError(message)
    for victim in plan.external_victims:
        jobs = _select_jobs(plan, victim, pending_jobs)
        if any(job.function is deployment.train_victim for job in jobs):
            inputs = plan.datasets.read_dataset(victim.dataset).test.inputs
            victim.model.answer(inputs[:FIRST_CALL_ROWS], is_first=True)


def _select_jobs(plan: Plan, victim: ExternalVictim, jobs: Iterable[Job]) -> Iterator[Job]:
    for job in jobs:
        labels = plan.graph.labels[job.key].values()
        if job.dataset == victim.dataset and any(x.get("victim") == victim.label for x in labels):
            yield job


class _RowCollector:
    """Adds to `rows` the uncached rows that jobs on one dataset send to `model`."""

    def __init__(
        self, plan: Plan, model: ExternalModel, rows: _RowSets, device: torch.device | None
    ) -> None:
        self._plan, self._model, self._rows, self._device = plan, model, rows, device
        self._first_query_sizes: dict[object, int] = {}
        self._visited: set[object] = set()

    def add_jobs(self, jobs: list[Job]) -> None:
        context = self._make_context(jobs[0])
        certain_splits, possible_splits = set(), set()
        for job in jobs:
            if job.function in (deployment.train_victim, deployment.deploy_defense):
                certain_splits.add("test")
                if type(job.arguments.get("defense", Defense())).deploy is not Defense.deploy:
                    possible_splits |= {"owner", "verify"}
            elif job.function in VERIFIER_JOBS:
                possible_splits |= {"owner", "verify"}
            elif job.function is monitoring.prepare_monitor:
                certain_splits.add("verify")
                possible_splits.add("owner")
            elif job.function is extraction.run_attack:
                self._rows.unknown_count += job.arguments["budget"] - self._add_first_query(job)
            elif job.function in (monitoring.score_clients, monitoring.score_thief):
                self._add_clients(context, job)
        for name in certain_splits | possible_splits:
            self._add_inputs(getattr(context.data, name).inputs, is_certain=name in certain_splits)

    def _add_inputs(self, inputs: Inputs, *, is_certain: bool) -> None:
        rows = self._rows.certain if is_certain else self._rows.possible
        rows |= self._model.find_uncached_rows(inputs)

    def _make_context(self, job: Job) -> JobContext:
        return _InterceptingContext(job, self._plan.store, self._device or CPU)

    def _add_first_query(self, job: Job) -> int:
        """Run the attack `job` up to its first query, and return that query's size."""
        key = job.seed, job.arguments["fields"]  # Equal for the defenses that serve equal fields.
        if key not in self._first_query_sizes and self._device is not None:
            self._first_query_sizes[key] = 0
            try:
                # An attack that fails is reported by its job.
                with suppress(Exception), isolate_global_state(job.seed, self._device):
                    job.function(self._make_context(job), **job.arguments)
            except _FirstQuery as query:
                self._add_inputs(query.args[0], is_certain=True)
                self._first_query_sizes[key] = len(query.args[0])
        return self._first_query_sizes.get(key, 0)

    def _add_clients(self, context: JobContext, job: Job) -> None:
        clients, theft = job.arguments["clients"], job.arguments.get("theft")
        query_count = job.arguments.get("query_count") or job.arguments["budget"]
        if not job.arguments["fields"]:
            return
        # The clients of a thief that leaves part of its budget unused are sampled again.
        if (
            theft
            and job.arguments["account_count"] == 1
            and self._add_first_query(self._plan.graph.jobs[theft.key]) == query_count
        ):
            return
        if (key := (clients.clients, query_count, theft is None)) in self._visited:
            return
        self._visited.add(key)
        if self._device is None or (theft and context.data.capacity is None):
            self._rows.unknown_count += len(clients.clients) * query_count
        elif theft is None:
            for query in clients.generate_queries(context, query_count):
                self._add_inputs(query.inputs, is_certain=True)
        elif query_count not in self._visited:
            self._visited.add(query_count)
            self._add_inputs(context.data.public.inputs, is_certain=False)
            self._add_inputs(clients.make_shifted_pool(context), is_certain=False)
