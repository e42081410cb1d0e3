"""Defenses, which control how the deployed model is trained and how it answers queries."""

import copy
import dataclasses
from collections.abc import Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.component import Component
from arena.contracts.data import Inputs, Modality, Split
from arena.contracts.model import Model

if TYPE_CHECKING:
    from arena.training.trainer import Objective, Trainer


@dataclass(frozen=True, kw_only=True)
class Owner:
    """The context passed to `Defense.deploy`."""

    modality: Modality
    data: Split
    victim: Model
    """The undefended victim. Shared between jobs: copy it before modifying it."""
    trainer: "Trainer"
    rng: torch.Generator
    ready_made: bool = False
    """Whether `victim` is pretrained, in which case `train` fine-tunes a copy of it."""
    verify: Split | None = None
    """Labelled rows that `victim` was not trained on; `None` for a thief's shadow deployment."""
    auxiliary: Inputs | None = None

    def train(self, objective: "Objective", **options: Any) -> Model:
        """Train a model on `objective`, with the victim's initial weights and batch order.

        `options` are passed to `Trainer.fit`.
        """
        if self.ready_made:
            options.setdefault("model", copy.deepcopy(self.victim))
        return self.trainer.fit(self.data.inputs, objective, **options)


@dataclass(frozen=True)
class Deployment:
    """A model served through a defense."""

    defense: "Defense"
    model: Model
    key: Any = None
    """The owner's secret key, of the kind declared in `defense.makes_key`."""
    state: Any = None
    """The current client's state, from `Defense.make_client_state`. `respond` may modify it."""

    def open_client(self, rng: torch.Generator) -> "Deployment":
        """Return this deployment with the state of a new client. The model and key are shared."""
        state = self.defense.make_client_state(self, rng)
        return self if state is None else dataclasses.replace(self, state=state)

    def answer(self, inputs: Inputs, rng: torch.Generator) -> Answer:
        """Return the defense's response to `inputs`, restricted to `defense.serves`.

        Unless this deployment comes from `open_client`, each call is a new client's first.
        """
        client = self.open_client(rng) if self.state is None else self
        with torch.no_grad():
            answer = self.defense.respond(client, inputs, rng)
        return answer.only(answer.fields & self.defense.serves)


class Defense(Component):
    """A countermeasure against model extraction.

    Override `serve` to modify answers, `respond` to also read the queries, or `deploy` to train.
    """

    kind = "defense"
    serves: ClassVar[Set[Access]] = frozenset(Access)
    """The fields returned to clients. A defense that alters probabilities serves no embedding."""
    access: ClassVar[Set[Access]] = frozenset()
    """The fields that the model must output, such as `LABEL` if the defense needs classes."""
    makes_key: ClassVar[str | None] = None
    """The kind of `Deployment.key`, matched against `Verifier.needs_key`."""
    has_random_key: ClassVar[bool] = True
    """Whether keys differ between seeds. If not, they are no controls for a pretrained victim."""
    trains: ClassVar[bool] = False
    """Whether the defense trains a model, and therefore requires a backbone."""

    def deploy(self, owner: Owner) -> Deployment:
        """Create the deployment, once per seed. The default serves the undefended victim."""
        return Deployment(self, owner.victim)

    def draw_key(self, deployment: Deployment, rng: torch.Generator) -> Any:
        """Return another key for `deployment.model`, or `None` if keys depend on the training.

        Given the rest of the deployment, it must have the distribution of `deployment.key` and be
        independent of it. A `KeyVerifier` then has such keys as its controls.
        """
        return None

    def make_client_state(self, deployment: Deployment, rng: torch.Generator) -> Any:
        """Return the mutable state of a new client, or `None` if the defense is stateless."""
        return None

    def respond(self, deployment: Deployment, inputs: Inputs, rng: torch.Generator) -> Answer:
        """Answer `inputs`. Runs under `torch.no_grad()`; use `torch.enable_grad()` if needed."""
        answer = deployment.model.answer(inputs)
        return answer if type(self).serve is Defense.serve else self.serve(answer, rng)

    def serve(self, answer: Answer, rng: torch.Generator) -> Answer:
        """Transform the model's `answer` before it is returned to the client."""
        if type(self).serve is Defense.serve and type(self).respond is not Defense.respond:
            raise TypeError(
                f"{type(self).__name__} alters answers in respond(), so serve() cannot apply it. "
                "Call deploy(owner).answer(inputs, rng)."
            )
        return answer
