"""Plot the CREDIT paper's Figure 1 for a `small-cnn` trained on CIFAR-10."""

import argparse
from pathlib import Path

import torch

from arena import Trainer
from arena_plugins.backbones.small_cnn import SmallCnn
from arena_plugins.credit.noise import search_sigma
from arena_plugins.credit.plots import figure_1
from arena_plugins.tasks.vision import Cifar10

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("output_path", type=Path)
    arguments = parser.parse_args()
    data, backbone = Cifar10().load(arguments.data_dir, 0), SmallCnn()
    trainer = Trainer(data.modality, backbone, backbone.adapt(data.recipe), 0, torch.device("cpu"))
    search = search_sigma(trainer.train(data.owner).answer(data.owner.inputs[:1000]).embedding)
    figure_1(search).savefig(arguments.output_path, dpi=100)
    print(search.best)
