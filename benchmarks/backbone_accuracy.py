"""Train backbones on CIFAR-10's `owner` split, and print their accuracy on the `verify` split.

    python benchmarks/backbone_accuracy.py DATA_DIR 'BACKBONE [FIELD=VALUE ...]'...

Each FIELD overrides the recipe, as in 'small-cnn epochs=2 min_steps=0 optimizer=muon'. The time is
that of the training alone, on one thread or on the GPU, and includes building the model.
"""

import argparse
import time
from pathlib import Path

import torch

from arena import Trainer
from arena.jobs.isolation import isolate_global_state
from arena.training.optimizers import warm_up_optimizers
from arena.workspace import load_registry

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("configurations", nargs="+")
    parser.add_argument("--task", default="cifar10")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--seeds", type=int, default=1, help="The number of seeds, from 0.")
    options = parser.parse_args()
    registry = load_registry()
    data = registry.create_component("task", options.task).load(options.data_dir, 0)
    data = data.to(options.device)
    warm_up_optimizers()
    print("| Backbone and recipe | Seed | Steps | Accuracy | Seconds |\n|---|--:|--:|--:|--:|")
    for configuration in options.configurations:
        selector, *assignments = configuration.split()
        backbone = registry.create_component("backbone", selector)
        recipe = backbone.adapt(data.recipe).but(**dict(item.split("=") for item in assignments))
        for seed in range(options.seeds):
            trainer = Trainer(data.modality, backbone, recipe, seed, options.device)
            with isolate_global_state(seed, options.device):
                start = time.perf_counter()
                # `train` synchronises with the device before it returns.
                model = trainer.train(data.owner)
                seconds = time.perf_counter() - start
                is_correct = model.answer(data.verify.inputs).label == data.verify.labels
            print(
                f"| `{configuration}` | {seed} | {trainer.steps(len(data.owner))} "
                f"| {float(is_correct.float().mean()):.1%} | {seconds:.1f} |",
                flush=True,
            )
