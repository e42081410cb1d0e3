"""Time a guard's answer to 256 CIFAR-10 images against that of its `small-cnn` alone.

    python benchmarks/guard_overhead.py DATA_DIR [DEFENSE ...]

Every request is logged, as for a monitor. The two sides alternate on one thread, and each figure is
the median over the rounds.
"""

import sys
import tempfile
import time
from functools import partial
from statistics import median

import torch
from tabulate import tabulate

import arena

DEFENSES = [
    *("none", "top1", "rounding", "gaussian-noise", "reverse-sigmoid", "credit", "keyed-logits"),
    *("dawn", "modelguard-s", "modelguard-w", "b4b", "mad"),
]
BATCH_SIZE, ROUND_COUNT = 256, 60


def time_call(function, inputs) -> float:
    """Return the CPU seconds of `function(inputs)`."""
    start = time.thread_time()
    function(inputs)
    return time.thread_time() - start


def measure_defense(results: arena.Results, defense: str, images: torch.Tensor) -> list[str]:
    """Return the table row of `defense`."""
    with tempfile.TemporaryDirectory() as directory:
        arena.export_guard(results, directory, defense=defense, workers=0)
        guard = arena.Guard.load(directory, max_queries=5000)
    deployment, rng = guard._deployment, torch.Generator()
    functions = (
        deployment.model.answer,
        partial(deployment.open_client(rng).answer, rng=rng),
        partial(guard.answer, client_id="client"),
    )
    batches = images.split(BATCH_SIZE)[:ROUND_COUNT]
    rounds = [[time_call(function, batch) for function in functions] for batch in batches]
    extras = [median(times[index] / times[0] for times in rounds) - 1 for index in (1, 2)]
    model_seconds = median(times[0] for times in rounds)
    return [defense, f"{1000 * model_seconds:.1f}", *(f"{extra:+.1%}" for extra in extras)]


if __name__ == "__main__":
    torch.set_num_threads(1)
    data_dir, *defenses = sys.argv[1:]
    spec = {"tasks": ["cifar10"], "victims": ["small-cnn"], "defenses": defenses or DEFENSES}
    spec |= {"attacks": [], "verifiers": [], "monitors": [], "seeds": [0]}
    results = arena.run(spec, training={"epochs": 1}, data_dir=data_dir, device="cpu", workers=0)
    images = results.open_artifacts().load_dataset().public.inputs
    rows = [measure_defense(results, defense, images) for defense in spec["defenses"]]
    headers = ["Defense", "Model, ms", "With the defense", "With the guard"]
    print(tabulate(rows, headers, "github", disable_numparse=True))
