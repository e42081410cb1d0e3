"""Recovery of perturbed answers by a trained network."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from arena_plugins.attacks._recovery import RecoveryAttack
from arena_plugins.common.citations.attacks import CHEN_2023
from arena_plugins.common.citations.defenses import TANG_2024
from arena_plugins.common.sampling import sample_seed

BATCH_SIZE = 256


def build_recovery_network(class_count: int, width: int | None) -> nn.Module:
    """Return ModelGuard's perceptron from served to clean probabilities."""
    width = width or (128 if class_count <= 10 else 1024)
    layers: list[nn.Module] = []
    for in_width, out_width in ((class_count, width), (width, width // 2)):
        layers += [nn.Linear(in_width, out_width), nn.BatchNorm1d(out_width), nn.LeakyReLU()]
    return nn.Sequential(*layers, nn.Linear(width // 2, class_count), nn.Softmax(1))


class DDae(RecoveryAttack):
    """Train a network to undo the defense's changes, and train a copy on the restored answers.

    Departures: this is the version in the ModelGuard paper, which is told the defense; the original
    first detects it. The thief simulates the defense on 3 models, not 20, which it trains on its
    own queries. It uses no undefended output of the victim. Each probability vector is sorted
    before it is restored, so all classes are treated alike. The network trains with Adam.
    """

    name = "d-dae"
    citation = (CHEN_2023, TANG_2024)
    steps: int = Field(1000, ge=1, le=10**7, description="Training steps of the recovery network.")
    width: int | None = Field(
        None,
        ge=2,
        le=16384,
        description="Width of the recovery network. If unset, 128, or 1,024 above 10 classes.",
    )

    def recover_probs(
        self, served: Tensor, shadow_served: Tensor, shadow_clean: Tensor, rng: torch.Generator
    ) -> Tensor:
        torch.manual_seed(sample_seed(rng))
        with torch.device("cpu"):
            network = build_recovery_network(served.shape[1], self.width)
        optimizer = torch.optim.Adam(network.to(served.device).parameters(), 3e-3, fused=True)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.steps)
        for _ in range(self.steps):
            rows = torch.randint(len(shadow_clean), (BATCH_SIZE,), generator=rng, device=rng.device)
            optimizer.zero_grad()
            F.l1_loss(network(shadow_served[rows]), shadow_clean[rows]).backward()
            optimizer.step()
            scheduler.step()
        with torch.no_grad():
            return network.eval()(served)
