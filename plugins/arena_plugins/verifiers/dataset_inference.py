"""Dataset Inference: whether a suspect has learned from the owner's training data."""

import torch
from pydantic import Field
from torch import Tensor, nn

from arena import Claim, Judge, Rule, Ruled, Split, Suspect, Verifier
from arena_plugins.common.citations.ownership import MAINI_2021
from arena_plugins.common.sampling import sample_rows, sample_seed

MAX_STEP_COUNT = 50
NORMAL_QUANTILE_99 = 2.326


def sample_steps(shape: torch.Size, rng: torch.Generator) -> list[tuple[Tensor, float]]:
    """Return a uniform, a Gaussian and a Laplace step, each with the order of its norm."""
    uniform, first, second = torch.rand(3, *shape, generator=rng, device=rng.device)
    gaussian = torch.randn(shape, generator=rng, device=rng.device)
    laplace = (1 - first).log() - (1 - second).log()
    return [(0.005 * (2 * uniform - 1), torch.inf), (0.005 * gaussian, 2), (0.01 * laplace, 1)]


def walk_to_boundary(suspect: Suspect, data: Split, step: Tensor) -> Tensor:
    """Return each image's displacement by the multiple of `step` at which its label is wrong."""

    def move_images(step_counts: Tensor) -> Tensor:
        return (data.inputs + step_counts[:, None, None, None] * step).clamp(0, 1)

    low, high = torch.ones_like(data.labels), torch.full_like(data.labels, MAX_STEP_COUNT)
    for _ in range(MAX_STEP_COUNT.bit_length()):
        middle = (low + high) // 2
        is_correct = suspect.query(move_images(middle)).label == data.labels
        low, high = (
            (middle + 1).minimum(high).where(is_correct, low),
            high.where(is_correct, middle),
        )
    return move_images(high) - data.inputs


def compute_welch_statistic(first: Tensor, second: Tensor) -> float:
    """Return Welch's t for the hypothesis that `first` has the greater mean."""
    variance = first.var() / len(first) + second.var() / len(second)
    return float((first.mean() - second.mean()) / variance.sqrt().clamp_min(1e-6))


@torch.enable_grad()
def train_regressor(members: Tensor, others: Tensor, step_count: int, seed: int) -> nn.Module:
    """Return a network whose output is higher for the features `members` than for `others`."""
    torch.manual_seed(seed)
    with torch.device("cpu"):
        layers = [nn.Linear(members.shape[1], 100), nn.ReLU(), nn.Linear(100, 1), nn.Tanh()]
    regressor = nn.Sequential(*layers).to(members.device)
    optimizer = torch.optim.SGD(regressor.parameters(), 0.1)
    for _ in range(step_count):
        (regressor(others).mean() - regressor(members).mean()).div(2).backward()
        optimizer.step()
        optimizer.zero_grad()
    return regressor.requires_grad_(False)


class DatasetInference(Verifier):
    """Whether the suspect's labels are more stable on the owner's training images than on others.

    The distances are measured along random directions, from labels alone. A regressor learns on the
    victim to tell training images from others by them. The score is Welch's t between its outputs
    for the two kinds on the suspect. It claims the data, so it accuses twins by design, and has no
    power in the control test: read its `auc`.

    Departures: the distance at which an image's label changes is found by bisection in 6 queries,
    not by up to 50 consecutive steps. By default, 250 images of each kind train the scoring network
    and 100 are tested; the authors use 500 and 500.
    """

    name = "dataset-inference"
    citation = MAINI_2021
    modalities = {"image"}
    points: int = Field(
        100, ge=2, le=5000, description="Tested images of each kind: the owner's, and others."
    )
    training_points: int = Field(
        250, ge=1, le=5000, description="Images of each kind that train the scoring network."
    )
    directions: int = Field(10, ge=1, le=100, description="Directions for each of three noises.")
    steps: int = Field(1000, ge=1, le=100_000, description="Training steps of the scoring network.")

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        seed, direction_count, modality = sample_seed(claim.rng), self.directions, claim.modality
        total = self.points + self.training_points
        members, others = (
            sample_rows(data, total, claim.rng) for data in (claim.data, claim.verify)
        )
        available = min(len(members), len(others))
        test_count = max(available * self.points // total, 2)

        def select_pairs(rows: slice) -> Split:
            """Return `rows` of the members, followed by those of the others."""
            first, second = members[rows], others[rows]
            images = modality.cat([first.inputs, second.inputs])
            return Split(images, torch.cat([first.labels, second.labels]))

        def measure_distances(suspect: Suspect, data: Split) -> Tensor:
            rng = torch.Generator(data.labels.device).manual_seed(seed)
            distances = [
                walk_to_boundary(suspect, data, step).flatten(1).norm(order, dim=1)
                for _ in range(direction_count)
                for step, order in sample_steps(data.inputs.shape, rng)
            ]
            return torch.stack(distances, 1)

        features = measure_distances(claim.victim, select_pairs(slice(test_count, available)))
        mean, std = features.mean(0), features.std(0).clamp_min(1e-6)
        member_features, other_features = ((features - mean) / std).chunk(2)
        regressor = train_regressor(member_features, other_features, self.steps, seed)
        test_data = select_pairs(slice(test_count))

        def score_suspect(suspect: Suspect) -> float:
            outputs = regressor((measure_distances(suspect, test_data) - mean) / std)
            return compute_welch_statistic(*outputs.chunk(2))

        return Ruled(score_suspect, Rule("p < 0.01", NORMAL_QUANTILE_99, claimed_fpr=0.01))
