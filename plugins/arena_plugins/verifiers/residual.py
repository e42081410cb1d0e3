"""A verifier that correlates a suspect's residual outputs with the victim's."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import Access, Answer, Claim, InputError, Judge, Suspect, Verifier

_ANCHOR_COUNT = 32
_MAX_FACTORS = 128
_PROBES_PER_FACTOR = 8
_MIN_PROBABILITY = 1e-12
_EPSILON = 1e-4


class Residual(Verifier):
    """Whether the suspect shares the part of the victim's outputs that independent models lack.

    Both models' outputs are regressed on those of reference models. Independent models share the
    output component that the task determines; a copy also shares the victim's residual. Twins share
    the component due to the owner's data, so the score is the suspect's correlation with the victim
    minus its mean correlation with the reference twins. For an innocent model the victim is
    exchangeable with a twin, so it scores about 0; the victim scores 1.

    Departures: none; the method is this project's own.
    """

    name = "residual"
    citation = "Extraction Arena"
    access = frozenset()
    optional = set(Access)
    references = True
    preference = 3

    n: int = Field(default=5000, ge=10, description="Maximum number of probes.")
    reads: Literal["probs", "label"] = Field(
        default="probs", description="The most informative field read from a classifier."
    )
    offset: float = Field(
        default=0.01, ge=0, le=1, description="Added to each probability before its logarithm."
    )

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        if not (claim.strangers or claim.twins):
            raise InputError("`residual` requires at least one reference stranger or twin, got 0.")
        probe, class_count, reads = claim.probe(self.n), claim.modality.classes, self.reads
        # `owner_outputs` is the victim's outputs, followed by those of its twins.
        stranger_outputs, owner_outputs = (
            [_encode_answer(model.query(probe), class_count, self.offset) for model in models]
            for models in (claim.strangers, [claim.victim, *claim.twins])
        )
        factors = (
            _compute_factors(stranger_outputs) if stranger_outputs else owner_outputs[0][:, :0]
        )
        all_outputs = owner_outputs + stranger_outputs
        columns = torch.stack(
            [_project_out(outputs, factors).flatten() for outputs in all_outputs], dim=1
        )

        # The regressions run on the columns' coordinates in their span, which have few rows.
        span = _compute_basis(columns)
        coordinates = span.T @ columns

        def compute_basis_without(index: int) -> Tensor:
            others = torch.cat([coordinates[:, :index], coordinates[:, index + 1 :]], dim=1)
            return _compute_basis(others)

        victim_residual, *twin_residuals = (
            _normalize_values(_project_out(coordinates[:, index], compute_basis_without(index)))
            for index in range(len(owner_outputs))
        )
        if twin_residuals:
            victim_residual = victim_residual - torch.stack(twin_residuals).mean(0)
        victim_residual, reference_basis = span @ victim_residual, span @ compute_basis_without(0)

        def score_suspect(suspect: Suspect) -> float:
            answer = suspect.query(probe)
            if reads == "label" and Access.LABEL in answer.fields:
                answer = answer.only({Access.LABEL})
            outputs = _project_out(
                _encode_answer(answer, class_count, self.offset), factors
            ).flatten()
            residual_norm = _project_out(outputs, reference_basis).norm().clamp_min(_EPSILON)
            return float(victim_residual @ outputs / residual_norm)

        return score_suspect


def _encode_answer(answer: Answer, class_count: int, offset: float) -> Tensor:
    """Return `answer` as a matrix [probes, columns] with centred rows and columns, and norm 1."""
    if Access.PROBS in answer.fields:
        values = (answer.probs + offset).clamp_min(_MIN_PROBABILITY).log()
    elif Access.LABEL in answer.fields:
        values = F.one_hot(answer.label, class_count).float()
    else:
        # Cosine similarities to the first probes do not depend on the embedding's width or basis.
        directions = F.normalize(answer.embedding - answer.embedding.mean(0))
        values = directions @ directions[:_ANCHOR_COUNT].T
    values = values - values[0]
    values = values - values.mean(0)
    return _normalize_values(values - values.mean(1, keepdim=True))


def _compute_factors(stranger_outputs: Sequence[Tensor]) -> Tensor:
    """Return the principal components of `stranger_outputs` over the probes: [probes, factors]."""
    max_factors = min(_MAX_FACTORS, len(stranger_outputs[0]) // _PROBES_PER_FACTOR)
    return _compute_basis(torch.cat(list(stranger_outputs), dim=1))[:, :max_factors].clone()


def _compute_basis(columns: Tensor) -> Tensor:
    """Return an orthonormal basis of the span of `columns`, by descending singular value."""
    # In float64, the smaller Gram matrix is as accurate as an SVD in float32, and much faster.
    matrix, is_tall = columns.double(), len(columns) > columns.shape[1]
    eigenvalues, vectors = torch.linalg.eigh(matrix.T @ matrix if is_tall else matrix @ matrix.T)
    is_kept = eigenvalues > _EPSILON**2
    vectors, singular_values = vectors[:, is_kept].flip(1), eigenvalues[is_kept].flip(0).sqrt()
    return (matrix @ (vectors / singular_values) if is_tall else vectors).to(columns.dtype)


def _project_out(values: Tensor, basis: Tensor) -> Tensor:
    """Return the component of `values` that is orthogonal to the orthonormal `basis`."""
    return values - basis @ (basis.T @ values)


def _normalize_values(values: Tensor) -> Tensor:
    return values / values.norm().clamp_min(_EPSILON)
