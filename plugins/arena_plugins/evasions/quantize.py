"""Evasion by quantising the weights."""

import torch
from pydantic import Field

from arena import Evasion, Model, Thief, Transcript
from arena_plugins.common.citations.learning import KRISHNAMOORTHI_2018


class Quantize(Evasion):
    """Round each weight of the copy to a few bits.

    Each output unit has its own symmetric scale.

    Departures: activations, biases and normalisation layers stay in floating point, and nothing is
    retrained.
    """

    name = "quantize"
    citation = KRISHNAMOORTHI_2018
    trains = False

    bits: int = Field(default=4, ge=2, le=16, description="Bits for each weight.")

    @torch.no_grad()
    def evade(self, model: Model, transcript: Transcript, thief: Thief) -> Model:
        max_level = 2 ** (self.bits - 1) - 1
        for weight in (parameter for parameter in model.parameters() if parameter.ndim > 1):
            max_magnitude = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True)
            scale = (max_magnitude / max_level).clamp_min(1e-30)
            weight.copy_((weight / scale).round() * scale)
        return model
