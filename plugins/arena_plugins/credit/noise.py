"""The Gaussian mechanism, and the search for its σ (Section 3.3, Appendices A.2 and A.3)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from arena import InputError, exportable
from arena_plugins.credit.certificate import Certificate, Terms, sensitivity
from arena_plugins.credit.ksg import KSG, to_matrix

NOISE_KEY = "gaussian-noise"
DEFAULT_SIGMA_GRID = tuple(step / 100 for step in range(10, 61))


@exportable("noise-key")
@dataclass(frozen=True)
class NoiseKey:
    """The key of a CREDIT deployment."""

    sigma: float
    at_edge: bool = False
    """Whether `search_sigma` selected `sigma` at an endpoint of its grid."""

    def add_noise(self, embedding: Tensor, rng: torch.Generator) -> Tensor:
        """Return `embedding` plus Gaussian noise with standard deviation `sigma`."""
        noise = torch.randn(embedding.shape, generator=rng, device=rng.device)
        return embedding + self.sigma * noise


def spectrum(embedding: Tensor, floor: float = 1e-8) -> Tensor:
    """Return the covariance eigenvalues, clamped to `floor` because constant columns give 0."""
    rows = to_matrix(embedding, "The embedding").double()
    return torch.linalg.eigvalsh(torch.atleast_2d(rows.T.cov())).clamp_min(floor)


def utility_entropy(eigenvalues: Tensor, sigma: float) -> float:
    """Return ΔH_util = ½ log det(I + σ²Σ⁻¹), in nats, from the `eigenvalues` of Σ."""
    return float((sigma**2 / eigenvalues).log1p().sum()) / 2


def verification_entropy(
    gamma1: float, gamma2: float, prior: float = 0.5, cap: float = 0.5
) -> float:
    """Return H_ver = π₀ h(γ₁) + (1 − π₀) h(γ₂), in nats, for π₀ = `prior`.

    Each γ is clamped to `cap`; otherwise a rule with error rate 1 would have zero entropy.
    """
    gamma = torch.tensor([gamma1, gamma2], dtype=torch.float64, device="cpu").clamp_max(cap)
    entropy1, entropy2 = (torch.special.entr(gamma) + torch.special.entr(1 - gamma)).tolist()
    return prior * entropy1 + (1 - prior) * entropy2


@dataclass(frozen=True)
class SigmaSearchResult:
    """One entry for each σ, in ascending order. Both costs are standardised and weighted."""

    certificates: tuple[Certificate, ...]
    utility: Tensor
    verification: Tensor

    @property
    def objective(self) -> Tensor:
        """The total cost at each σ, which the search minimises."""
        return self.utility + self.verification

    @property
    def best(self) -> Certificate:
        """The certificate at σ*."""
        return self.certificates[int(self.objective.argmin())]

    @property
    def at_edge(self) -> bool:
        """Whether σ* is an endpoint of the grid rather than an interior optimum."""
        return self.best in (self.certificates[0], self.certificates[-1])


def search_sigma(
    embedding: Tensor,
    terms: Terms | None = None,
    *,
    grid: Sequence[float] = DEFAULT_SIGMA_GRID,
    utility_weight: float = 1,
    verification_weight: float = 5,
    rng: torch.Generator | None = None,
) -> SigmaSearchResult:
    """Minimise λ_util ΔH_util + λ_ver H_ver over `grid`, given a sample of noiseless embeddings.

    As in the authors' code, each entropy is standardised over the grid, and `terms` default to
    a nearest-neighbour Δ and C = 4: with the proofs' terms, H_ver is equally high at every σ.
    μ_sur is the score of a perfect copy, the noiseless embedding, at each σ.
    """
    if len(set(grid)) < 3 or min(grid) <= 0:
        raise InputError(
            f"grid must have at least 3 distinct values, all positive, got grid={grid}."
        )
    terms = terms or Terms(sensitivity="neighbour", constant=4)
    noiseless = to_matrix(embedding, "The embedding")
    rng = rng or torch.Generator(noiseless.device).manual_seed(0)
    estimator, delta = KSG(noiseless, k=terms.k, rng=rng), sensitivity(noiseless, terms.sensitivity)
    # Scaling a single noise sample keeps the costs smooth in σ.
    unit_noise = NoiseKey(1).add_noise(torch.zeros_like(noiseless), rng)
    certificates = tuple(
        terms.certify(
            sigma=sigma,
            delta=delta,
            n=len(noiseless),
            width=noiseless.shape[1],
            surrogate_mi=estimator(noiseless + sigma * unit_noise),
        )
        for sigma in sorted(set(grid))
    )
    eigenvalues = spectrum(noiseless)
    utility = [utility_entropy(eigenvalues, certificate.sigma) for certificate in certificates]
    verification = [
        verification_entropy(certificate.gamma1, certificate.gamma2) for certificate in certificates
    ]
    return SigmaSearchResult(
        certificates,
        utility_weight * _standardize_series(utility),
        verification_weight * _standardize_series(verification),
    )


def _standardize_series(values: list[float]) -> Tensor:
    series = torch.tensor(values, dtype=torch.float64, device="cpu")
    # The clamp prevents rounding error in a constant series from being scaled to unit variance.
    return (series - series.mean()) / series.std(correction=0).clamp_min(1e-6)
