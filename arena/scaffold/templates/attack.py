from pydantic import Field

from arena import Access, Answer, Attack, Model, Oracle, Thief, hookimpl


class Mine(Attack):
    """Query random inputs, and train on the softened probabilities."""

    name = "mine"
    # To cite its paper in reports, set `citation` to an `arena.Citation`.
    access = {Access.PROBS}
    power: float = Field(0.5, gt=0, le=10, description="Exponent for each probability.")

    def steal(self, oracle: Oracle, thief: Thief) -> Model:
        inputs = thief.draw(oracle.budget)
        scaled = oracle.query(inputs).probs ** self.power
        return thief.trainer.imitate(inputs, Answer(probs=scaled / scaled.sum(1, keepdim=True)))


@hookimpl
def arena_attacks() -> list[type[Attack]]:
    return [Mine]
