"""The generator, the loss and the optimizers that data-free attacks share."""

import math
from collections.abc import Iterable

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from arena import Access, Answer, Attack, Edit, Model, Output, Thief
from arena_plugins.common.sampling import sample_seed
from arena_plugins.modalities.images import Images

NOISE_WIDTH = 256
MAX_GENERATOR_WIDTH = 64
DECAY_FACTOR = 0.3


class ImageGenerator(nn.Module):
    """Maps noise to the pre-activations of an image, through two upsampling convolutions."""

    def __init__(self, modality: Images, width: int) -> None:
        super().__init__()
        quarter, half, whole = (
            (math.ceil(modality.height / factor), math.ceil(modality.width / factor))
            for factor in (4, 2, 1)
        )
        self.layers = nn.Sequential(
            nn.Linear(NOISE_WIDTH, 2 * width * math.prod(quarter)),
            nn.Unflatten(1, (2 * width, *quarter)),
            nn.BatchNorm2d(2 * width),
            *_build_upsampling_block(half, 2 * width, 2 * width),
            *_build_upsampling_block(whole, 2 * width, width),
            nn.Conv2d(width, modality.channels, 3, padding=1),
            nn.BatchNorm2d(modality.channels, affine=False),
        )

    def forward(self, count: int, rng: torch.Generator) -> Tensor:
        # Batch normalisation requires at least two rows.
        noise = torch.randn(max(count, 2), NOISE_WIDTH, generator=rng, device=rng.device)
        return self.layers(noise)[:count]


def _build_upsampling_block(size: tuple[int, int], in_width: int, width: int) -> list[nn.Module]:
    convolution = nn.Conv2d(in_width, width, 3, padding=1)
    return [nn.Upsample(size), convolution, nn.BatchNorm2d(width), nn.LeakyReLU(0.2)]


def to_images(pre_activations: Tensor) -> Tensor:
    """Return (tanh(x) + 1) / 2, which is in [0, 1]."""
    return (2 * pre_activations).sigmoid()


def estimate_logits(probs: Tensor) -> Tensor:
    """Return the logits of `probs` that have a mean of 0 in each row."""
    log_probs = probs.clamp_min(1e-12).log()
    return log_probs - log_probs.mean(1, keepdim=True)


def compute_student_losses(logits: Tensor, answer: Answer) -> Tensor:
    """Return each row's L1 distance to the estimated logits; for labels, its cross-entropy."""
    if Access.PROBS in answer.fields:
        return (logits - estimate_logits(answer.probs)).abs().mean(1)
    return F.cross_entropy(logits, answer.label, reduction="none")


class SoftVote(Model):
    """Averages the probabilities of `members`. The embedding is the first member's."""

    def __init__(self, members: Iterable[Model]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, inputs: Tensor, edit: Edit | None = None) -> Output:
        first, *others = self.members
        outputs = [first(inputs, edit), *(member(inputs) for member in others)]
        log_probs = torch.stack([output.logits.float().log_softmax(1) for output in outputs])
        return Output(outputs[0].embedding, log_probs.logsumexp(0) - math.log(len(outputs)))


class DataFreeAttack(Attack):
    """An attack that queries the images of a generator, and never reads the thief's pool."""

    modalities = {"image"}
    batch_size: int = Field(256, ge=2, le=65_536, description="Images per step.")
    generator_lr: float = Field(1e-4, gt=0, description="The generator's learning rate, for Adam.")
    width: int | None = Field(
        None,
        ge=1,
        le=1024,
        description="The generator's channels. If unset, twice the image's height, up to 64.",
    )

    def build_generator(self, thief: Thief) -> ImageGenerator:
        """Return a new generator, with the same weights on every device."""
        assert isinstance(thief.modality, Images)
        width = self.width or min(2 * thief.modality.height, MAX_GENERATOR_WIDTH)
        torch.manual_seed(sample_seed(thief.rng))
        with torch.device("cpu"):
            generator = ImageGenerator(thief.modality, width)
        return generator.to(thief.rng.device)

    def build_student(self, thief: Thief, generator: ImageGenerator, index: int) -> Model:
        """Return an untrained copy. Students with another `index` have other weights."""
        with torch.no_grad():
            images = to_images(generator(self.batch_size, thief.rng))
        return thief.trainer.but(seed=thief.trainer.seed + index).build(images)


def make_student_optimizer(students: Iterable[Model], lr: float) -> Optimizer:
    """Return the papers' SGD over the trainable parameters of all `students`."""
    parameters = [p for student in students for p in student.parameters() if p.requires_grad]
    return torch.optim.SGD(parameters, lr, momentum=0.9, weight_decay=5e-4)


def decay_learning_rates(
    optimizers: Iterable[Optimizer], milestones: Iterable[float], spent_fraction: float
) -> None:
    """Scale each initial rate by `DECAY_FACTOR` for each milestone up to `spent_fraction`."""
    factor = DECAY_FACTOR ** sum(milestone <= spent_fraction for milestone in milestones)
    for optimizer in optimizers:
        optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * factor


def train_students(
    students: Iterable[Model], optimizer: Optimizer, images: Tensor, answer: Answer
) -> None:
    """Take one step of each of `students` towards `answer`. A single image is ignored."""
    if len(images) > 1:
        optimizer.zero_grad()
        for student in students:
            compute_student_losses(student.train()(images).logits, answer).mean().backward()
        optimizer.step()
