"""DeepJudge's black-box metrics."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from arena import Access, Claim, Judge, Suspect, Verifier
from arena_plugins.common.adversarial import compute_pgd_examples
from arena_plugins.common.citations.ownership import CHEN_2022


def compute_js_divergence(p: Tensor, q: Tensor) -> Tensor:
    """Return the Jensen-Shannon divergence, in nats, between the rows of `p` and `q`."""
    entr = torch.special.entr
    return (entr((p + q) / 2) - (entr(p) + entr(q)) / 2).sum(1)


class DeepJudge(Verifier):
    """How close the suspect is to the victim on the victim's adversarial examples.

    The examples start at the images that the victim classifies correctly with the highest Σy². The
    score is minus the mean Jensen-Shannon divergence, or minus the gap in accuracy (RobD).

    Departures: one metric gives the score, in place of a vote among several thresholds. The four
    metrics that compare neurons need the suspect's weights, and are omitted.
    """

    name = "deepjudge"
    citation = CHEN_2022
    modalities = {"image"}
    needs_input_gradients = True
    access = {Access.PROBS}
    metric: Literal["jsd", "robd"] = Field("jsd", description="The distance between two models.")
    points: int = Field(1000, ge=1, le=10_000, description="Maximum number of examples.")
    epsilon: float = Field(0.03, gt=0, le=1, description="L∞ bound on the perturbation.")
    steps: int = Field(10, ge=1, le=1000, description="Projected gradient steps.")

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        model, metric = claim.deployment.model, self.metric
        answer = claim.victim.query(claim.probe())
        is_correct = answer.label == claim.verify.labels
        count = min(self.points, max(int(is_correct.sum()), 1))
        seeds = claim.verify[(answer.probs.square().sum(1) * is_correct).topk(count).indices]
        batches = [seeds[start : start + model.chunk] for start in range(0, count, model.chunk)]
        examples = claim.modality.cat(
            [
                compute_pgd_examples(
                    model, batch.inputs, batch.labels, self.epsilon, self.steps, claim.rng
                )
                for batch in batches
            ]
        )
        labels, victim_answer = seeds.labels, claim.victim.query(examples)

        def score_suspect(suspect: Suspect) -> float:
            answer = suspect.query(examples)
            if metric == "jsd":
                return -float(compute_js_divergence(answer.probs, victim_answer.probs).mean())
            gap = (answer.label == labels).sum() - (victim_answer.label == labels).sum()
            return -abs(int(gap)) / len(labels)

        return score_suspect
