"""The digits task, which needs no download."""

from pathlib import Path

import torch

from arena import Dataset, Recipe, Split
from arena_plugins.common.citations.datasets import ALPAYDIN_1998
from arena_plugins.common.splits import SplitTask
from arena_plugins.modalities.images import Images


class Digits(SplitTask):
    """1,797 handwritten digits of 8×8 pixels, shipped with scikit-learn."""

    name = "digits"
    citation = ALPAYDIN_1998
    default_fractions = {"owner": 0.28, "verify": 0.17, "test": 0.2}

    def load(self, data_dir: Path, seed: int) -> Dataset:
        from sklearn.datasets import load_digits

        digits = load_digits()
        images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
        rows = Split(images, torch.tensor(digits.target, dtype=torch.int64))
        splits, notes = self.split_rows(rows, seed)
        return Dataset(
            modality=Images(classes=10, channels=1, height=8, width=8),
            backbone="mlp",
            budgets=(500,),
            recipe=Recipe(epochs=15, min_steps=100, batch_size=64, lr=0.01, sgd_lr=0.1),
            notes=notes,
            **splits,
        )
