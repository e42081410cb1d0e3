"""Print the table of speed targets. Requires the extras `peers` and `pretrained`.

    python benchmarks/speed.py DATA_DIR [BENCHMARK ...]

Both sides use every core (and a GPU, if available), except in the rows marked "one thread".
Our times are those of `arena.run`: they include worker startup, the store and scoring.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from _encoder_speed import compare_encoder_passes, compare_head_thefts
from _run_speed import measure_short_jobs, measure_verification_share
from _theft_speed import CifarBenchmark
from _timing import TimingRow
from tabulate import tabulate

get_cifar_benchmark = cache(CifarBenchmark)
BENCHMARKS: dict[str, Callable[[Path, str], Iterator[TimingRow]]] = {
    "equal": lambda *paths: get_cifar_benchmark(*paths).compare_equal_work(),
    "fidelity": lambda *paths: get_cifar_benchmark(*paths).compare_equal_fidelity(),
    "adaptive": lambda *paths: get_cifar_benchmark(*paths).compare_adaptive_knockoff(),
    "epoch": lambda *paths: get_cifar_benchmark(*paths).compare_epoch(),
    "prada": lambda *paths: get_cifar_benchmark(*paths).compare_prada(),
    "heads": compare_head_thefts,
    "encoder": compare_encoder_passes,
    "verification": measure_verification_share,
    "overhead": measure_short_jobs,
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(BENCHMARKS):
        raise SystemExit(
            f"Expected DATA_DIR followed by any of {', '.join(BENCHMARKS)}; got {sys.argv[1:]}."
        )
    table = []
    with tempfile.TemporaryDirectory(prefix="arena-speed-") as store:
        for name in sys.argv[2:] or BENCHMARKS:
            for row in BENCHMARKS[name](Path(sys.argv[1]), store):
                table.append(row.format_cells())
                print(*table[-1], sep="  ", file=sys.stderr)
    headers = ["Work", "Against", "That, s", "Ours, s", "Result", "Target", "Note"]
    print(tabulate(table, headers, "github", disable_numparse=True))
