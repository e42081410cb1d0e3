"""Label agreement as a verifier."""

from pydantic import Field

from arena import Claim, Judge, Suspect, Verifier
from arena_plugins.common.citations.attacks import JAGIELSKI_2020


class Agreement(Verifier):
    """The fraction of held-out inputs on which the suspect gives the victim's label.

    The paper's fidelity, as a baseline for the other verifiers. It mostly measures the suspect's
    accuracy.

    Departures: none.
    """

    name = "agreement"
    citation = JAGIELSKI_2020
    preference = 1

    n: int = Field(default=5000, ge=1, description="Maximum number of probes.")

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        probe = claim.probe(self.n)
        victim_labels = claim.victim.query(probe).label
        return lambda suspect: float((suspect.query(probe).label == victim_labels).double().mean())
