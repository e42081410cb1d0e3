"""Selects the verifier, the fields that it reads and its reference models."""

from collections.abc import Sequence, Set
from typing import Any

from arena.cache.hashing import hash_values
from arena.contracts.access import Access
from arena.contracts.errors import InputError
from arena.contracts.verifier import Verifier
from arena.ownership.assumption_checks import hash_outputs
from arena.ownership.output_validation import KIND_HINT, ModelOutputs
from arena.planning.compatibility import format_fields, get_readable_fields
from arena.registry.resolver import ComponentResolver


def find_shared_fields(models: Sequence[ModelOutputs]) -> frozenset[Access]:
    """Return the fields that all `models` have; scores on different fields are not comparable."""
    shared_fields = frozenset(Access)
    for model in models:
        if not shared_fields & model.fields:
            raise InputError(
                f"{model.name} was read as {format_fields(model.fields)}, and the preceding "
                f"models share only {format_fields(shared_fields)}. {KIND_HINT}"
            )
        shared_fields &= model.fields
    return shared_fields


def find_claim_fields(models: Sequence[ModelOutputs], shared_fields: Set[Access]) -> Set[Access]:
    """Return the fields that a verifier is prepared on; `models` are deployments and references.

    They include probabilities even if a suspect has only labels, and are equal for all deployments.
    """
    if Access.LABEL in shared_fields and all(model.probs is not None for model in models):
        return {*shared_fields, Access.PROBS}
    return shared_fields


def choose_default_verifier(
    resolver: ComponentResolver, shared_fields: Set[Access], has_references: bool
) -> str:
    """Return the name of the applicable verifier with the highest positive `preference`."""
    verifier_classes: dict[str, Any] = resolver.registry.classes["verifier"]
    candidates = [
        (cls.preference, name)
        for name, cls in verifier_classes.items()
        if cls.access <= shared_fields and (has_references or not cls.references)
    ]
    if not candidates or max(candidates)[0] <= 0:
        raise InputError(
            f"No default verifier reads {format_fields(shared_fields)}: specify --verifier."
        )
    return max(candidates)[1]


def resolve_verifier_fields(
    verifier: Verifier, models: Sequence[ModelOutputs], shared_fields: Set[Access]
) -> Set[Access]:
    """Return the `shared_fields` that `verifier` reads, or raise if one of `models` lacks any."""
    fields = get_readable_fields(verifier, shared_fields)
    missing_fields = verifier.access - shared_fields
    if not missing_fields and not fields:
        missing_fields = verifier.optional
    if missing_fields:
        incomplete_model = next(model for model in models if not missing_fields <= model.fields)
        raise InputError(
            f"The verifier '{verifier.name}' reads {format_fields(missing_fields)}, and "
            f"{incomplete_model.name} was read as {format_fields(incomplete_model.fields)}. "
            f"{KIND_HINT}"
        )
    return fields


def hold_out_references(
    models: Sequence[ModelOutputs], reference_count: int, fields: Set[Access], seed: int
) -> tuple[list[ModelOutputs], list[ModelOutputs]]:
    """Split `models` into `reference_count` references and the remaining models.

    The selection hashes `seed` and the outputs, so it is independent of file names and order.
    """
    shuffled = sorted(models, key=lambda model: hash_values(seed, hash_outputs(model, fields)))
    references = shuffled[:reference_count]
    reference_ids = set(map(id, references))
    return references, [model for model in models if id(model) not in reference_ids]
