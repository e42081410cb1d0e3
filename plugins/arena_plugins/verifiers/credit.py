"""CREDIT's verifier."""

from pydantic import Field

from arena import Access, Claim, Judge, Rule, Ruled, Suspect, Verifier
from arena_plugins.common.citations.ownership import SHEN_2026
from arena_plugins.credit.certificate import Terms, sensitivity
from arena_plugins.credit.ksg import KSG, MAX_ROWS
from arena_plugins.credit.noise import NOISE_KEY, NoiseKey


class Credit(Verifier, Terms):
    """The mutual information between the suspect's embeddings and the victim's noisy ones.

    The score is the KSG estimate, in nats, minus its mean over shuffled pairings. The paper's
    rule "MI > τ" is also reported, with its claimed error rates and its violated assumptions.

    Departures: the verdict comes from the calibrated test that every verifier uses, because the
    paper's guarantee does not hold as printed. The paper's threshold and claimed error rates are
    reported beside it. Its bound on the information (β) omits the factor n of Theorem 1, as the
    authors' code does. The sensitivity (Δ) and the constant C are those of the proofs;
    `sensitivity=neighbour,constant=4` gives those of the code. The claimed miss rate is for a
    perfect copy, unless `surrogate_mi` is set. The code's final softplus is omitted, which changes
    no ranking.
    """

    name = "credit"
    citation = SHEN_2026
    access = {Access.EMBEDDING}
    needs_key = NOISE_KEY

    n: int = Field(default=1000, ge=10, le=MAX_ROWS, description="Maximum number of probes.")
    shuffles: int = Field(default=3, ge=0, le=100, description="Number of shuffled pairings.")
    surrogate_mi: float | None = Field(
        default=None, ge=0, description="μ_sur, copies' mean score. Defaults to a perfect copy's."
    )

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        probe, key = claim.probe(self.n), claim.deployment.key
        noiseless = claim.victim.query(probe).embedding
        defended = key.add_noise(noiseless, claim.rng) if isinstance(key, NoiseKey) else noiseless
        estimator = KSG(defended, k=self.k, shuffles=self.shuffles, rng=claim.rng)

        def score_suspect(suspect: Suspect) -> float:
            return estimator(suspect.query(probe).embedding)

        if not isinstance(key, NoiseKey):
            return score_suspect
        certificate = self.certify(
            sigma=key.sigma,
            delta=sensitivity(noiseless, self.sensitivity),
            n=len(noiseless),
            width=noiseless.shape[1],
            surrogate_mi=estimator(noiseless) if self.surrogate_mi is None else self.surrogate_mi,
        )
        faults = list(certificate.faults)
        if key.at_edge:
            faults.append("the search for σ stopped at an end of its grid")
        remark = (
            f"MI > {certificate.tau:.4g} is no guarantee: {'; '.join(faults)}." if faults else ""
        )
        rule = Rule("MI > τ", certificate.tau, certificate.gamma1, certificate.gamma2, remark)
        return Ruled(score_suspect, rule)
