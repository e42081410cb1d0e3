"""Ownership verifiers, which score suspect models."""

from abc import abstractmethod
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from arena.contracts.access import Access
from arena.contracts.component import Component
from arena.contracts.data import Inputs, Modality, Split
from arena.contracts.defense import Deployment
from arena.contracts.judge import Judge
from arena.contracts.oracle import Probe, Suspect

if TYPE_CHECKING:
    from arena.training.trainer import Trainer


@dataclass(frozen=True, kw_only=True)
class Claim:
    """The context passed to `Verifier.prepare`: the owner's models and data."""

    modality: Modality
    deployment: Deployment
    victim: Suspect
    """The deployed model with every field exposed and no output perturbation by the defense."""
    data: Split
    """The owner's training data."""
    verify: Split
    trainer: "Trainer"
    """The victim's backbone and recipe, with a seed specific to this verifier."""
    rng: torch.Generator
    strangers: Sequence[Suspect] = ()
    """Reference models trained on other data, if the verifier sets `references`."""
    twins: Sequence[Suspect] = ()
    """Reference models trained like the victim with other seeds, if it sets `references`."""
    auxiliary: Inputs | None = None

    def probe(self, n: int | None = None) -> Probe:
        """Return a probe of the first `n` inputs of `verify`; all if `n` is `None` or too large."""
        return Probe(len(self.verify) if n is None else min(n, len(self.verify)))


class Verifier(Component):
    """A test of whether a suspect model was copied from the deployed one."""

    kind = "verifier"
    access: ClassVar[Set[Access]] = frozenset({Access.LABEL})
    """The answer fields that the verifier requires from a suspect."""
    optional: ClassVar[Set[Access]] = frozenset()
    """Additional answer fields that the verifier reads if the task's models output them."""
    needs_key: ClassVar[str | None] = None
    """The required `Defense.makes_key`; `None` to run against every defense."""
    references: ClassVar[bool] = False
    """Whether the verifier uses `Claim.strangers` and `Claim.twins`."""
    reads_log: ClassVar[bool] = False
    """Whether the judge reads `suspect.log`. If so, null models are scored per thief's log."""
    log_access: ClassVar[Set[Access]] = frozenset(Access)
    """The served fields that `suspect.log` keeps. Each is stored for every control and log."""
    preference: ClassVar[int] = 0
    """`arena verify` defaults to the applicable verifier with the highest preference above 0."""

    @abstractmethod
    def prepare(self, claim: Claim) -> Judge[Suspect]:
        """Run the suspect-independent computation and return the judge. Called once per deployment.

        The judge is pickled with its closure, so capture tensors rather than `claim`. It may
        keep `claim.victim` and the references, to query them on `suspect.log.inputs`.
        """


class KeyVerifier(Verifier):
    """A verifier that scores many keys at once, without receiving the index of the deployed one.

    If the defense implements `draw_key`, the controls are other keys on the victim's own model.
    """

    @abstractmethod
    def prepare_keys(self, claim: Claim, keys: Sequence[Any]) -> Callable[[Suspect], Tensor]:
        """Return a function from a suspect to its score for each of `keys`: [len(keys)].

        It must read neither `claim.deployment.key` nor the answers in `suspect.log`, which are
        withheld where keys are the controls.
        """

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        score_keys = self.prepare_keys(claim, [claim.deployment.key])
        return lambda suspect: float(score_keys(suspect)[0])
