"""The rows of `speed.py` on CIFAR-10, and the timing of our thefts of a given victim."""

import dataclasses
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import torch
from _timing import TimingRow, time_call
from peer_implementations import (
    AugmentedDataset,
    compute_prada_distances,
    make_art_classifier,
    run_art_attack,
    to_standard_layers,
    train_dataloader_epoch,
)
from torch import nn

import arena
from arena_plugins.backbones.small_cnn import SmallCnn
from arena_plugins.monitors.prada import compute_growing_set_distances
from arena_plugins.tasks.vision import Cifar10

FIT_OPTIONS = {"epochs": 10, "batch_size": 125}
THEFTS = [(attack, seed) for attack in ("knockoff", "copycat") for seed in range(6)]
SHAPE = (3, 32, 32), 10
THREAD_COUNT = torch.get_num_threads()
DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
EPOCH_COUNTS = (1.25, 1.5, 1.75, 2, 2.25, 2.5, 3)
MUON = {"optimizer": "muon"}


class TheftTimer:
    """Times tournaments in which thieves with `backbone` extract `victim`, which is of it too."""

    def __init__(
        self, task: str, backbone: arena.Backbone, victim: arena.Model, data_dir: Path, store: str
    ) -> None:
        weights_path = Path(store) / f"{task}.pt"
        torch.save(victim.state_dict(), weights_path)

        class TrainedVictim(type(backbone)):
            name = "trained-victim"

            def excludes_evaluation_rows(self) -> bool:
                return True

            def trained(self, modality: arena.Modality, inputs: arena.Inputs) -> arena.Model:
                model = self.build(modality, inputs)
                model.load_state_dict(torch.load(weights_path))
                return model

        self._keys = {"tasks": [task], "victims": [TrainedVictim(**dict(backbone))]}
        self._keys |= {"thieves": [backbone], "defenses": ["none"], "verifiers": [], "monitors": []}
        self._keys |= {"data_dir": data_dir, "store": store}

    def time_thefts(
        self, thefts: list[tuple[str, int]], budget: int, **overrides: Any
    ) -> tuple[float, float]:
        """Return the wall seconds and mean fidelity of a tournament of (attack, seed) `thefts`."""
        attacks, seeds = (sorted(set(column)) for column in zip(*thefts, strict=True))
        keys = self._keys | {"seeds": seeds, "budgets": [budget]} | overrides
        arena.run({}, **keys, attacks=[])
        seconds, results = time_call(lambda: arena.run({}, **keys, attacks=attacks))
        assert len(results["thefts"]) == results.jobs["trained"] == len(thefts)
        return seconds, mean(row["fidelity"] for row in results["thefts"])

    def time_to_fidelity(
        self,
        target: float,
        thefts: list[tuple[str, int]],
        budget: int,
        epoch_counts: tuple[float, ...],
        training: dict[str, Any],
        **overrides: Any,
    ) -> tuple[float, str]:
        """Return the seconds of the least of `epoch_counts` that reaches `target`, and a note."""

        @cache
        def time_epochs(epochs: float) -> tuple[float, float]:
            recipe = training | {"epochs": epochs, "min_steps": 0}
            return self.time_thefts(thefts, budget, training=recipe, **overrides)

        index = bisect_left(epoch_counts, target, key=lambda epochs: time_epochs(epochs)[1])
        if index == len(epoch_counts):
            raise SystemExit(f"The fidelity {target:.3f} is not reached in {epoch_counts} epochs.")
        seconds, fidelity = time_epochs(epochs := epoch_counts[index])
        return seconds, f"fidelity {target:.3f} and {fidelity:.3f}, ours in {epochs} epochs"


class CifarBenchmark:
    """Comparisons in which both sides extract the same victim, trained once."""

    def __init__(self, data_dir: Path, store: str) -> None:
        self.data = data = Cifar10().load(data_dir, 0)
        recipe = SmallCnn().adapt(data.recipe)
        self.trainer = arena.Trainer(data.modality, SmallCnn(), recipe, 0, torch.device("cpu"))
        device_trainer = dataclasses.replace(self.trainer, device=DEVICE)
        self.victim = device_trainer.train(data.to(DEVICE).owner).cpu()
        self.timer = TheftTimer("cifar10", SmallCnn(), self.victim, data_dir, store)
        self.art_victim = make_art_classifier(
            nn.Sequential(to_standard_layers(self.victim), nn.Softmax(1)), *SHAPE
        )
        self.victim_labels = self.art_victim.predict(data.test.inputs.numpy()).argmax(1)

    def run_art_theft(
        self, attack: str, seed: int, budget: int, pool_size: int, memory_format: Any = None
    ) -> float:
        """Run ART's implementation of `attack` and return the stolen model's fidelity."""
        pool = self.data.public[:pool_size]
        np.random.seed(seed)
        initial_model = to_standard_layers(self.trainer.but(seed=seed + 1).build(pool.inputs))
        if memory_format is not None:
            initial_model = initial_model.to(memory_format=memory_format)
        stolen = run_art_attack(
            attack,
            self.art_victim,
            make_art_classifier(initial_model, *SHAPE),
            pool,
            budget,
            **FIT_OPTIONS,
        )
        stolen_labels = stolen.predict(self.data.test.inputs.numpy()).argmax(1)
        return float((stolen_labels == self.victim_labels).mean())

    @cached_property
    def art_seconds_and_fidelity(self) -> tuple[float, float]:
        return time_call(lambda: mean(self.run_art_theft(*theft, 5000, 35_000) for theft in THEFTS))

    def compare_equal_work(self) -> Iterator[TimingRow]:
        peer_seconds, peer_fidelity = self.art_seconds_and_fidelity
        arena_seconds, arena_fidelity = self.timer.time_thefts(
            THEFTS, 5000, training={**FIT_OPTIONS, "min_steps": 0, "augment": False}
        )
        note = f"fidelity {peer_fidelity:.3f} and {arena_fidelity:.3f}"
        yield TimingRow(
            "12 CIFAR-10 thefts, equal steps", "ART", peer_seconds, arena_seconds, note=note
        )
        channels_last_seconds, _ = time_call(
            lambda: [
                self.run_art_theft(*theft, 5000, 35_000, torch.channels_last)
                for theft in THEFTS[::6]
            ]
        )
        yield TimingRow(
            "The same",
            "ART, channels-last",
            6 * channels_last_seconds,
            arena_seconds,
            note="2 thefts, times 6",
        )

    def compare_equal_fidelity(self) -> Iterator[TimingRow]:
        peer_seconds, peer_fidelity = self.art_seconds_and_fidelity
        arena_seconds, note = self.timer.time_to_fidelity(
            peer_fidelity, THEFTS, 5000, EPOCH_COUNTS, MUON
        )
        yield TimingRow(
            "12 CIFAR-10 thefts, to ART's fidelity",
            "ART",
            peer_seconds,
            arena_seconds,
            8,
            note=note,
        )

    def compare_adaptive_knockoff(self) -> Iterator[TimingRow]:
        theft = "knockoff-adaptive", 0
        peer_seconds, peer_fidelity = time_call(lambda: self.run_art_theft(*theft, 2000, 35_000))
        arena_seconds, note = self.timer.time_to_fidelity(
            peer_fidelity, [theft], 2000, EPOCH_COUNTS, MUON, workers=0
        )
        workload = "Adaptive Knockoff with 2,000 queries, to ART's fidelity"
        yield TimingRow(workload, "ART", peer_seconds, arena_seconds, 10, note=note)

    def compare_epoch(self) -> Iterator[TimingRow]:
        torch.set_num_threads(1)
        owner, trainer = self.data.owner, self.trainer.but(epochs=1, min_steps=0)
        model = trainer.build(owner.inputs)
        images = AugmentedDataset(owner, self.data.modality.shift)
        network = to_standard_layers(model)
        peer_seconds = min(
            time_call(lambda: train_dataloader_epoch(network, images, 128))[0] for _ in range(2)
        )
        arena_seconds = min(
            time_call(lambda: trainer.train(owner, model=model))[0] for _ in range(2)
        )
        torch.set_num_threads(THREAD_COUNT)
        workload = "An augmented epoch of 10,000 images, one thread"
        yield TimingRow(workload, "torchvision", peer_seconds, arena_seconds, 2)

    def compare_prada(self) -> Iterator[TimingRow]:
        torch.set_num_threads(1)
        queries = self.data.public.inputs[:10_000]
        labels = self.victim.answer(queries).label
        points_by_class = [queries[labels == label].flatten(1) for label in labels.unique()]
        peer_seconds, peer_distances = time_call(
            lambda: np.concatenate(
                [compute_prada_distances(points.numpy()) for points in points_by_class]
            )
        )
        arena_seconds, arena_distances = time_call(
            lambda: np.concatenate(
                [compute_growing_set_distances(points, False) for points in points_by_class]
            )
        )
        torch.set_num_threads(THREAD_COUNT)
        np.testing.assert_allclose(arena_distances, peer_distances, rtol=1e-3)
        workload = "PRADA on 10,000 images, one thread"
        yield TimingRow(workload, "a NumPy loop", peer_seconds, arena_seconds, 10)
