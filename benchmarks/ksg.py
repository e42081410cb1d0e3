"""Time `KSG` on one additional suspect against the same estimate with SciPy's `pdist`.

python benchmarks/ksg.py            speed at n = 1,000, d = 1,024, one shuffle
python benchmarks/ksg.py --memory   peak memory at n = 20,000, d = 1,024
"""

import argparse
import resource
import time
from collections.abc import Callable

import numpy as np
import torch

from arena_plugins.credit import distances
from arena_plugins.credit.ksg import KSG

K = 5


def make_embeddings(row_count: int, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return owner and suspect embeddings: two random ReLU layers over 32 shared factors."""
    rng = torch.Generator().manual_seed(0)
    factors = torch.randn(row_count, 32, generator=rng)
    owner, suspect = ((factors @ torch.randn(32, width, generator=rng)).relu_() for _ in range(2))
    return owner, suspect


def compute_scipy_distances(rows: np.ndarray) -> np.ndarray:
    from scipy.spatial.distance import pdist, squareform

    return squareform(pdist((rows - rows.mean(0)) / rows.std(0), "chebyshev"))


def estimate_with_scipy(x_distances: np.ndarray, y_distances: np.ndarray) -> float:
    from scipy.special import digamma

    radius = np.partition(np.maximum(x_distances, y_distances), K)[:, K, None]
    x_counts, y_counts = (x_distances < radius).sum(1), (y_distances < radius).sum(1)
    return digamma(K) + digamma(len(x_distances)) - (digamma(x_counts) + digamma(y_counts)).mean()


def time_estimator(
    estimate: Callable[[], float], repeat_count: int = 5
) -> tuple[float, float, float]:
    """Return `estimate()` and its minimum wall and CPU seconds over `repeat_count` calls."""
    wall_seconds, cpu_seconds = [], []
    for _ in range(repeat_count):
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        value = estimate()
        wall_seconds.append(time.perf_counter() - wall_start)
        cpu_seconds.append(time.process_time() - cpu_start)
    return value, min(wall_seconds), min(cpu_seconds)


def measure_speed() -> None:
    owner, suspect = make_embeddings(1000, 1024)
    estimator = KSG(owner, k=K)
    (shuffle,) = (indices.numpy() for indices in estimator.shuffles)
    x, y = owner.double().numpy(), suspect.double().numpy()
    cached_owner_distances = compute_scipy_distances(x)

    def estimate_new_suspect() -> float:
        distances._RECENT_TILES.clear()
        return estimator(suspect)

    def estimate_without_reuse() -> float:
        raw, shuffled = (
            estimate_with_scipy(compute_scipy_distances(x), compute_scipy_distances(rows))
            for rows in (y, y[shuffle])
        )
        return raw - shuffled

    def estimate_with_shared_distances(owner_distances: np.ndarray) -> float:
        suspect_distances = compute_scipy_distances(y)
        raw = estimate_with_scipy(owner_distances, suspect_distances)
        shuffled = estimate_with_scipy(owner_distances, suspect_distances[shuffle][:, shuffle])
        return raw - shuffled

    estimators = {
        "KSG": estimate_new_suspect,
        "SciPy, each pairing afresh": estimate_without_reuse,
        "SciPy, one matrix a model": lambda: estimate_with_shared_distances(
            compute_scipy_distances(x)
        ),
        "SciPy, owner's matrix kept too": lambda: estimate_with_shared_distances(
            cached_owner_distances
        ),
    }
    results = {name: time_estimator(estimate) for name, estimate in estimators.items()}
    _, ksg_wall, ksg_cpu = next(iter(results.values()))
    for name, (value, wall, cpu) in results.items():
        print(
            f"{name:32}{value:.5f} nats  wall {wall:.3f} s ({wall / ksg_wall:4.1f}x)"
            f"  CPU {cpu:.3f} s ({cpu / ksg_cpu:4.1f}x)"
        )


def measure_memory() -> None:
    owner, suspect = make_embeddings(20_000, 1024)
    value = KSG(owner, k=K)(suspect)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    print(
        f"{value:.3f} nats  peak {usage.ru_maxrss * 1024 / 1e9:.2f} GB  CPU {usage.ru_utime:.0f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--memory", action="store_true", help="measure memory instead of speed")
    # SciPy's `pdist` is single-threaded.
    torch.set_num_threads(1)
    if parser.parse_args().memory:
        measure_memory()
    else:
        measure_speed()
