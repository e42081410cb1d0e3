"""Data-free model extraction by the disagreement of two students."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from arena import Access, Answer, Model, Oracle, Thief
from arena_plugins.attacks._data_free import (
    DataFreeAttack,
    SoftVote,
    decay_learning_rates,
    make_student_optimizer,
    to_images,
    train_students,
)
from arena_plugins.common.citations.attacks import ROSENTHAL_2023
from arena_plugins.modalities.images import from_pixels, to_pixels

MILESTONES = (0.4, 0.8)
GREYSCALE_PERIOD = 8
MAX_REPLAY_BYTES = 1 << 32


class ReplayBuffer:
    """The most recent `capacity` rows of several tensors."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._added_count = capacity, 0
        self._columns: dict[str, Tensor] = {}

    def add_rows(self, **columns: Tensor) -> None:
        """Overwrite the oldest rows with `columns`, which have at most `capacity` rows."""
        first = next(iter(columns.values()))
        slots = (torch.arange(len(first), device=first.device) + self._added_count) % self._capacity
        for name, rows in columns.items():
            if name not in self._columns:
                self._columns[name] = rows.new_empty(self._capacity, *rows.shape[1:])
            self._columns[name][slots] = rows
        self._added_count += len(first)

    def sample_rows(self, count: int, rng: torch.Generator) -> dict[str, Tensor]:
        """Return `count` random rows, with replacement."""
        size = min(self._added_count, self._capacity)
        slots = torch.randint(size, (count,), generator=rng, device=rng.device)
        return {name: rows[slots] for name, rows in self._columns.items()}


def compute_generator_loss(probs: Sequence[Tensor], diversity: float) -> Tensor:
    """Return −(the students' disagreement + `diversity` × the entropy of their mean prediction)."""
    first, second = probs
    # The standard deviation of two values, in a form whose gradient is finite where they are equal.
    disagreement = (first - second).abs().mean() / 2**0.5
    mean_probs = (first + second).mean(0) / 2 + 1e-6
    return diversity * (mean_probs * mean_probs.log()).sum() - disagreement


def convert_some_to_greyscale(images: Tensor) -> Tensor:
    """Return `images` with the first of every `GREYSCALE_PERIOD` averaged over its channels."""
    is_grey = torch.arange(len(images), device=images.device) % GREYSCALE_PERIOD == 0
    return torch.where(is_grey.view(-1, 1, 1, 1), images.mean(1, keepdim=True), images)


class Disguide(DataFreeAttack):
    """Query only generated images, on which a generator makes two copies disagree.

    The generator costs no query. A round is one step of it, one queried batch, and `replays`
    batches of earlier queries. The stolen model is the two copies' mean prediction.

    Departures: queries are rounded to 8 bits, as image files are, and at most 4 GiB of them are
    kept for further training. The generator is narrower for images below 32 pixels, and always
    normalises by batch statistics. A greyscale query is the mean of the colour channels.
    """

    name = "disguide"
    citation = ROSENTHAL_2023
    needs_input_gradients = True
    access = {Access.LABEL}
    optional = {Access.PROBS}
    lr: float = Field(0.03, gt=0, description="The copies' learning rate, for SGD.")
    diversity: float = Field(
        0.2,
        ge=0,
        description="Weight of the variety of classes. The paper's is 0.04 for 100 classes.",
    )
    replays: int = Field(3, ge=0, le=1000, description="Replayed batches in a round.")
    replay_size: int = Field(1_000_000, ge=1, description="Queries kept for replay.")

    def steal(self, oracle: Oracle, thief: Thief) -> Model:
        generator, rng = self.build_generator(thief), thief.rng
        students = [self.build_student(thief, generator, index) for index in range(2)]
        generator_parameters = list(generator.parameters())
        generator_optimizer = torch.optim.Adam(generator_parameters, self.generator_lr)
        student_optimizer = make_student_optimizer(students, self.lr)

        def generate_images(count: int) -> Tensor:
            return convert_some_to_greyscale(to_images(generator(count, rng)))

        max_rows = MAX_REPLAY_BYTES // generate_images(1).numel()
        buffer = ReplayBuffer(max(min(self.replay_size, oracle.budget, max_rows), self.batch_size))
        while oracle.remaining:
            spent_fraction = 1 - oracle.remaining / oracle.budget
            decay_learning_rates(
                [generator_optimizer, student_optimizer], MILESTONES, spent_fraction
            )
            images = generate_images(self.batch_size)
            probs = [student.eval()(images).logits.softmax(1) for student in students]
            generator_optimizer.zero_grad()
            compute_generator_loss(probs, self.diversity).backward(inputs=generator_parameters)
            generator_optimizer.step()
            with torch.no_grad():
                pixels = to_pixels(generate_images(min(self.batch_size, oracle.remaining)))
            answer = oracle.query(from_pixels(pixels))
            train_students(students, student_optimizer, from_pixels(pixels), answer)
            buffer.add_rows(pixels=pixels, **{f.value: answer.read(f) for f in answer.fields})
            for _ in range(self.replays):
                rows = buffer.sample_rows(self.batch_size, rng)
                images = from_pixels(rows.pop("pixels"))
                train_students(students, student_optimizer, images, Answer(**rows))
        return SoftVote(students)
