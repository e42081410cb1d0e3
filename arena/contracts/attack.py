"""Attacks, and the evasion stages that may follow them."""

from abc import abstractmethod
from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
from pydantic import Field

from arena.contracts.access import Access
from arena.contracts.component import Component
from arena.contracts.data import Inputs, Modality, Split
from arena.contracts.defense import Defense, Deployment, Owner
from arena.contracts.errors import AccessError
from arena.contracts.model import Model
from arena.contracts.oracle import Oracle, Transcript

if TYPE_CHECKING:
    from arena.training.trainer import Trainer

MAX_ACCOUNTS = 1000


@dataclass(frozen=True, kw_only=True)
class Thief:
    """The context passed to `Attack.steal` and `Evasion.evade`."""

    modality: Modality
    pool: Inputs
    """The task's unlabelled public inputs. Shared between jobs: do not modify in place."""
    draw: Callable[[int], Inputs]
    """`draw(n)` samples `n` distinct benign inputs, or the whole pool if it has fewer."""
    trainer: "Trainer"
    rng: torch.Generator
    labelled: Split
    """`Stage.true_labels()` public inputs with their ground-truth labels."""
    auxiliary: Inputs | None = None
    defense: Defense | None = None
    """The defense with its public parameters, if the stage declares `knows_defense`."""
    defense_auxiliary: Inputs | None = None
    """The inputs of the auxiliary task that `defense` names."""

    def deploy_shadow(self, model: Model, data: Split) -> Deployment:
        """Deploy `defense` on the thief's own `model`, which was trained on `data`.

        The key is drawn from the thief's generator, so it is independent of the victim's key.
        """
        if self.defense is None:
            raise AccessError("`deploy_shadow` requires `knows_defense = True` on the stage.")
        owner = Owner(
            modality=self.modality,
            data=data,
            victim=model,
            trainer=self.trainer,
            rng=self.rng,
            auxiliary=self.defense_auxiliary,
        )
        return self.defense.deploy(owner)


class Stage(Component):
    """The base class of attacks and evasions, with the declarations common to both."""

    access: ClassVar[Set[Access]] = frozenset()
    """The required answer fields. The stage is skipped if the defense does not serve them."""
    optional: ClassVar[Set[Access]] = frozenset()
    """Additional answer fields that the stage reads if the defense serves them."""
    trains: ClassVar[bool] = True
    """Whether the stage trains a network. If so, it runs once per backbone in `thieves`."""
    knows_defense: ClassVar[bool] = False
    """Whether the stage reads `Thief.defense` or calls `Thief.deploy_shadow`."""

    def true_labels(self) -> int:
        """Return the number of ground-truth labels that the stage uses.

        The utility is 0 if those labels give the same accuracy without the victim's answers.
        """
        return 0


class Attack(Stage):
    """A method that extracts a model through its API."""

    kind = "attack"
    accounts: int = Field(
        default=1, ge=1, le=MAX_ACCOUNTS, description="Accounts that send the queries in turn."
    )

    @abstractmethod
    def steal(self, oracle: Oracle, thief: Thief) -> Model:
        """Query `oracle` and return the stolen model."""


class Evasion(Stage):
    """A transformation of a stolen model to evade detection, selected as `attack+evasion`."""

    kind = "evasion"

    @abstractmethod
    def evade(self, model: Model, transcript: Transcript, thief: Thief) -> Model:
        """Return the transformed model. `model` is a private copy and may be modified in place.

        `transcript` contains only the fields declared in `access` and `optional`.
        """
