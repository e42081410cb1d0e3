"""The verifier for all trigger-set watermarks."""

from arena import Claim, Judge, Suspect, Verifier
from arena_plugins.common.citations.ownership import ADI_2018
from arena_plugins.common.triggers import TRIGGERS, make_trigger_judge


class Trigger(Verifier):
    """The fraction of a watermark's secret inputs (triggers) that get the owner's chosen label.

    Departures: the verdict comes from the calibrated test that every verifier uses, not from a
    fixed threshold.
    """

    name = "trigger"
    citation = ADI_2018
    needs_key = TRIGGERS

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        return make_trigger_judge(claim.deployment.key)
