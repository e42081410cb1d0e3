"""Data-free model extraction with gradient estimates."""

import torch
from pydantic import Field
from torch import Tensor

from arena import Access, Model, Oracle, Thief
from arena_plugins.attacks._data_free import (
    DataFreeAttack,
    compute_student_losses,
    decay_learning_rates,
    make_student_optimizer,
    to_images,
    train_students,
)
from arena_plugins.common.citations.attacks import TRUONG_2021

MILESTONES = (0.1, 0.3, 0.5)
DIFFERENCE_STEP = 1e-3


@torch.no_grad()
def estimate_gradient(
    pre_activations: Tensor, student: Model, oracle: Oracle, rng: torch.Generator
) -> Tensor:
    """Estimate the gradient of each image's student loss, at a cost of two queries an image.

    It is a forward difference along one random unit direction, times the dimension.
    """
    noise = torch.randn(pre_activations.shape, generator=rng, device=rng.device)
    direction = noise / torch.linalg.vector_norm(noise, dim=(1, 2, 3), keepdim=True)
    images = to_images(torch.cat([pre_activations + DIFFERENCE_STEP * direction, pre_activations]))
    losses = compute_student_losses(student.predict(images).logits, oracle.query(images))
    shifted_losses, base_losses = losses.chunk(2)
    slopes = (shifted_losses - base_losses) / DIFFERENCE_STEP
    return direction[0].numel() * slopes.view(-1, 1, 1, 1) * direction


class Dfme(DataFreeAttack):
    """Query only generated images, on which a generator makes the copy and the victim disagree.

    The generator's gradient passes through the victim by finite differences. A round is one step
    of the generator and `student_steps` of the copy, on the L1 distance between logits.

    Departures: the victim receives images in [0, 1], as from any client; the authors' victim
    receives [−1, 1] in place of its standardised inputs. The generator is narrower for images below
    32 pixels.
    """

    name = "dfme"
    citation = TRUONG_2021
    access = {Access.PROBS}
    lr: float = Field(0.1, gt=0, description="The copy's learning rate, for SGD.")
    student_steps: int = Field(5, ge=1, le=1000, description="Steps of the copy in a round.")

    def steal(self, oracle: Oracle, thief: Thief) -> Model:
        generator, rng = self.build_generator(thief), thief.rng
        student = self.build_student(thief, generator, 0)
        generator_optimizer = torch.optim.Adam(generator.parameters(), self.generator_lr)
        student_optimizer = make_student_optimizer([student], self.lr)
        step_index = 0
        while oracle.remaining:
            spent_fraction = 1 - oracle.remaining / oracle.budget
            decay_learning_rates(
                [generator_optimizer, student_optimizer], MILESTONES, spent_fraction
            )
            if step_index % self.student_steps == 0 and oracle.remaining > 2 * self.batch_size:
                pre_activations = generator(self.batch_size, rng)
                gradient = estimate_gradient(pre_activations, student, oracle, rng)
                generator_optimizer.zero_grad()
                pre_activations.backward(-gradient / self.batch_size)
                generator_optimizer.step()
            with torch.no_grad():
                images = to_images(generator(min(self.batch_size, oracle.remaining), rng))
            train_students([student], student_optimizer, images, oracle.query(images))
            step_index += 1
        return student
