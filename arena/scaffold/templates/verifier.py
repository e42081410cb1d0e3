from pydantic import Field

from arena import Access, Claim, Judge, Suspect, Verifier, hookimpl


class Mine(Verifier):
    """The negated L1 distance between the suspect's and the victim's probabilities."""

    name = "mine"
    # To cite its paper in reports, set `citation` to an `arena.Citation`.
    access = {Access.PROBS}
    n: int = Field(1000, ge=1, description="Maximum number of probe inputs.")

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        probe = claim.probe(self.n)
        expected = claim.victim.query(probe).probs
        # A higher score is more suspicious, so the distance is negated.
        return lambda suspect: -float((suspect.query(probe).probs - expected).abs().sum(1).mean())


@hookimpl
def arena_verifiers() -> list[type[Verifier]]:
    return [Mine]
