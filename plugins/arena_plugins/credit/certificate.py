"""CREDIT's certificate: Δ, β, τ, γ₁ and γ₂, and checks of its assumptions."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor
from torch.nn import functional as F

from arena import InputError
from arena_plugins.credit.ksg import compute_max_estimate, to_matrix

Sensitivity: TypeAlias = Literal["diameter", "neighbour"]
NEIGHBOUR_BATCH_SIZE = 128


def sensitivity(embedding: Tensor, kind: Sensitivity = "diameter") -> float:
    """Estimate Δ from `embedding`, the noiseless embeddings of a sample of inputs.

    `kind="diameter"` is the maximum distance between two rows, as Theorem 1 requires; a sample
    can only underestimate it. `kind="neighbour"` follows the authors' code: the maximum distance
    from a row to its nearest neighbour in its batch of 128, after L2 normalisation. It is not an
    upper bound.
    """
    rows = to_matrix(embedding, "The embedding").double()
    if len(rows) < 2:
        raise InputError(
            f"sensitivity requires an embedding with at least 2 rows, got {len(rows)}."
        )
    if kind == "diameter":
        return max(float(torch.cdist(chunk, rows).max()) for chunk in rows.split(256))
    batches = [batch for batch in F.normalize(rows).split(NEIGHBOUR_BATCH_SIZE) if len(batch) > 1]
    return max(
        float(torch.cdist(batch, batch).topk(2, largest=False).values.max()) for batch in batches
    )


def information_bound(delta: float, sigma: float, entries: int = 1) -> float:
    """Return β = `entries` · Δ² / 2σ² (Theorem 1). KSG estimates the information per entry."""
    if not sigma > 0:
        raise InputError(f"sigma must be positive, got sigma={sigma}.")
    return entries * delta**2 / (2 * sigma**2)


def threshold(beta: float, *, budget: int, width: int, n: int, rho: float, eta: float) -> float:
    """Return τ = β [1 − ρ exp(−Qβ / ηdn)] (Definition 2), for Q = `budget` and d = `width`."""
    return beta * (1 - rho * math.exp(-budget * beta / (eta * width * n)))


def compute_proof_constant(n: int, k: int) -> float:
    """Return C = 2(2k + 1) ln n, the bounded-difference constant of Appendix B.3."""
    return 2 * (2 * k + 1) * math.log(n)


def false_alarm_bound(tau: float, n: int, constant: float, independent_mi: float = 0) -> float:
    """Return γ₁ = exp(−2n (τ − μ_ind)² / C²), or 1 if μ_ind = `independent_mi` ≥ τ."""
    return _compute_tail_bound(tau - independent_mi, n, constant)


def miss_bound(tau: float, n: int, constant: float, surrogate_mi: float) -> float:
    """Return γ₂ = exp(−2n (μ_sur − τ)² / C²), or 1 if μ_sur = `surrogate_mi` ≤ τ."""
    return _compute_tail_bound(surrogate_mi - tau, n, constant)


def _compute_tail_bound(margin: float, n: int, constant: float) -> float:
    return math.exp(-2 * n * (max(margin, 0) / constant) ** 2)


@dataclass(frozen=True)
class Certificate:
    """The paper's claimed bounds at one σ. They are a guarantee only if `faults` is empty."""

    sigma: float
    delta: float
    beta: float
    tau: float
    gamma1: float
    gamma2: float
    surrogate_mi: float
    faults: tuple[str, ...]


class Terms(BaseModel):
    """The parameters of a certificate. The defaults are those that the proofs require."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    k: int = Field(default=5, ge=1, le=100, description="Neighbours in the KSG estimator.")
    budget: int = Field(default=5000, ge=1, description="Q, the thief's assumed query budget.")
    rho: float = Field(default=1, gt=0, le=1, description="ρ, the maximum of (β − τ) / β.")
    eta: float = Field(default=0.8, gt=0, le=1, description="η, the scale of Q in τ's exponent.")
    sensitivity: Sensitivity = Field(
        default="diameter", description="Estimator of Δ: the theorem's or the authors' code's."
    )
    entries: int = Field(default=1, ge=1, description="Theorem 1's factor n in β.")
    constant: float | None = Field(
        default=None,
        gt=0,
        description="C. Defaults to the proof's value; the authors' code uses 4.",
    )
    independent_mi: float = Field(
        default=0, ge=0, description="μ_ind, independent models' mean score. The paper assumes 0."
    )

    def certify(
        self, *, sigma: float, delta: float, n: int, width: int, surrogate_mi: float
    ) -> Certificate:
        """Return the certificate for `n` probes, `width` columns and sensitivity `delta`."""
        beta = information_bound(delta, sigma, self.entries)
        tau = threshold(beta, budget=self.budget, width=width, n=n, rho=self.rho, eta=self.eta)
        proof_constant = compute_proof_constant(n, self.k)
        max_estimate = compute_max_estimate(n, self.k)
        constant = self.constant or proof_constant
        gamma1 = false_alarm_bound(tau, n, constant, self.independent_mi)
        gamma2 = miss_bound(tau, n, constant, surrogate_mi)
        checks = [
            (
                tau >= max_estimate,
                f"τ = {tau:.4g} is unreachable: KSG cannot exceed {max_estimate:.3g}",
            ),
            (gamma1 + gamma2 >= 1, "γ₁ + γ₂ ≥ 1, which random guessing achieves"),
            (surrogate_mi > beta, f"a copy scores {surrogate_mi:.3g}, above β = {beta:.3g}"),
            (self.sensitivity != "diameter", "Δ is a nearest-neighbour distance, not a bound"),
            (
                constant < proof_constant,
                f"C = {constant:g} is below the proof's {proof_constant:.0f}",
            ),
            (self.independent_mi == 0, "γ₁ assumes that independent models score 0"),
        ]
        faults = tuple(message for is_violated, message in checks if is_violated)
        return Certificate(sigma, delta, beta, tau, gamma1, gamma2, surrogate_mi, faults)
