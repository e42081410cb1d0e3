"""Query monitors, which score transcripts."""

from abc import abstractmethod
from collections.abc import Set
from dataclasses import dataclass
from typing import ClassVar

import torch

from arena.contracts.access import Access
from arena.contracts.component import Component
from arena.contracts.data import Inputs, Modality, Split
from arena.contracts.defense import Deployment
from arena.contracts.judge import Judge
from arena.contracts.oracle import Transcript


@dataclass(frozen=True, kw_only=True)
class Watch:
    """The context passed to `Monitor.prepare`."""

    modality: Modality
    deployment: Deployment
    benign: Transcript
    """A sample of benign traffic: the `verify` inputs, with the deployment's answers."""
    data: Split
    """The owner's training data."""
    rng: torch.Generator
    auxiliary: Inputs | None = None


class Monitor(Component):
    """A detector of extraction attacks in a client's transcript."""

    kind = "monitor"
    access: ClassVar[Set[Access]] = frozenset({Access.LABEL})
    """The answer fields that the monitor requires in a transcript."""
    optional: ClassVar[Set[Access]] = frozenset()
    """Additional answer fields that the monitor reads if the defense serves them."""

    @abstractmethod
    def prepare(self, watch: Watch) -> Judge[Transcript]:
        """Fit the monitor to benign traffic and return its judge. Called once per deployment.

        The judge is also called on transcript prefixes, as short as one query.
        """
