"""The state and query log of each of a guard's clients, in bounded memory."""

import sys
from collections import OrderedDict, deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from arena.contracts.answer import Answer
from arena.contracts.data import Modality
from arena.contracts.oracle import Transcript

TENSOR_OVERHEAD_BYTES = 512
CLIENT_OVERHEAD_BYTES = 2048


def count_bytes(value: Any) -> int:
    """Return the approximate memory of `value`, with that of its items and attributes."""
    if isinstance(value, Tensor):
        return value.untyped_storage().nbytes() + TENSOR_OVERHEAD_BYTES
    parts: Any = ()
    if isinstance(value, dict):
        parts = [*value, *value.values()]
    elif isinstance(value, list | tuple | set | frozenset | deque):
        parts = value
    elif hasattr(value, "__dict__") and not (callable(value) or isinstance(value, str)):
        parts = vars(value).values()
    return sys.getsizeof(value) + sum(map(count_bytes, parts))


@dataclass
class Client:
    state: Any = None
    """What `Defense.make_client_state` returned."""
    batches: deque[tuple[Transcript, int]] = field(default_factory=deque)
    """The most recent requests, each with its size in bytes."""
    query_count: int = 0
    log_bytes: int = 0
    total_bytes: int = 0


class ClientMemory:
    """Keeps each client's state and last `max_queries` queries, in about `max_bytes` in total.

    Beyond that, the clients that have been inactive for longest are evicted.
    """

    def __init__(self, modality: Modality, max_queries: int, max_bytes: int) -> None:
        self._modality, self._max_queries, self._max_bytes = modality, max_queries, max_bytes
        self._clients: OrderedDict[Hashable, Client] = OrderedDict()
        self.total_bytes = 0

    def get_state(self, client_id: Hashable) -> Any:
        return self._clients[client_id].state if client_id in self._clients else None

    def record_request(self, client_id: Hashable, state: Any, request: Transcript) -> None:
        """Store the client's `state`, and append a copy of `request` to its log."""
        if state is None and not self._max_queries:
            return
        client = self._clients.setdefault(client_id, Client())
        self._clients.move_to_end(client_id)
        client.state = state
        overhead = CLIENT_OVERHEAD_BYTES + count_bytes(client_id) + count_bytes(state)
        available_bytes = self._max_bytes - overhead
        if self._max_queries:
            self._append_batch(client, request[-self._max_queries :], available_bytes)
        while client.batches and (
            client.query_count - len(client.batches[0][0]) >= self._max_queries
            or client.log_bytes > available_bytes
        ):
            batch, byte_count = client.batches.popleft()
            client.query_count -= len(batch)
            client.log_bytes -= byte_count
        self.total_bytes += overhead + client.log_bytes - client.total_bytes
        client.total_bytes = overhead + client.log_bytes
        while self.total_bytes > self._max_bytes:
            self.remove_client(next(iter(self._clients)))

    def remove_client(self, client_id: Hashable) -> None:
        if client := self._clients.pop(client_id, None):
            self.total_bytes -= client.total_bytes

    def list_batches(self, client_id: Hashable) -> list[Transcript]:
        """Return the client's logged requests, which are never modified afterwards."""
        client = self._clients.get(client_id)
        return [batch for batch, _ in client.batches] if client else []

    def join_batches(self, batches: list[Transcript]) -> Transcript:
        """Return a copy of the last `max_queries` queries of the non-empty `batches`."""
        inputs = self._modality.cat([batch.inputs for batch in batches])
        answer = Answer.cat([batch.answer for batch in batches]).clone()
        return Transcript(inputs, answer)[-self._max_queries :]

    def _append_batch(self, client: Client, request: Transcript, max_bytes: int) -> None:
        """Append a copy of `request`, or of its last rows that fit in `max_bytes`."""
        batch = Transcript(self._modality.cat([request.inputs]), request.answer.clone())
        byte_count = count_bytes(batch)
        if byte_count > max_bytes and len(batch) > 1:
            self._append_batch(client, request[len(request) // 2 :], max_bytes)
            return
        client.batches.append((batch, byte_count))
        client.query_count += len(batch)
        client.log_bytes += byte_count
