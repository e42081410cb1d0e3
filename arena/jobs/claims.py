"""Builds the `Claim` that a verifier receives, in a tournament, `arena check` or `arena verify`."""

from collections.abc import Callable, Sequence, Set
from typing import TypeAlias

import torch

from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.data import Inputs, Modality, Split
from arena.contracts.defense import Deployment
from arena.contracts.oracle import Probe, Suspect
from arena.contracts.verifier import Claim
from arena.training.trainer import Trainer

Responder: TypeAlias = Callable[[Inputs | Probe], Answer]
"""Returns one model's answers to a batch of inputs or to a probe."""


def build_claim(
    *,
    modality: Modality,
    deployment: Deployment,
    owner_data: Split,
    verify_data: Split,
    trainer: Trainer,
    rng: torch.Generator,
    victim: Responder,
    strangers: Sequence[Responder] = (),
    twins: Sequence[Responder] = (),
    fields: Set[Access] | None = None,
    auxiliary: Inputs | None = None,
) -> Claim:
    """Return a claim in which `victim`, `strangers` and `twins` are wrapped as suspects.

    These models belong to the owner, so they reveal all of `fields` (by default
    `modality.fields`), whatever the verifier declares, and they have no query log.
    """
    visible_fields = modality.fields if fields is None else fields
    return Claim(
        modality=modality,
        deployment=deployment,
        victim=Suspect(victim, visible_fields),
        data=owner_data,
        verify=verify_data,
        trainer=trainer,
        rng=rng,
        strangers=[Suspect(responder, visible_fields) for responder in strangers],
        twins=[Suspect(responder, visible_fields) for responder in twins],
        auxiliary=auxiliary,
    )
