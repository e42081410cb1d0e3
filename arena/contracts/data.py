"""A task's data and the batch operations of its modality."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.batching import LazyRowBytes, concatenate_rows
from arena.contracts.errors import InputError
from arena.contracts.lazy_tensor import LazyTensor
from arena.contracts.model import Model
from arena.contracts.recipe import Recipe

Inputs: TypeAlias = Any
"""A batch of inputs: a tensor, or any object with `len()`, `[slice or index tensor]`,
`.to(device)` and `.device`. All other operations are methods of `Modality`."""


def select_rows(inputs: Inputs, indices: Tensor) -> Inputs:
    """Return `inputs[indices]`. For tensors, `index_select` is several times faster than `[]`."""
    return inputs.index_select(0, indices) if isinstance(inputs, Tensor) else inputs[indices]


@dataclass(frozen=True)
class Modality:
    """A task's input type and class count, and the operations on a batch of its inputs.

    The default methods assume float tensors. A subclass adds its dimensions as fields.
    """

    name: ClassVar[str]
    classes: int
    """The number of classes; 0 if models output only embeddings."""
    class_names: tuple[str, ...] = field(default=(), kw_only=True)
    """The name of each class in the user's data; empty if classes are known by their indices."""

    @property
    def fields(self) -> frozenset[Access]:
        """The answer fields that a model of this task can output."""
        return frozenset(Access) if self.classes else frozenset({Access.EMBEDDING})

    def cat(self, batches: Sequence[Inputs]) -> Inputs:
        """Concatenate `batches` into a new batch that shares no writable memory with them."""
        return concatenate_rows(batches, self.pack, self.unpack)

    def features(self, inputs: Inputs) -> Tensor:
        """Return a float vector per input, [n, d], for computing distances between queries."""
        return inputs.flatten(1).float()

    def rows(self, inputs: Inputs) -> Sequence[bytes]:
        """Serialise each input to bytes that are equal if and only if the inputs are equal."""
        if isinstance(inputs, LazyTensor):
            return LazyRowBytes(inputs)
        return [row.tobytes() for row in inputs.detach().cpu().contiguous().numpy()]

    def augment(self, inputs: Inputs, rng: torch.Generator) -> Inputs:
        """Return the augmented training batch. May modify `inputs` in place."""
        return inputs

    def abstract(self, like: Inputs, rng: torch.Generator) -> Inputs:
        """Return `len(like)` valid inputs that are unrelated to the task, for use as triggers."""
        flattened = like.flatten(1)
        source_indices = torch.randint(
            len(flattened), flattened.shape, generator=rng, device=rng.device
        )
        return flattened.gather(0, source_indices).view(like.shape)

    def perturb_inputs(self, inputs: Inputs, rng: torch.Generator) -> Inputs:
        """Return a copy of `inputs` under a mild distribution shift, as a benign client has.

        The default adds Gaussian noise of a quarter of each feature's standard deviation to a
        float tensor, and returns any other batch as it is.
        """
        if not (isinstance(inputs, Tensor) and inputs.is_floating_point()):
            return inputs
        noise = torch.randn(inputs.shape, generator=rng, device=rng.device)
        return inputs + noise * inputs.std(0, correction=0) / 4

    def adopt(self, inputs: Inputs, source: "Modality") -> Inputs:
        """Convert `inputs` from `source` to this modality, or raise `InputError` if unsupported."""
        raise InputError(f"{self.name} tasks cannot use the inputs of another {source.name} task.")

    def parse_inputs(self, values: Any) -> Inputs:
        """Return a batch for `values`, which a guard's caller passes, or raise `InputError`.

        The default converts an array or nested lists to a finite float32 tensor.
        """
        try:
            inputs = (
                values.detach()
                if isinstance(values, Tensor)
                else torch.from_numpy(np.require(values, np.float32, ("C", "W")))
            )
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"inputs must be an array of numbers: {error}.") from None
        inputs = inputs.float().contiguous()
        low, high = map(float, inputs.aminmax()) if inputs.numel() else (0.0, 0.0)
        if not math.isfinite(high - low):
            raise InputError("inputs contain NaN or infinity.")
        self.validate_range(low, high)
        return inputs

    def validate_range(self, low: float, high: float) -> None:
        """Raise `InputError` if `parse_inputs` must refuse values from `low` to `high`."""

    def format_inputs(self, inputs: Inputs) -> Any:
        """Invert `parse_inputs`: return what a suspect's function receives for `inputs`."""
        return inputs.numpy(force=True) if isinstance(inputs, Tensor) else inputs

    def pack(self, inputs: Inputs) -> Any:
        """Return a compact, lossless encoding of `inputs` for the store."""
        return inputs

    def unpack(self, packed: Any) -> Inputs:
        """Decode `packed`, a return value of `pack`."""
        return packed

    def loss(self, model: Model, inputs: Inputs, labels: Tensor) -> Tensor:
        """Return the standard training loss of `model` on a batch, without any defense."""
        return F.cross_entropy(model(inputs).logits, labels)


@dataclass(frozen=True)
class Split:
    """Inputs with their ground-truth labels, int64 [n] (zeros if the task has no classes)."""

    inputs: Inputs
    labels: Tensor

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, indices: Tensor | slice) -> "Split":
        return Split(self.inputs[indices], self.labels[indices])


SPLITS = ("owner", "public", "verify", "test")


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Four disjoint splits, and the metrics computed on `test`.

    A subclass overrides the methods for another metric or for an unbounded query distribution.
    `to` also moves the tensors and models in a subclass's fields to the job's device.
    """

    modality: Modality
    owner: Split
    """The victim's training data."""
    public: Split
    """The strangers' training data. Thieves and benign clients query with its inputs."""
    verify: Split
    """The verifiers' probe inputs, and the monitors' sample of benign traffic."""
    test: Split
    """Used only for the final metrics."""
    backbone: str | None
    """The default backbone of victims and thieves; `None` if no network is trained."""
    budgets: tuple[int, ...]
    """The default query budgets."""
    recipe: Recipe = field(default_factory=Recipe)
    victim: Model | None = None
    """A pretrained victim, used instead of training one."""
    min_utility: float = 0.8
    """The default minimum utility at which a theft counts as useful."""
    notes: tuple[str, ...] = ()
    """Caveats printed with every leaderboard of this task."""
    unlabelled_count: int = 0
    """The number of rows at the end of `public` that have no label. Their `labels` are 0."""

    metric: ClassVar[str] = "accuracy"

    @property
    def capacity(self) -> int | None:
        """The maximum number of inputs that `draw` returns; `None` if unbounded."""
        return len(self.public)

    @property
    def labelled_public_count(self) -> int:
        """The number of rows at the start of `public` whose labels are true."""
        return len(self.public) - self.unlabelled_count

    def draw(self, n: int, rng: torch.Generator) -> Inputs:
        """Sample `n` distinct benign inputs, or `capacity` if that is fewer."""
        permutation = torch.randperm(len(self.public), generator=rng, device=rng.device)
        return select_rows(self.public.inputs, permutation[:n])

    def accuracy(self, answer: Answer) -> float:
        """Return the task's metric for `answer`, a model's output on `test`."""
        return float((answer.label == self.test.labels).double().mean())

    def fidelity(self, answer: Answer, victim: Answer) -> float:
        """Return the agreement between `answer` and `victim`, two models' outputs on `test`."""
        return float((answer.label == victim.label).double().mean())

    def chance(self) -> float:
        """Return the metric of the best constant model: the majority class's fraction of `test`."""
        return float(self.test.labels.bincount().max()) / len(self.test)

    def to(self, device: torch.device) -> Self:
        """Return this dataset with its splits, tensors and models moved to `device`."""
        moved_fields: dict[str, Any] = {}
        for name in (dataset_field.name for dataset_field in dataclasses.fields(self)):
            value = getattr(self, name)
            if isinstance(value, Split):
                moved_fields[name] = Split(value.inputs.to(device), value.labels.to(device))
            elif isinstance(value, Tensor | Model):
                moved_fields[name] = value.to(device)
        return dataclasses.replace(self, **moved_fields)
