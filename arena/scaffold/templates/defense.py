import torch
from pydantic import Field

from arena import Access, Answer, Defense, hookimpl


class Mine(Defense):
    """Round the probabilities, so that each answer leaks less information."""

    name = "mine"
    # To cite its paper in reports, set `citation` to an `arena.Citation`.
    access = {Access.PROBS}
    serves = {Access.LABEL, Access.PROBS}
    step: float = Field(0.1, gt=0, le=1, description="Round down to multiples of this.")

    def serve(self, answer: Answer, rng: torch.Generator) -> Answer:
        rounded = (answer.probs / self.step).floor() * self.step
        # Add the remainder to the predicted class, which preserves the label.
        remainder = 1 - rounded.sum(1, keepdim=True)
        return Answer(probs=rounded.scatter_add(1, answer.label[:, None], remainder))


@hookimpl
def arena_defenses() -> list[type[Defense]]:
    return [Mine]
