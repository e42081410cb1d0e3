"""Helpers for evasions that fine-tune a stolen model."""

from typing import Annotated

from pydantic import Field

from arena import Access, Answer, Trainer

_MIN_STEPS_CAP = 20

LearningRateFactor = Annotated[
    float, Field(gt=0, le=10, description="Learning rate, as a multiple of the recipe's.")
]


def make_fine_tuning_trainer(trainer: Trainer, epochs: float, lr_factor: float) -> Trainer:
    """Return a copy of `trainer` that runs for `epochs` at `lr_factor` times its learning rate."""
    min_steps = min(trainer.recipe.min_steps, _MIN_STEPS_CAP)
    return trainer.with_scaled_lr(lr_factor).but(epochs=epochs, min_steps=min_steps)


def select_target_fields(answer: Answer) -> Answer:
    """Return the fields of `answer` to preserve: its predictions if any, else its embedding."""
    prediction_fields = answer.fields - {Access.EMBEDDING}
    return answer.only(prediction_fields if prediction_fields else answer.fields)
