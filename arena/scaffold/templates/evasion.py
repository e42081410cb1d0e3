import torch
from pydantic import Field

from arena import Evasion, Model, Thief, Transcript, hookimpl


class Mine(Evasion):
    """Apply multiplicative Gaussian noise to each weight of the stolen model."""

    name = "mine"
    # To cite its paper in reports, set `citation` to an `arena.Citation`.
    trains = False
    sigma: float = Field(0.1, ge=0, le=10, description="Standard deviation of the noise.")

    def evade(self, model: Model, transcript: Transcript, thief: Thief) -> Model:
        for weight in model.parameters():
            noise = torch.randn(weight.shape, generator=thief.rng, device=thief.rng.device)
            weight.data *= 1 + self.sigma * noise
        return model


@hookimpl
def arena_attacks() -> list[type[Evasion]]:
    return [Mine]
