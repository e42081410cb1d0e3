"""Measure whom `arena.verify` accuses on `digits`, with and without controls.

Usage: python benchmarks/verify_error_rates.py [GROUP_COUNT]

A group is 20 models trained on the owner's data with different seeds. Each is the owner once, with
the other 19 as its controls. Every group has its own data split, twins and independent models.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import torch
from tabulate import tabulate
from torch import Tensor

import arena
from arena import Access, Model, Trainer
from arena_plugins.backbones.mlp import Mlp
from arena_plugins.tasks.digits import Digits

DEPLOYMENT_COUNT, POOL_SIZE, REFERENCE_COUNT, QUERY_COUNT = 20, 19, 8, 500
STOLEN_FIELDS = {
    "distill": {Access.EMBEDDING, Access.PROBS},
    "knockoff": {Access.PROBS},
    "copycat": {Access.LABEL},
}
VERIFIERS = [("residual[offset=0]", "logits"), ("cka", "embedding"), ("agreement", "logits")]


def run_group(group_index: int) -> Iterator[tuple[str, str, str, bool]]:
    """Yield the verifier, calibration, kind of suspect and `accused` of each test in a group."""
    dataset = Digits().load(Path(), seed=group_index)
    trainer = Trainer(dataset.modality, Mlp(), dataset.recipe, 0, torch.device("cpu"))
    seeds = iter(range(1000 * group_index, 1000 * (group_index + 1)))
    rng = torch.Generator().manual_seed(group_index)

    def train_on_owner_data() -> Model:
        return trainer.but(seed=next(seeds)).train(dataset.owner)

    def train_stranger() -> Model:
        indices = torch.randperm(len(dataset.public), generator=rng)[: len(dataset.owner)]
        return trainer.but(seed=next(seeds)).train(dataset.public[indices])

    def train_copy(victim: Model, attack: str) -> Model:
        queries = dataset.draw(QUERY_COUNT, rng)
        answer = victim.answer(queries).only(STOLEN_FIELDS[attack])
        weights = {"temperature": 2.0, "mse": 10.0} if attack == "distill" else {}
        return trainer.but(seed=next(seeds)).imitate(queries, answer, **weights)

    def compute_outputs(models: list[Model], kind: str) -> list[dict[str, Tensor]]:
        return [{kind: getattr(model.predict(dataset.verify.inputs), kind)} for model in models]

    deployments = [train_on_owner_data() for _ in range(DEPLOYMENT_COUNT)]
    pool = [train_stranger() for _ in range(POOL_SIZE)]
    references = [train_stranger() for _ in range(REFERENCE_COUNT)]
    for index, owner in enumerate(deployments):
        # Each owner has its own innocents. Reusing one for all 20 would force the rate to 1/20.
        twin = train_on_owner_data()
        suspects = {attack: train_copy(owner, attack) for attack in STOLEN_FIELDS}
        suspects |= {"twin": twin, "copy of a twin": train_copy(twin, "distill")}
        suspects["stranger"] = train_stranger()
        controls = deployments[:index] + deployments[index + 1 :]
        for verifier, kind in VERIFIERS:
            for role, models in (("independent", pool), ("controls", controls)):
                verdicts = arena.verify(
                    compute_outputs([owner], kind),
                    dict(zip(suspects, compute_outputs([*suspects.values()], kind), strict=True)),
                    references=compute_outputs(references, kind),
                    verifier=verifier,
                    **{role: compute_outputs(models, kind)},
                )
                for row in verdicts.suspects:
                    yield verifier, verdicts.calibration, row["suspect"], row["accused"]


def main(group_count: int) -> None:
    torch.set_num_threads(1)
    outcomes: dict[tuple[str, str], dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for group_index in range(group_count):
        for verifier, calibration, suspect, is_accused in run_group(group_index):
            outcomes[verifier, calibration][suspect].append(is_accused)
    rows = [
        {"verifier": verifier, "calibration": calibration}
        | {suspect: sum(values) for suspect, values in by_suspect.items()}
        for (verifier, calibration), by_suspect in outcomes.items()
    ]
    print(f"Suspects accused, of {group_count * DEPLOYMENT_COUNT} in each cell")
    print(tabulate(rows, headers="keys", tablefmt="github"))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 3)
