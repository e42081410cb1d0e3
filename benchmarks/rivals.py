"""Measures the published defenders: python benchmarks/rivals.py DATA_DIR STUDY [SEED...]

With two deployments, `alpha` is 0.5 and a verdict means little: those studies are read by their
scores and AUCs, as the papers' are.
"""

from typing import Any

from _studies import run_study

CIFAR: dict[str, Any] = {"tasks": ["cifar10[public=10000,test=4000]"], "seeds": [0]}
TWO_DEPLOYMENTS = CIFAR | {
    "seeds": [0, 1],
    "alpha": 0.5,
    "null": {"held_out": 4, "twins": 2, "decoys": 2},
}
DIGITS: dict[str, Any] = {
    "tasks": ["digits"],
    "seeds": list(range(20)),
    "null": {"held_out": 5, "twins": 2, "decoys": 2},
}
FOREIGN_KNOCKOFF = "knockoff[pool=cifar100]"
STUDIES: dict[str, dict[str, Any]] = {
    "watermarks": TWO_DEPLOYMENTS
    | {
        "defenses": [
            "mea-defender",
            "mea-defender[weight=0]",
            "margin",
            "margin[weight=0.3]",
            "margin[weight=0.1]",
        ],
        "attacks": ["knockoff"],
        "verifiers": ["trigger"],
    },
    "fingerprints": TWO_DEPLOYMENTS
    | {
        "attacks": ["knockoff", "copycat"],
        "verifiers": [
            "akh",
            "sac",
            "sac[probes=cutmix]",
            "deepjudge",
            "dataset-inference",
        ],
    },
    "digits": DIGITS
    | {
        "defenses": ["none", "keyed-logits"],
        "attacks": ["knockoff", "copycat", "discriminant"],
        "verifiers": [
            "akh",
            "sac",
            "deepjudge[epsilon=0.15]",
            "conferrable[epsilon=0.15]",
            "uap",
            "uap[decoys=0]",
            "residual",
            "residual[offset=0]",
            "residual-log",
            "keyed-logits",
        ],
        "only": {
            name: ["none"]
            for name in (
                "akh",
                "sac",
                "deepjudge",
                "conferrable",
                "uap",
                "residual",
                "residual-log",
            )
        },
    },
    "embeddings": {
        "tasks": ["stsb"],
        "seeds": list(range(5)),
        "defenses": ["none", "b4b", "b4b[bits=9]"],
        "attacks": ["distill"],
    },
    "text-monitors": {
        "tasks": ["banking77"],
        "attacks": ["knockoff", "copycat", "query-averaging", "knockoff[pool=stsb]"],
        "monitors": ["prada", "vardetect"],
    },
    "monitors": CIFAR
    | {
        "alpha": 0.2,
        "null": {"calibration_clients": 4, "held_out_clients": 8},
        "attacks": ["knockoff", FOREIGN_KNOCKOFF, "jbda", "dfme[batch_size=250,width=16]"],
        "monitors": ["blacklight", "vardetect"],
    },
}

if __name__ == "__main__":
    run_study(STUDIES)
