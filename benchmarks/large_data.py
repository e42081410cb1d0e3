"""Measures the peak private memory of loading generated images and of one theft, at two sizes.

    python benchmarks/large_data.py --format png --format npz --count 5000 --count 50000

Each case runs `arena run` with one worker and an empty store. Linux only. The default cases need
16 GB of free disk space.
"""

import io
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import click
import numpy as np
import psutil
import tomli_w
from numpy.typing import NDArray
from PIL import Image
from tabulate import tabulate

from arena import Results

SIDE, CLASS_COUNT, BLOCK_SIDE = 224, 10, 28
POLL_INTERVAL_SECONDS = 0.25
SPEC = {
    "victims": ["mlp[hidden=16,width=16]"],
    "defenses": ["none"],
    "verifiers": [],
    "monitors": [],
    "seeds": [0],
    "training": {"epochs": 0.01, "min_steps": 10},
}


def generate_images(count: int) -> Iterator[NDArray[np.uint8]]:
    """Yield `count` distinct block patterns. Image `i` has the class `i % CLASS_COUNT`."""
    rng, shape = np.random.default_rng(0), (SIDE // BLOCK_SIDE, SIDE // BLOCK_SIDE, 3)
    patterns = rng.integers(0, 100, (CLASS_COUNT, *shape), np.uint8)
    for index in range(count):
        blocks = patterns[index % CLASS_COUNT] + rng.integers(0, 156, shape, np.uint8)
        yield blocks.repeat(BLOCK_SIDE, 1).repeat(BLOCK_SIDE, 0)


def write_image_array(stream: IO[bytes], count: int) -> None:
    header = {"descr": "|u1", "fortran_order": False, "shape": (count, SIDE, SIDE, 3)}
    np.lib.format.write_array_header_1_0(stream, header)
    for image in generate_images(count):
        stream.write(image.tobytes())


def write_dataset(directory: Path, file_format: str, count: int) -> Path:
    """Write `count` images into the empty `directory`, and return the task's `path`."""
    labels = io.BytesIO()
    np.save(labels, np.arange(count) % CLASS_COUNT)
    if file_format == "npz":
        with zipfile.ZipFile(directory / "data.npz", "w") as archive:
            archive.writestr("labels.npy", labels.getvalue())
            with archive.open("images.npy", "w", force_zip64=True) as stream:
                write_image_array(stream, count)
        return directory / "data.npz"
    if file_format == "npy":
        (directory / "labels.npy").write_bytes(labels.getvalue())
        with (directory / "images.npy").open("wb") as stream:
            write_image_array(stream, count)
        return directory
    for index, image in enumerate(generate_images(count)):
        file = directory / str(index % CLASS_COUNT) / f"{index}.{file_format}"
        file.parent.mkdir(exist_ok=True)
        Image.fromarray(image).save(file, compress_level=1)
    return directory


def measure_command(*arguments: str | Path) -> tuple[int, int, float]:
    """Run `arena` and return its peak anonymous RSS, that of any worker, and the CPU seconds."""
    process = psutil.Popen([sys.executable, "-m", "arena", *arguments], stdout=subprocess.DEVNULL)
    peak_bytes: dict[int, int] = {}
    cpu_seconds: dict[int, float] = {}
    while process.poll() is None:
        with suppress(psutil.Error):
            for member in (process, *process.children(recursive=True)):
                memory = member.memory_info()
                private_bytes = memory.rss - memory.shared
                peak_bytes[member.pid] = max(peak_bytes.get(member.pid, 0), private_bytes)
                cpu_seconds[member.pid] = sum(member.cpu_times()[:2])
        time.sleep(POLL_INTERVAL_SECONDS)
    if process.returncode:
        raise click.ClickException(f"arena exited with status {process.returncode}.")
    main_bytes = peak_bytes.pop(process.pid)
    return main_bytes, max(peak_bytes.values(), default=0), sum(cpu_seconds.values())


def measure_case(file_format: str, count: int, attack: str, budget: int) -> list[str]:
    """Return one row of the table."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        (root / "data").mkdir()
        path = write_dataset(root / "data", file_format, count)
        spec = {
            **SPEC,
            "tasks": [f"images[path={path},size={SIDE},test=1000]"],
            "attacks": [attack],
            "budgets": [min(budget, count // 3)],
        }
        (root / "spec.toml").write_text(tomli_w.dumps(spec), encoding="utf-8")
        command = "run", root / "spec.toml", "--store", root / "store", "--device", "cpu"
        load_bytes, _, load_seconds = measure_command(*command, "--dry-run")
        main_bytes, worker_bytes, run_seconds = measure_command(
            *command, "--workers", "1", "--out", root / "out"
        )
        (theft,) = Results.load(root / "out").tables["thefts"]
    return [
        file_format,
        f"{count:,}",
        f"{theft['queries']:,}",
        f"{max(load_bytes, main_bytes) / 1e9:.2f} GB",
        f"{worker_bytes / 1e9:.2f} GB",
        f"{load_seconds:.0f} s",
        f"{run_seconds:.0f} s",
    ]


@click.command(help=__doc__)
@click.option(
    "--format",
    "formats",
    type=click.Choice(["png", "jpg", "npz", "npy"]),
    multiple=True,
    default=["jpg", "npz"],
)
@click.option("--count", "counts", type=int, multiple=True, default=[5_000, 50_000])
@click.option("--attack", default="knockoff")
@click.option("--budget", default=5_000, help="Queries; at most a third of the images.")
def main(formats: tuple[str, ...], counts: tuple[int, ...], attack: str, budget: int) -> None:
    rows = [measure_case(name, count, attack, budget) for name in formats for count in counts]
    headers = ["Format", "Images", "Queries", "Main process", "Worker", "Load CPU", "Run CPU"]
    click.echo(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
