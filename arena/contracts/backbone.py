"""Model architectures."""

from abc import abstractmethod
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from arena.contracts.component import Component
from arena.contracts.data import Inputs, Modality
from arena.contracts.download import Download
from arena.contracts.model import Model
from arena.contracts.recipe import Recipe


class KnownTrainingSet:
    """A mixin for the `Modality` of a task whose `owner` split is a supplied victim's training set.

    The other splits of such a task contain none of the rows that the victim was trained on.
    """


class Backbone(Component):
    """A model architecture."""

    kind = "backbone"
    is_differentiable: ClassVar[bool] = False
    """Declares that `build` returns trainable models with input gradients. Otherwise the planner
    builds one to find out."""
    unseeded_parameters: ClassVar[Set[str]] = frozenset()
    """The parameters that change no seed, such as one that pins a revision."""

    def files(self) -> Sequence[Path]:
        """Return the files that `build` reads, such as weights. The cache key hashes them."""
        return ()

    def resolve_revision(self) -> str | None:
        """Return `NAME@VERSION` for weights that the parameters and `files` do not determine.

        It is part of the cache key and of the `methods` table, but of no seed.
        """
        return None

    def get_pinned_parameters(self) -> dict[str, Any]:
        """Return the parameter values with which a guard later gets this `resolve_revision`."""
        return {}

    def validate_support(self, modality: Modality) -> None:
        """Raise `InputError` if `build` cannot work for `modality`, before any job runs.

        The planner calls this after `unfit`. Unlike `unfit`, it may download.
        """

    def list_downloads(self) -> Sequence[Download]:
        """Return the downloads that `build` would make, without fetching or writing."""
        return ()

    @abstractmethod
    def build(self, modality: Modality, inputs: Inputs) -> Model:
        """Return a new model initialised from torch's global generator, which the trainer seeds.

        `inputs` are the training inputs, for computing statistics such as a vocabulary.
        """

    def trained(self, modality: Modality, inputs: Inputs) -> Model | None:
        """Return a pretrained model to use as the victim, or `None` to train one.

        The run is refused unless `excludes_evaluation_rows` returns true, or `modality` is a
        `KnownTrainingSet`.
        """
        return None

    def excludes_evaluation_rows(self) -> bool:
        """Return whether the model of `trained` has seen no row of the task outside `owner`."""
        return False

    def adapt(self, recipe: Recipe) -> Recipe:
        """Return the task's `recipe`, adjusted for this architecture."""
        return recipe

    def compute_loss(
        self, modality: Modality, model: Model, inputs: Inputs, labels: Tensor
    ) -> Tensor:
        """Return the loss that `Trainer.train` minimises on a batch. The default is the task's."""
        return modality.loss(model, inputs, labels)
