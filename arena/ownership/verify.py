"""Tests whether suspect models were copied from the owner's model; implements `arena verify`."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from arena.contracts.access import Access
from arena.contracts.errors import InputError
from arena.contracts.verifier import Verifier
from arena.ownership.assumption_checks import (
    collect_warnings,
    require_distinct_models,
    require_nonconstant_outputs,
)
from arena.ownership.column_filter import ColumnFilter, ColumnLabels
from arena.ownership.control_checks import require_control_count, require_exchangeable_controls
from arena.ownership.function_runner import read_inputs
from arena.ownership.offline_scorer import OfflineScorer
from arena.ownership.output_loader import OutputLoader, resolve_kind
from arena.ownership.output_validation import ModelOutputs, align_outputs, validate_outputs
from arena.ownership.table_loader import parse_table_options
from arena.ownership.verdicts import (
    Verdicts,
    format_assumption,
    make_control_row,
    make_independent_row,
    make_pool_row,
)
from arena.ownership.verifier_setup import (
    choose_default_verifier,
    find_claim_fields,
    find_shared_fields,
    hold_out_references,
    resolve_verifier_fields,
)
from arena.planning.spec import compute_min_pool_size
from arena.registry.resolver import ComponentResolver
from arena.tables.column_types import Calibration
from arena.workspace import Plugins, load_registry

MAX_VALUES = 1 << 30
MAX_HELD_OUT_REFERENCES = 8
"""The maximum number of independent models that are held out as a verifier's references."""
MIN_SURPLUS_FOR_REFERENCES = 4
"""With fewer surplus independent models, a verifier that needs references is not the default."""


def verify(
    owner: Any,
    suspects: Any,
    independent: Any = (),
    *,
    controls: Any = (),
    references: Any = (),
    verifier: str | Verifier | type[Verifier] | None = None,
    kind: str | None = None,
    inputs: Any = None,
    layer: str | None = None,
    ignore_columns: ColumnLabels = (),
    table_options: Mapping[str, Any] | None = None,
    alpha: float = 0.05,
    seed: int = 0,
    plugins: Plugins = (),
) -> Verdicts:
    """Test whether each suspect was copied from the owner's model.

    With `controls`, the verifier is prepared for the owner's model and for each control, and a
    suspect is accused if the owner's scores it highest. Without them, the result says only whether
    a suspect is closer to the owner's model than the `independent` models are.

    A model is a file of its outputs, an array of them, a mapping from kinds to arrays, or what is
    run on `inputs`: a torch module, any other callable, an ONNX file or `module:function`. Several
    models are a list, a mapping from names to models, or a directory of files.

    Args:
        owner: The model that may have been copied.
        suspects: The possible copies.
        independent: Models known not to derive from `owner`. Without `controls`, a p-value needs
            1 / alpha − 1 of them. With `controls`, they are an optional held-out check.
        controls: At least 1 / alpha − 1 retrainings of `owner`: the same data and recipe with
            other seeds, and never accessible to a suspect's author.
        references: Further independent models, for a verifier that is fitted on them. By default
            they are held out from `independent`. No model is used as both.
        verifier: A selector, class or instance; by default the verifier with the highest
            `preference` that can read these outputs.
        kind: The kind of unnamed arrays and of modules' outputs: `embedding`, `logits`, `probs`
            or `label`.
        inputs: The batch on which to run models, or a file that contains it.
        layer: The name of the submodule whose output is a module's embedding.
        ignore_columns: Columns of saved outputs that are not outputs: their names, or the 1-based
            numbers of columns without a name.
        table_options: The format of all CSV files and workbooks, where it cannot be inferred:
            `header`, `delimiter`, `decimal`, `encoding`, `quoted` and `sheet`.
        alpha: The significance level: the accepted probability of accusing an innocent suspect.
        seed: Seeds the verifier, the row permutation and the selection of references.
        plugins: Python files and component classes to add to the installed ones.
    """
    if not 1e-6 <= alpha < 1:
        raise InputError(f"alpha must be at least 1e-06 and below 1, got alpha={alpha}.")
    default_kind = resolve_kind(kind)
    resolver = ComponentResolver(load_registry(plugins))
    selector = None if verifier is None else resolver.to_selector("verifier", verifier)
    if selector is not None:
        # Reject an invalid selector before loading any outputs.
        resolver.resolve_selector("verifier", selector)
    column_filter = ColumnFilter(ignore_columns)
    options = parse_table_options(table_options or {})
    owners, suspect_models, control_models, independent_models, reference_models = _load_outputs(
        OutputLoader(default_kind, read_inputs(inputs, options), layer, options, column_filter),
        owner=owner,
        suspect=suspects,
        control=controls,
        independent=independent,
        reference=references,
    )
    if len(owners) != 1 or not suspect_models:
        raise InputError(
            f"Expected one owner and at least one suspect, got {len(owners)} owner(s) and "
            f"{len(suspect_models)} suspect(s)."
        )
    (owner_model,) = owners
    required_count = compute_min_pool_size(alpha)
    if control_models:
        require_control_count(len(control_models), required_count, alpha)
    null_models = [*control_models, *independent_models, *reference_models]
    all_models = [owner_model, *suspect_models, *null_models]
    class_count, unshared_labels = align_outputs(all_models)
    column_filter.validate_tables()
    shared_fields = find_shared_fields(all_models)

    surplus_count = len(independent_models) - (0 if control_models else required_count)
    if selector is None:
        has_references = bool(reference_models) or surplus_count >= MIN_SURPLUS_FOR_REFERENCES
        selector = choose_default_verifier(resolver, shared_fields, has_references)
    component: Verifier = resolver.resolve_selector("verifier", selector).component
    fields = resolve_verifier_fields(component, all_models, shared_fields)
    require_nonconstant_outputs(owner_model, fields)
    require_distinct_models([owner_model, *suspect_models], null_models, fields)
    notes = [
        *collect_warnings(owner_model, suspect_models, independent_models, control_models, fields),
        *column_filter.get_notes(),
        *_collect_loading_notes(all_models, unshared_labels, fields),
    ]
    if component.references and not reference_models:
        if not independent_models:
            raise InputError(
                f"The verifier '{component.name}' is fitted on reference models: pass at least "
                "one independent or reference model. Controls are never used as references."
            )
        reference_count = max(min(surplus_count, MAX_HELD_OUT_REFERENCES), 1)
        reference_models, independent_models = hold_out_references(
            independent_models, reference_count, fields, seed
        )
        notes.append(
            f"{len(reference_models)} independent model(s) were held out as references for "
            f"{component.name}."
        )
    elif reference_models and not component.references:
        notes.append(f"{component.name} does not use reference models, so they were ignored.")
        reference_models = []
    deployments = [owner_model, *control_models]
    if control_models:
        require_exchangeable_controls(deployments, reference_models, fields)

    claim_fields = find_claim_fields([*deployments, *reference_models], shared_fields)
    scored_models = [*suspect_models, *independent_models]
    scores = np.empty((len(scored_models), len(deployments)))
    row_count = 0
    for index, deployment in enumerate(deployments):
        # With one seed, the verifiers differ only in their deployment, so they are exchangeable.
        scorer = OfflineScorer(
            component, deployment, reference_models, shared_fields, claim_fields, class_count, seed
        )
        scores[:, index] = [scorer.score_model(model) for model in scored_models]
        row_count = max(row_count, scorer.queried_row_count)
    suspect_scores, independent_scores = np.split(scores, [len(suspect_models)])
    missing_count = 0 if control_models else max(required_count - len(independent_models), 0)
    calibration: Calibration = "controls" if control_models else "pool"
    return Verdicts(
        verifier=selector,
        fields=sorted(map(str, fields)),
        rows=row_count,
        alpha=alpha,
        calibration=calibration,
        suspects=[
            make_control_row(model.name, model_scores, alpha)
            if control_models
            else make_pool_row(
                model.name, model_scores[0], independent_scores[:, 0], missing_count, alpha
            )
            for model, model_scores in zip(suspect_models, suspect_scores, strict=True)
        ],
        controls=[model.name for model in control_models],
        independent=[
            make_independent_row(model.name, model_scores)
            for model, model_scores in zip(independent_models, independent_scores, strict=True)
        ],
        references=[model.name for model in reference_models],
        more_needed=missing_count,
        assumption=format_assumption(calibration, alpha, len(suspect_models), required_count),
        notes=notes,
    )


def _load_outputs(loader: OutputLoader, **models_by_role: Any) -> list[list[ModelOutputs]]:
    """Return the validated outputs of each role's models, in the order of `models_by_role`."""
    outputs_by_role: dict[str, list[ModelOutputs]] = {role: [] for role in models_by_role}
    value_count = 0
    for role, models in models_by_role.items():
        for raw_outputs in loader.load_models(models, role):
            value_count += sum(array.size for array in raw_outputs.arrays.values())
            if value_count > MAX_VALUES:
                raise InputError(f"The outputs exceed {MAX_VALUES:,} values: use fewer rows.")
            outputs_by_role[role].append(validate_outputs(raw_outputs))
    return list(outputs_by_role.values())


def _collect_loading_notes(
    models: Sequence[ModelOutputs], unshared_labels: Sequence[str], fields: Set[Access]
) -> Iterator[str]:
    """Yield a note for each assumption that was made about the outputs of `models`."""
    if unshared_labels and Access.LABEL in fields:
        examples = ", ".join(repr(label[:40]) for label in unshared_labels[:5])
        yield (
            f"{len(unshared_labels)} label(s) that the owner shares with no other model are "
            f"treated as separate classes, such as {examples}."
        )
    if any(model.is_embedding_assumed for model in models):
        yield (
            "Matrices of undeclared kind were compared as embeddings, which is valid for logits "
            "too. --kind logits compares them as class scores."
        )
