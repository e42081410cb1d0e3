"""The rows of `speed.py` that compare a run with its own jobs."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from _encoder_speed import E5, MINILM
from _timing import TimingRow, time_call

import arena
from arena.planning.named_jobs import MODEL_FUNCTIONS

VERIFICATION_SPEC = {
    "tasks": ["banking77"],
    "victims": [MINILM],
    "thieves": [MINILM, E5],
    "defenses": ["none", "credit", "dawn", "keyed-logits", "backdoor"],
    "attacks": ["knockoff", "copycat"],
    "verifiers": ["agreement", "cka", "residual", "credit", "dawn", "keyed-logits", "trigger"],
    "only": {name: ["none"] for name in ("agreement", "cka", "residual")},
    "monitors": [],
    "budgets": [2000],
    "seeds": list(range(20)),
}
SHORT_JOBS_SPEC = {
    "tasks": ["digits"],
    "victims": ["mlp"],
    "thieves": ["mlp"],
    "defenses": [f"gaussian-noise[sigma={index / 100}]" for index in range(1, 51)],
    "attacks": ["copycat", "copycat+prune", "copycat+quantize", "knockoff"],
    "verifiers": [],
    "monitors": [],
    "budgets": [50, 100, 200, 400, 600],
    "seeds": list(range(20)),
    "training": {"epochs": 1, "min_steps": 10},
}


def measure_verification_share(data_dir: Path, store: str) -> Iterator[TimingRow]:
    """Sum the stored times of a tournament's jobs. The encoders' features are cached beforehand."""
    options = {"data_dir": data_dir, "store": store}
    warm_up = {"defenses": ["none"], "verifiers": [], "seeds": [20], "budgets": [10**5]}
    arena.run(VERIFICATION_SPEC, **options, **warm_up, victims=[MINILM, E5])
    tournament = arena.plan(VERIFICATION_SPEC, **options)
    results, plan = tournament.play(), tournament._plan
    assert not results["failed"], results["failed"][0]
    seconds: Counter[str] = Counter()
    for key, job in plan.graph.jobs.items():
        if job.function not in MODEL_FUNCTIONS:
            seconds[plan.graph.get_label(key)["verifier"]] += plan.store.read_record(key).seconds
    yield TimingRow(
        "Preparing and scoring with 20 deployments, on banking77",
        "all jobs",
        results.jobs["job_seconds"],
        seconds.total(),
        max_fraction=0.3,
        note=", ".join(f"{name} {value:.0f} s" for name, value in seconds.most_common()),
    )


def measure_short_jobs(data_dir: Path, store: str) -> Iterator[TimingRow]:
    """Time `arena.run` from an empty store: with planning, starting workers, scoring and files."""
    with tempfile.TemporaryDirectory() as directory:
        wall_seconds, results = time_call(
            lambda: arena.run(SHORT_JOBS_SPEC, store=directory, out=Path(directory, "out"))
        )
    assert not results["failed"], results["failed"][0]
    job_count, job_seconds = results.jobs["run"], results.jobs["job_seconds"]
    yield TimingRow(
        f"A cold run of {job_count:,} short jobs",
        "its jobs' time over the workers",
        job_seconds / results.environment["workers"],
        wall_seconds,
        max_fraction=1.1,
        note=f"{1000 * job_seconds / job_count:.0f} ms a job",
    )
