"""Measures `keyed-logits` on images: python benchmarks/keyed_logits.py DATA_DIR STUDY

The designs were chosen on seeds from 1000, without the test split. The studies use seeds 0 to 19.
"""

from typing import Any

from _studies import RESNET, run_study

COMMON: dict[str, Any] = {
    "defenses": ["keyed-logits"],
    "verifiers": ["keyed-logits"],
    "seeds": list(range(20)),
    "null": {"held_out": 2, "twins": 1, "decoys": 1},
}
OTHER_COSTS = [f"keyed-logits[cost={cost}]" for cost in (0.005, 0.01, 0.04)]
LABEL_ONLY_ATTACKS = ["copycat", "discriminant", "discriminant+key-mask"]
AIMED_ATTACKS = [
    *LABEL_ONLY_ATTACKS,
    "copycat+key-mask",
    "copycat+key-mask[flips=0]",
    "discriminant+key-mask[flips=0]",
]
STUDIES: dict[str, dict[str, Any]] = {}
for task in ("cifar10", "fashion-mnist"):
    images = COMMON | {
        "tasks": [f"{task}[public=10000,test=4000]"],
        "strangers": ["small-cnn", RESNET],
    }
    pretrained = images | {"thieves": [RESNET]}
    STUDIES |= {
        task: images | {"attacks": ["copycat", "semi-supervised[ratio=1]"]},
        f"{task}-pretrained": pretrained | {"attacks": AIMED_ATTACKS},
        f"{task}-costs": pretrained | {"defenses": OTHER_COSTS, "attacks": LABEL_ONLY_ATTACKS[1:]},
    }

if __name__ == "__main__":
    run_study(STUDIES)
