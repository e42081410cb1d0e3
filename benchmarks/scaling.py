"""Time and peak memory of every built-in, loader and command, at 1x and 10x input size.

    python benchmarks/scaling.py DATA_DIR [components|loaders|planning|commands ...]

Peak memory requires Linux and GNU time. Times are CPU seconds on one thread. `components` takes
about 40 minutes.
"""

import dataclasses
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from tabulate import tabulate

import arena
from arena.execution import executors
from arena.registry.registry import Registry

SCALES = (1, 10)
SOURCES = ("cifar10", "stsb", "proteins", "boolean[bits=128]")
MAX_SPLIT_ROWS = {"owner": 2000, "public": 6000, "verify": 1000}
NULL_POOLS = (
    "calibration",
    "held_out",
    "twins",
    "decoys",
    "calibration_clients",
    "held_out_clients",
)
NULL_POOL_SIZES = dict.fromkeys(NULL_POOLS, 1) | {"reference": 2, "reference_twins": 2}
costs: defaultdict[str, dict[int, list[float]]] = defaultdict(dict)


def read_status_megabytes(field: str) -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1000


@contextmanager
def measure_cost(name: str, scale: int) -> Iterator[None]:
    """Add the block's CPU time to `costs[name][scale]`, and record its peak memory increase."""
    Path("/proc/self/clear_refs").write_text("5")
    initial_megabytes, start = read_status_megabytes("VmRSS"), time.process_time()
    yield
    cost = costs[name].setdefault(scale, [0.0, 0.0])
    cost[:] = (
        cost[0] + time.process_time() - start,
        max(cost[1], read_status_megabytes("VmHWM") - initial_megabytes),
    )
    print(f"{name}, {scale}x: {cost[0]:.2f} s, {cost[1]:.0f} MB so far", file=sys.stderr)


class SubsetTask(arena.Task):
    """`tenths` tenths of the first `MAX_SPLIT_ROWS` of the task `source`, and of its budget."""

    name = "subset"
    source: str
    tenths: int

    def load(self, data_dir: Path, seed: int) -> arena.Dataset:
        data = Registry().create_component("task", self.source).load(data_dir, seed)
        if data.capacity is None:
            return dataclasses.replace(data, budgets=(data.budgets[0] * self.tenths,))
        splits = {"test": data.test[:1000]} if data.modality.classes else {}
        for name, max_rows in MAX_SPLIT_ROWS.items():
            split = getattr(data, name)
            splits[name] = split[: min(len(split), max_rows) * self.tenths // 10]
        return dataclasses.replace(data, budgets=(len(splits["public"]) // 3,), **splits)


def make_component_spec(names: dict[str, list[str]]) -> dict[str, Any]:
    """Return a spec in which each of `names`, by kind, has one pairing."""
    classes = Registry().classes
    attacks = names["attack"] + [f"distill+{name}" for name in names["evasion"]]
    only = {name: ["none"] for name in attacks + names["verifier"] + names["monitor"]}
    only |= {name: ["reverse-sigmoid"] for name in ("pbayes", "d-dae") if name in only}
    for name in names["verifier"]:
        if key := classes["verifier"][name].needs_key:
            only[name] = [min(n for n, cls in classes["defense"].items() if cls.makes_key == key)]
    # Every judge needs a theft.
    only["distill"] = sorted({defense for defenses in only.values() for defense in defenses})
    spec = {"defenses": ["none", *names["defense"], *only["distill"]], "only": only}
    spec |= {"attacks": ["distill", *attacks], "verifiers": names["verifier"]}
    spec |= {"monitors": names["monitor"], "seeds": [0], "alpha": 0.5, "null": NULL_POOL_SIZES}
    return spec | {"training": {"epochs": 2, "min_steps": 0}}


def get_job_subject(job: Any, label: dict[str, Any]) -> str:
    """Return the component whose cost `job` counts towards."""
    for kind in ("evasion", "attack", "defense"):
        if kind in job.arguments:
            return f"{kind} {job.arguments[kind].name}"
    kind = next((kind for kind in ("verifier", "monitor") if kind in label), None)
    return f"{kind} {label[kind]}" if kind and not job.trains else "victims and innocents"


def benchmark_components(data_dir: Path, work_directory: Path) -> None:
    """Measure each component on the first task that it supports."""
    original_execute_job, measured_subjects = executors.execute_job, set()
    catalog = [
        row
        for row in arena.components()
        if not any(parameter["required"] for parameter in row["parameters"])
    ]
    for source in SOURCES:
        names = {
            kind: [
                row["name"]
                for row in catalog
                if row["kind"] == kind and f"{kind} {row['name']}" not in measured_subjects
            ]
            for kind in ("defense", "attack", "evasion", "verifier", "monitor")
        }
        for scale in SCALES:
            task = SubsetTask(source=source, tenths=scale)
            options = {"tasks": [task], "data_dir": data_dir, "store": work_directory}
            tournament = arena.plan(make_component_spec(names), **options)

            def execute_measured_job(
                job: Any, *args: Any, graph: Any = tournament._plan.graph, task: Any = task
            ) -> Any:
                subject = get_job_subject(job, graph.get_label(job.key))
                if subject in measured_subjects:
                    return original_execute_job(job, *args)
                with measure_cost(f"{subject}, {task.source}", task.tenths):
                    return original_execute_job(job, *args)

            executors.execute_job = execute_measured_job
            for row in tournament.play(workers=0)["failed"]:
                if row["cause"]:
                    print("Failed:", *filter(None, row.values()), file=sys.stderr)
        measured_subjects.update(name.partition(",")[0] for name in costs)
    executors.execute_job = original_execute_job


def benchmark_loaders(data_dir: Path, work_directory: Path) -> None:
    registry, rng = Registry(), np.random.default_rng(0)

    def measure_load(name: str, selector: str, scale: int) -> None:
        task = registry.create_component("task", selector)
        with measure_cost(f"task {name}", scale):
            task.load(data_dir, 0)

    for name in ("cifar10", "cifar100", "proteins", "banking77", "stsb"):
        measure_load(name, name, 1)
    questions = registry.create_component("task", "banking77").load(data_dir, 0).owner
    for scale in SCALES:
        table_path = work_directory / f"{scale}.csv"
        image_directory = work_directory / f"images{scale}"
        text_path = work_directory / f"texts{scale}.csv"
        strings, labels = questions.inputs.strings[: 400 * scale], questions.labels[: 400 * scale]
        pd.DataFrame({"text": strings, "label": labels.numpy() % 5}).to_csv(text_path, index=False)
        measure_load("texts, 400 rows", f"texts[path={text_path},text=text,label=label]", scale)
        rows = np.column_stack(
            [rng.normal(size=(10_000 * scale, 20)), np.arange(10_000 * scale) % 3]
        )
        header = ",".join([*(f"x{i}" for i in range(20)), "y"])
        np.savetxt(table_path, rows, "%.6g", ",", header=header, comments="")
        measure_load("table, 10,000 rows", f"table[path={table_path},label=y]", scale)
        for index in range(500 * scale):
            (image_directory / str(index % 5)).mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8))
            image.save(image_directory / str(index % 5) / f"{index}.png")
        measure_load("images, 500 files", f"images[path={image_directory}]", scale)


def benchmark_planning(data_dir: Path, work_directory: Path) -> None:
    """Measure `arena.plan`. A pairing is one theft scored by one judge."""
    spec = {
        "tasks": ["digits"],
        "verifiers": ["agreement", "cka", "ipguard"],
        "monitors": ["prada"],
    }
    spec["defenses"] = [f"credit[sigma={i + 1}]" for i in range(10)]
    spec["attacks"] = [f"distill[kl={i}]" for i in range(25)]
    arena.plan(spec, store=work_directory, seeds=[0])
    for scale in SCALES:
        with measure_cost("planning 10,000 pairings", scale):
            arena.plan(spec, store=work_directory, seeds=list(range(10 * scale)))


def benchmark_commands(data_dir: Path, work_directory: Path) -> None:
    def measure_command(name: str, scale: int, *arguments: object) -> None:
        # Use GNU time, because a direct child would inherit this process's peak memory.
        arena_command = [sys.executable, "-m", "arena", *map(str, arguments)]
        command_line = ["time", "--format", "%U %S %M", *arena_command]
        process = subprocess.run(command_line, cwd=work_directory, capture_output=True, check=True)
        user_seconds, system_seconds, peak_kilobytes = map(
            float, process.stderr.splitlines()[-1].split()
        )
        costs[f"arena {name}"][scale] = [user_seconds + system_seconds, peak_kilobytes / 1000]

    for arguments in ("--help", "list", "new defense mine", "check mine.py", "store info"):
        measure_command(arguments, 1, *arguments.split())
    spec = work_directory / "spec.toml"
    for scale in SCALES:
        spec.write_text(
            'tasks = ["digits"]\ndefenses = ["none", "credit"]\nattacks = ["distill", "copycat"]\n'
            f'verifiers = ["agreement"]\nmonitors = []\nseeds = {list(range(2 * scale))}'
        )
        arena.run(spec, store=work_directory, workers=0)
        measure_command(
            "run, cached, 2 seeds", scale, "run", spec, "--store", work_directory, "--out", scale
        )
        measure_command(
            "report, html", scale, "report", scale, "--format", "html", "--out", f"site{scale}"
        )
        table_options = ["--metric", "tpr", "--rows", "defense", "--columns", "attack"]
        measure_command("report, a pivot table", scale, "report", scale, *table_options)
        store, answers = ["--store", work_directory], f"answers{scale}.safetensors"
        arena.Results.load(work_directory / str(scale)).open_artifacts(
            store=work_directory
        ).export_answers(work_directory / "warm-up.safetensors")
        measure_command("answers, cached", scale, "answers", scale, "--out", answers, *store)
        join_options = ["--join", scale, "--answers", answers, "--verifier", "residual"]
        join_options += ["--store", f"empty{scale}", "--out", f"joined{scale}", "--workers", 0]
        measure_command("run --join --answers", scale, "run", *join_options)
        files = [work_directory / f"{index}.npz" for index in range(21)]
        for file in files:
            np.savez(file, embedding=np.random.default_rng().normal(size=(1000 * scale, 256)))
        role_arguments = ["--owner", files[0], "--suspect", files[1], "--independent", *files[2:]]
        measure_command("verify, 21 files of 1,000 rows", scale, "verify", *role_arguments)
    guard_options = ["--defense", "credit", "--verifier", "agreement", "--workers", 0]
    measure_command("export, 20 deployments", 1, "export", 1, *guard_options, *store, "--out", "g")
    measure_command("verify --guard", 1, "verify", "--guard", "g", "--write-queries", "queries")


BENCHMARKS: dict[str, Callable[[Path, Path], None]] = {
    "components": benchmark_components,
    "loaders": benchmark_loaders,
    "planning": benchmark_planning,
    "commands": benchmark_commands,
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    # Import up front, so that no component's measurement includes the import time.
    for library in ("scipy.stats", "sklearn.ensemble", "torch._dynamo", "torch_geometric"):
        __import__(library)
    for benchmark_name in sys.argv[2:] or BENCHMARKS:
        with tempfile.TemporaryDirectory() as temporary_directory:
            BENCHMARKS[benchmark_name](Path(sys.argv[1]).absolute(), Path(temporary_directory))
    table = []
    for name, cost in sorted(costs.items()):
        growth = cost[10][0] / cost[1][0] if len(cost) == 2 else None
        table.append([name, *cost.get(1, [None] * 2), *cost.get(10, [None] * 2), growth])
    headers = ["What", "s", "MB", "s at 10x", "MB at 10x", "Growth"]
    print(tabulate(table, headers, "github", floatfmt=("", ".2f", ".0f", ".2f", ".0f", ".1f")))
