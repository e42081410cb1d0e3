"""The boolean task: a secret function of random bits."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from arena import Dataset, Split, Task
from arena_plugins.boolean.product_distribution import ProductDistribution
from arena_plugins.boolean.targets import TARGETS, compute_noiseless_labels
from arena_plugins.common.citations.attacks import KARCHMER_2023
from arena_plugins.modalities.bits import Bits, BooleanModel, make_numpy_rng

SPLIT_SIZES = {"owner": 5_000, "public": 20_000, "verify": 2_000, "test": 20_000}


@dataclass(frozen=True, kw_only=True)
class UnboundedBitsDataset(Dataset):
    """A dataset whose `draw` samples any number of new inputs from `distribution`."""

    distribution: ProductDistribution

    @property
    def capacity(self) -> None:
        return None

    def draw(self, n: int, rng: torch.Generator) -> Tensor:
        return torch.from_numpy(self.distribution.sample_inputs(n, make_numpy_rng(rng))).to(
            rng.device
        )


class Boolean(Task):
    """A secret boolean function of independent random bits, some of which may be biased.

    Each seed samples a new target and new biases. The true label is the target's output; for
    `noisy-parity` it is the noiseless parity.

    Departures: none.
    """

    name = "boolean"
    citation = KARCHMER_2023
    per_seed = True
    bits: int = Field(512, ge=64, le=1024, multiple_of=64, description="Input length in bits.")
    target: Literal[
        "parity-junta", "parity-majority", "noisy-parity", "junta", "tree", "digits-tree"
    ] = Field("parity-junta", description="The function family of the victim.")
    biased: float = Field(0.0, ge=0, le=1, description="Fraction of bits that are biased.")
    k: int = Field(
        3, ge=2, le=4, description="A biased bit is 1 with probability 1/2 ± 1/2^k: k-concise."
    )

    def load(self, data_dir: Path, seed: int) -> Dataset:
        rng = np.random.default_rng(seed)
        target = TARGETS[self.target](self.bits, rng)
        numerators = np.full(self.bits, 2 ** (self.k - 1))
        biased_indices = rng.permutation(self.bits)[: round(self.biased * self.bits)]
        numerators[biased_indices] += rng.choice([-1, 1], len(biased_indices))
        distribution = ProductDistribution(numerators, self.k)

        def sample_split(name: str) -> Split:
            inputs = distribution.sample_inputs(SPLIT_SIZES[name], rng)
            labels = compute_noiseless_labels(target, inputs)
            return Split(torch.from_numpy(inputs), torch.from_numpy(labels).long())

        return UnboundedBitsDataset(
            modality=Bits(classes=2, bits=self.bits),
            owner=sample_split("owner"),
            public=sample_split("public"),
            verify=sample_split("verify"),
            test=sample_split("test"),
            backbone=None,
            budgets=(20_000 if self.bits > 128 else 5_000,),
            victim=BooleanModel(target),
            min_utility=0.9,
            distribution=distribution,
        )
