"""Distributes a thief's queries over several accounts of a service."""

from collections.abc import Callable

import torch
from torch import Tensor

from arena.contracts.answer import Answer
from arena.contracts.data import Inputs, select_rows
from arena.jobs.context import JobContext
from arena.jobs.deployment import DeploymentRecord, Service, make_service_loader
from arena.jobs.job import JobRef


def get_account_indices(account: int, account_count: int, query_count: int) -> Tensor:
    """Return the indices of the queries that `account` sends: query i uses account i mod count."""
    return torch.arange(account, query_count, account_count, device="cpu")


class AccountRouter:
    """Sends consecutive queries through `account_count` services in turn."""

    def __init__(self, load_service: Callable[[], Service], account_count: int) -> None:
        self._load_service, self._account_count = load_service, account_count
        self._services: dict[int, Service] = {}
        self._query_count = 0

    def answer_queries(self, inputs: Inputs, rng: torch.Generator) -> Answer:
        if self._account_count == 1:
            return self._get_service(0).answer_queries(inputs, rng)
        answers, row_indices = [], []
        for offset in range(min(self._account_count, len(inputs))):
            service = self._get_service((self._query_count + offset) % self._account_count)
            indices = get_account_indices(offset, self._account_count, len(inputs)).to(rng.device)
            answers.append(service.answer_queries(select_rows(inputs, indices), rng))
            row_indices.append(indices)
        self._query_count += len(inputs)
        return Answer.cat(answers)[torch.cat(row_indices).argsort()]

    def _get_service(self, account: int) -> Service:
        if account not in self._services:
            self._services[account] = self._load_service()
        return self._services[account]


def load_account_router(
    context: JobContext, ref: JobRef[DeploymentRecord], account_count: int
) -> AccountRouter:
    """Return the deployment `ref`, to which each account is a separate client."""
    return AccountRouter(make_service_loader(context, ref), account_count)
