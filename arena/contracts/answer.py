"""A service's response to a batch of queries."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from arena.contracts.access import Access
from arena.contracts.errors import AccessError


class Answer:
    """Output tensors with one row per query. Reading an absent field raises `AccessError`.

    If `probs` is given without `label`, `label` defaults to the argmax of `probs`.
    """

    def __init__(
        self,
        *,
        label: Tensor | None = None,
        probs: Tensor | None = None,
        embedding: Tensor | None = None,
    ) -> None:
        if label is None and probs is not None:
            label = probs.argmax(1)
        tensors = {Access.LABEL: label, Access.PROBS: probs, Access.EMBEDDING: embedding}
        self._fields = {field: value for field, value in tensors.items() if value is not None}

    @classmethod
    def _from_fields(cls, fields: dict[Access, Tensor]) -> "Answer":
        answer = cls()
        answer._fields = fields
        return answer

    @classmethod
    def cat(cls, answers: Sequence["Answer"]) -> "Answer":
        """Concatenate `answers` along the row dimension."""
        if len(answers) == 1:
            return answers[0]
        return cls._from_fields(
            {
                field: torch.cat([answer.read(field) for answer in answers])
                for field in answers[0]._fields
            }
        )

    @property
    def fields(self) -> frozenset[Access]:
        """The fields that this answer contains."""
        return frozenset(self._fields)

    @property
    def label(self) -> Tensor:
        """Class indices, int64 [n]."""
        return self.read(Access.LABEL)

    @property
    def probs(self) -> Tensor:
        """Class probabilities, float32 [n, classes]."""
        return self.read(Access.PROBS)

    @property
    def embedding(self) -> Tensor:
        """Activations of the last hidden layer, float32 [n, width]."""
        return self.read(Access.EMBEDDING)

    def read(self, field: Access) -> Tensor:
        """Return the tensor of `field`, or raise `AccessError` if it is absent."""
        if field not in self._fields:
            available_fields = ", ".join(self._fields) if self._fields else "none"
            raise AccessError(
                f"The answer has no field '{field}' (available: {available_fields}). "
                "A field must be in both the component's `access` and the defense's `serves`."
            )
        return self._fields[field]

    def only(self, fields: Iterable[Access]) -> "Answer":
        """Return an answer restricted to `fields`, all of which must be present."""
        return self._from_fields({field: self.read(field) for field in sorted(fields)})

    def clone(self) -> "Answer":
        """Return a detached copy that shares no memory with this answer."""
        return self._from_fields(
            {field: value.detach().clone() for field, value in self._fields.items()}
        )

    def __getitem__(self, indices: Tensor | slice) -> "Answer":
        return self._from_fields({field: value[indices] for field, value in self._fields.items()})

    def __len__(self) -> int:
        return min((len(value) for value in self._fields.values()), default=0)
