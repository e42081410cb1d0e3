"""Detects violations of the ownership test's assumptions that are visible in the outputs."""

from collections.abc import Iterator, Sequence, Set

import numpy as np
import torch
import xxhash

from arena.contracts.access import Access
from arena.contracts.errors import InputError
from arena.ownership.output_validation import ModelOutputs

_AGREEMENT_SAMPLE_ROWS = 200


def hash_outputs(model: ModelOutputs, fields: Set[Access]) -> str:
    """Return a content hash of the `fields` of `model`."""
    hasher = xxhash.xxh3_128()
    for field in sorted(fields):
        hasher.update(np.ascontiguousarray(getattr(model, field)).data)
    return hasher.hexdigest()


def require_distinct_models(
    owner_and_suspects: Sequence[ModelOutputs],
    null_models: Sequence[ModelOutputs],
    fields: Set[Access],
) -> None:
    """Raise `InputError` if one of `null_models` is repeated or is in `owner_and_suspects`.

    Either would invalidate the p-value. `null_models` are all the other models.
    """

    def get_identity_keys(model: ModelOutputs) -> list[object]:
        # Distinct accurate models may have identical labels, but not identical real-valued outputs.
        if fields - {Access.LABEL}:
            return [model.source_id, hash_outputs(model, fields)]
        return [model.source_id]

    models_by_key = {key: model for model in owner_and_suspects for key in get_identity_keys(model)}
    for model in null_models:
        for key in get_identity_keys(model):
            if models_by_key.setdefault(key, model) is not model:
                raise InputError(
                    f"{model.name} is the same as {models_by_key[key].name}. Each control, "
                    "independent model and reference model must be a different model, passed once."
                )


def require_nonconstant_outputs(owner: ModelOutputs, fields: Set[Access]) -> None:
    """Raise `InputError` if all `fields` of `owner` are constant, and so cannot identify a copy."""
    if all((values == values[0]).all() for values in (getattr(owner, field) for field in fields)):
        raise InputError(
            f"All rows of {owner.name} are identical. Constant outputs cannot identify a copy."
        )


def collect_warnings(
    owner: ModelOutputs,
    suspects: Sequence[ModelOutputs],
    independent_models: Sequence[ModelOutputs],
    controls: Sequence[ModelOutputs],
    fields: Set[Access],
) -> Iterator[str]:
    """Yield a warning for each sign that the models do not calibrate the test validly."""
    if Access.EMBEDDING in fields and not controls:
        dimensions = {
            model.embedding.shape[1] for model in independent_models if model.embedding is not None
        }
        for model in suspects:
            embedding = model.embedding
            if dimensions and embedding is not None and embedding.shape[1] not in dimensions:
                yield (
                    f"No independent model has the embedding dimension of {model.name} "
                    f"({embedding.shape[1]}), and scores depend on the dimension."
                )
    if fields - {Access.EMBEDDING}:
        owner_labels = np.asarray(owner.label)
        chance_level_names = [
            model.name
            for model in (*suspects, *independent_models, *controls)
            if _has_chance_agreement(owner_labels, model)
        ]
        if chance_level_names:
            yield (
                f"{len(chance_level_names)} model(s), such as {chance_level_names[0]}, agree with "
                "the owner no more than by chance: check the order of their rows and classes."
            )
        identical_names = [
            model.name
            for model in independent_models
            if np.array_equal(owner_labels, np.asarray(model.label))
        ]
        if identical_names:
            yield (
                f"{len(identical_names)} independent model(s), such as {identical_names[0]}, "
                "predict exactly the owner's labels. Check that these are the models' predictions "
                "and not the true labels, or use harder inputs."
            )


def compute_agreement(first: ModelOutputs, second: ModelOutputs, fields: Set[Access]) -> float:
    """Return the agreement of two models: 1 if they are equal, and about 0 if they are unrelated.

    It is Cohen's kappa of the labels. If `fields` has only embeddings, it is the correlation of
    the inner products between distinct rows.
    """
    if fields - {Access.EMBEDDING}:
        first_labels, second_labels = np.asarray(first.label), np.asarray(second.label)
        chance_rate = _compute_chance_rate(first_labels, second_labels)
        agreement_rate = (first_labels == second_labels).mean()
        return float((agreement_rate - chance_rate) / max(1 - chance_rate, 1e-9))
    row_step = max(first.row_count // _AGREEMENT_SAMPLE_ROWS, 1)
    inner_products = []
    for model in (first, second):
        embedding = model.get_tensor(Access.EMBEDDING)[::row_step].double()
        embedding = embedding - embedding.mean(0)
        inner_products.append((embedding @ embedding.T).triu(1).flatten())
    return float(torch.cosine_similarity(inner_products[0], inner_products[1], dim=0, eps=1e-100))


def _compute_chance_rate(first_labels: np.ndarray, second_labels: np.ndarray) -> float:
    """Return the expected fraction of equal labels if the rows were paired at random."""
    class_sizes = np.bincount(first_labels, minlength=second_labels.max() + 1)
    return float(class_sizes[second_labels].mean() / len(first_labels))


def _has_chance_agreement(owner_labels: np.ndarray, model: ModelOutputs) -> bool:
    """Return whether agreement with `owner_labels` is at most 2 standard errors above chance."""
    model_labels = np.asarray(model.label)
    chance_rate = _compute_chance_rate(owner_labels, model_labels)
    standard_error = (chance_rate * (1 - chance_rate) / len(owner_labels)) ** 0.5
    return bool((owner_labels == model_labels).mean() <= chance_rate + 2 * standard_error)
