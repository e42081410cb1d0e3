"""Black-box access to models: `Oracle` for attacks and `Suspect` for verifiers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.data import Inputs, Modality
from arena.contracts.errors import AccessError, BudgetError
from arena.contracts.query_log import QueryLog


@dataclass(frozen=True)
class Transcript:
    """A client's queries and the answers that it received, in order."""

    inputs: Inputs
    answer: Answer

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, indices: Tensor | slice) -> "Transcript":
        return Transcript(self.inputs[indices], self.answer[indices])

    def sample_in_order(self, max_count: int, seed: int) -> "Transcript":
        """Return a uniform sample of `max_count` queries in order, or all if there are fewer."""
        if len(self) <= max_count:
            return self
        indices = np.random.default_rng(seed).choice(len(self), max_count, replace=False)
        return self[torch.from_numpy(np.sort(indices)).to(self.inputs.device)]


class Oracle:
    """An attack's interface to a service: enforces `budget`, logs queries, exposes `fields`."""

    def __init__(
        self,
        respond: Callable[[Inputs], Answer],
        modality: Modality,
        fields: Iterable[Access],
        budget: int,
    ) -> None:
        self._respond = respond
        self._modality = modality
        self._log = QueryLog(modality)
        self._fields = frozenset(fields)
        self._budget = budget

    @property
    def fields(self) -> frozenset[Access]:
        """The fields that `query` returns."""
        return self._fields

    @property
    def budget(self) -> int:
        """The maximum number of queries. A repeated input counts each time."""
        return self._budget

    @property
    def remaining(self) -> int:
        """The number of queries left in the budget."""
        return self._budget - self._log.query_count

    def query(self, inputs: Inputs) -> Answer:
        """Answer `inputs`. If they exceed `remaining`, answer none and raise `BudgetError`."""
        if len(inputs) == 0:
            raise ValueError("inputs must not be empty, got len(inputs)=0.")
        if len(inputs) > self.remaining:
            raise BudgetError(
                f"Query budget exceeded: requested {len(inputs)} queries "
                f"with {self.remaining} of {self._budget} left."
            )
        # Copy both ways, because the caller may later modify its inputs or the answer in place.
        logged_inputs = self._modality.cat([inputs])
        if getattr(logged_inputs, "requires_grad", False):
            logged_inputs = logged_inputs.detach()
        answer = self._respond(logged_inputs)
        self._log.append_queries(logged_inputs, answer)
        return answer.only(self._fields).clone()

    def _get_service_log(self) -> Transcript:
        """Return the full transcript. Core only: it includes served fields outside `fields`."""
        if not self._log.query_count:
            raise BudgetError("The attack made no query.")
        return Transcript(*self._log.read_queries())


@dataclass(frozen=True)
class Probe:
    """A reference to the first `n` inputs of the `verify` split.

    A model's answer to a probe is cached across verifiers, and can be read from saved outputs.
    """

    n: int


class Suspect:
    """A verifier's interface to a model: a black box with no budget that exposes only `fields`."""

    def __init__(
        self,
        respond: Callable[[Inputs | Probe], Answer],
        fields: Iterable[Access],
        log: Transcript | None = None,
    ) -> None:
        self._respond = respond
        self._log = log
        self.fields = frozenset(fields)

    def query(self, inputs: Inputs | Probe) -> Answer:
        """Return the model's answer to `inputs`, a batch or a `Probe`."""
        return self._respond(inputs).only(self.fields).clone()

    @property
    def log(self) -> Transcript:
        """The service's transcript of the client that this suspect is tested against."""
        if self._log is None:
            raise AccessError("Reading `suspect.log` requires `reads_log = True` on the verifier.")
        return self._log
