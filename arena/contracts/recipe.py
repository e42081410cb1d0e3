"""Training hyperparameters."""

import math
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

DEFAULT_MIN_STEPS = 600
"""With fewer steps, a thief with a small budget is undertrained and the victim appears safe."""
_DEFAULT_EPOCHS = 10


class Recipe(BaseModel):
    """Hyperparameters set by the task, adapted by the backbone and overridden by `[training]`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epochs: float = Field(
        default=_DEFAULT_EPOCHS, gt=0, le=10_000, description="Passes over the data."
    )
    min_steps: int = Field(
        default=DEFAULT_MIN_STEPS,
        ge=0,
        le=10**7,
        description="Minimum steps, for small datasets. If unset, 60 per epoch, up to 600.",
    )
    batch_size: int = Field(default=128, ge=2, description="Rows per step.")
    optimizer: Literal["adamw", "adam", "sgd", "muon"] = Field(
        default="adamw",
        description="Optimizer. `muon` is Muon on convolution filters and AdamW on the rest.",
    )
    schedule: Literal["one-cycle", "cosine", "linear", "constant"] = Field(
        default="one-cycle", description="Learning-rate schedule."
    )
    lr: float = Field(default=3e-3, gt=0, description="Peak learning rate of Adam and AdamW.")
    sgd_lr: float | None = Field(
        default=None,
        gt=0,
        description="Peak learning rate of SGD. If unset, `Trainer.varied` never selects SGD.",
    )
    muon_lr: float | None = Field(
        default=None,
        gt=0,
        description="Muon's peak step, relative to a filter's norm. If unset, 10 times `lr`.",
    )
    weight_decay: float = Field(
        default=0.01,
        ge=0,
        description="AdamW's decay. Adam and SGD use weight_decay / 100 as an L2 penalty.",
    )
    augment: bool = Field(default=True, description="Apply the modality's augmentation.")
    bf16: Literal["never", "cuda", "native"] = Field(
        default="cuda",
        description="Devices that train in bfloat16; `native` adds CPUs with hardware support.",
    )

    def model_post_init(self, context: Any, /) -> None:
        """Scale an unset `min_steps` with `epochs`, so that fewer epochs shorten the training."""
        if "min_steps" not in self.model_fields_set:
            scaled_steps = math.ceil(DEFAULT_MIN_STEPS * self.epochs / _DEFAULT_EPOCHS)
            vars(self)["min_steps"] = min(scaled_steps, DEFAULT_MIN_STEPS)

    def but(self, **changes: Any) -> "Recipe":
        """Return a validated copy of this recipe with `changes` applied."""
        return Recipe(**{**self.model_dump(exclude_unset=True), **changes})
