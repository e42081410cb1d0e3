"""Bit strings: uint8 tensors [n, bits / 8], packed with the most significant bit first."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from arena import Access, Edit, Modality, Model, Oracle, Output

ByteArray = NDArray[np.uint8]


@dataclass(frozen=True)
class Bits(Modality):
    """The modality of boolean tasks. `bits` is the input length, a multiple of 64."""

    name = "bits"
    bits: int

    @property
    def fields(self) -> frozenset[Access]:
        return frozenset({Access.LABEL})

    def features(self, inputs: Tensor) -> Tensor:
        """Unpack each bit to 0.0 or 1.0, so that squared distance is Hamming distance."""
        return torch.from_numpy(np.unpackbits(to_array(inputs), axis=1)).to(inputs.device).float()


class BooleanModel(Model):
    """Wraps a `function` of packed bits as a model with saturated logits and no embedding."""

    chunk = 2**14

    def __init__(self, function: Callable[[ByteArray], ByteArray]) -> None:
        super().__init__()
        self.function = function

    def forward(self, inputs: Tensor, edit: Edit | None = None) -> Output:
        labels = torch.from_numpy(self.function(to_array(inputs))).to(inputs.device)
        logits = 20.0 * F.one_hot(labels.long(), 2)
        return Output(logits[:, :0], logits)


def to_array(inputs: Tensor) -> ByteArray:
    """Convert packed `inputs` to NumPy, which has the bit operations that torch lacks."""
    return inputs.cpu().contiguous().numpy()


def query_labels(oracle: Oracle, queries: ByteArray, device: torch.device) -> ByteArray:
    """Send `queries` to `oracle` as one batch on `device`, and return the labels."""
    return to_array(oracle.query(torch.from_numpy(queries).to(device)).label.to(torch.uint8))


def make_numpy_rng(rng: torch.Generator) -> np.random.Generator:
    """Return a NumPy generator seeded from `rng`."""
    return np.random.default_rng(int(torch.randint(2**62, (), generator=rng, device=rng.device)))
