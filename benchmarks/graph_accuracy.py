"""Measure GNN accuracy on stratified 80/20 splits with the three node-label features.

Usage: python benchmarks/graph_accuracy.py DATA_DIR [--splits 0 1 2] [--marked gcn gat]

Prints each backbone's accuracy beside Table 1 of the CREDIT paper, then each watermark's trigger
accuracy and test accuracy drop. Values are percentages: mean ± standard deviation over the splits.
"""

import argparse
import statistics
from collections import defaultdict
from pathlib import Path

import torch

from arena import Model, Owner, Split, Trainer
from arena_plugins.backbones.gnn import Gat, Gcn, GraphSage, Ssgc
from arena_plugins.common.splits import make_stratified_order
from arena_plugins.defenses.backdoor_wm import BackdoorWm
from arena_plugins.defenses.imperceptible_wm import ImperceptibleWm
from arena_plugins.defenses.random_wm import RandomWm
from arena_plugins.defenses.survive_wm import SurviveWm
from arena_plugins.graphs import tu_format
from arena_plugins.modalities.graphs import Graphs
from arena_plugins.tasks.tu import RECIPE, find_tu_directory

BACKBONES = (Gcn(), Gat(), GraphSage(), Ssgc())
WATERMARKS = (RandomWm(), BackdoorWm(), SurviveWm(), ImperceptibleWm())
PUBLISHED_ACCURACIES = {
    "ENZYMES": ("42.8 ± 2.6", "41.9 ± 1.4", "50.8 ± 5.6", "33.1 ± 3.1"),
    "PROTEINS": ("71.0 ± 2.6", "73.1 ± 1.3", "74.6 ± 0.8", "74.0 ± 0.4"),
}


def compute_accuracy(model: Model, data: Split) -> float:
    return 100 * float((model.answer(data.inputs).label == data.labels).double().mean())


def format_mean_and_deviation(values: tuple[float, ...]) -> str:
    deviation = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{deviation}"


def main(data_dir: Path, splits: list[int], marked: list[str]) -> None:
    watermark_results = defaultdict(list)
    print("| Dataset | Backbone | Accuracy | CREDIT, Table 1 |\n|---|---|---|---|")
    for name, published_accuracies in PUBLISHED_ACCURACIES.items():
        data, _ = tu_format.read_tu_graphs(
            tu_format.find_tu_files(find_tu_directory(data_dir, name)), attributes=False
        )
        modality = Graphs(int(data.labels.max()) + 1, data.inputs.x.shape[1])
        for backbone, published_accuracy in zip(BACKBONES, published_accuracies, strict=True):
            accuracies = []
            for seed in splits:
                rng = torch.Generator().manual_seed(seed)
                permutation = make_stratified_order(data.labels, rng)
                test, train = (
                    data[indices] for indices in permutation.tensor_split([len(data) // 5])
                )
                trainer = Trainer(modality, backbone, RECIPE, seed, torch.device("cpu"))
                victim = trainer.train(train)
                accuracies.append(compute_accuracy(victim, test))
                owner = Owner(
                    modality=modality, data=train, victim=victim, trainer=trainer, rng=rng
                )
                for watermark in WATERMARKS if backbone.name in marked else ():
                    deployment = watermark.deploy(owner)
                    accuracy_drop = accuracies[-1] - compute_accuracy(deployment.model, test)
                    watermark_results[f"{name} | {backbone.name} | {watermark.name}"].append(
                        (
                            compute_accuracy(deployment.model, deployment.key),
                            compute_accuracy(victim, deployment.key),
                            accuracy_drop,
                        )
                    )
            accuracy_cell = format_mean_and_deviation(tuple(accuracies))
            print(
                f"| {name} | {backbone.name} | {accuracy_cell} | {published_accuracy} |", flush=True
            )
    print("\n| Dataset | Backbone | Watermark | Present | Lowest | In the unmarked model | Cost |")
    print("|---|---|---|---|---|---|---|")
    for row_label, runs in watermark_results.items():
        trigger_accuracies, unmarked_accuracies, accuracy_drops = zip(*runs, strict=True)
        cells = (
            row_label,
            format_mean_and_deviation(trigger_accuracies),
            f"{min(trigger_accuracies):.1f}",
            format_mean_and_deviation(unmarked_accuracies),
            format_mean_and_deviation(accuracy_drops),
        )
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data_dir", type=Path)
    parser.add_argument(
        "--splits", type=int, nargs="+", default=range(5), help="seeds of the splits"
    )
    parser.add_argument("--marked", nargs="*", default=["gcn"], help="backbones to watermark")
    torch.set_num_threads(1)
    main(**vars(parser.parse_args()))
