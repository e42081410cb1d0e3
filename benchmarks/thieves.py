"""Measures the attacks and evasions: python benchmarks/thieves.py DATA_DIR STUDY [SEED...]

Each study is a small tournament, and prints the mean of each pairing over the seeds.
"""

from typing import Any

from _studies import run_study

EVASIONS = (
    "quantize",
    "fine-prune",
    "adversarial-training",
    "redistill",
    "removalnet",
    "cse",
    "cross-filter",
    "fine-tune[labels=100]",
)
STUDIES: dict[str, dict[str, Any]] = {
    "semi-supervised": {
        "tasks": ["cifar10"],
        "attacks": ["knockoff", "semi-supervised"],
        "budgets": [500],
        "training": {"batch_size": 64, "min_steps": 2000},
    },
    "data-free": {"tasks": ["digits"], "attacks": ["disguide", "dfme"], "budgets": [100_000]},
    "evasions": {
        "tasks": ["digits"],
        "attacks": [
            "distill",
            "copycat",
            "discriminant",
            *(f"distill+{name}" for name in EVASIONS),
        ],
        "verifiers": ["residual[offset=0]", "residual", "residual-log"],
        "null": {"held_out": 8, "twins": 3, "decoys": 3},
    },
    "memory": {
        "tasks": ["digits"],
        "attacks": ["dfme[batch_size=8192,width=1,student_steps=50]"],
        "thieves": ["mlp[depth=0]"],
        "monitors": ["prada"],
        "budgets": [5_000_000],
    },
}


if __name__ == "__main__":
    run_study(STUDIES)
