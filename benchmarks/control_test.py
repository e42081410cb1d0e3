"""Verifiers that cannot know a copy must detect thefts at the rate `alpha`, and no more often.

    python benchmarks/control_test.py [PLUGIN_FILE ...]

Runs `digits` over 20 seeds, and prints the detection rate of each verifier under the control test
beside its AUC against strangers. The verifiers of each PLUGIN_FILE are added.
"""

import sys

import torch
from tabulate import tabulate

import arena
from arena import Access, Claim, Judge, Suspect, Verifier


class Inaccuracy(Verifier):
    """The suspect's error rate, plus noise of the verifier's own. It never reads the victim."""

    name = "inaccuracy"

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        probe, labels, rng = claim.probe(), claim.verify.labels, claim.rng

        def score_suspect(suspect: Suspect) -> float:
            errors = (suspect.query(probe).label != labels).float().mean()
            return float(errors + 1e-3 * torch.rand((), generator=rng, device=rng.device))

        return score_suspect


class LogMembership(Verifier):
    """The suspect's confidence on a random half of the log, less that on unlogged inputs."""

    name = "log-membership"
    access = {Access.PROBS}
    reads_log = True

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        probe, seed = claim.probe(), claim.rng.initial_seed()

        def score_suspect(suspect: Suspect) -> float:
            logged = suspect.query(suspect.log.inputs).probs.amax(1).cpu()
            order = torch.randperm(len(logged), generator=torch.Generator().manual_seed(seed))
            return float(logged[order[::2]].mean() - suspect.query(probe).probs.amax(1).mean())

        return score_suspect


def main() -> None:
    plugins = sys.argv[1:]
    added = {row["name"] for row in arena.components("verifier", plugins)}
    added -= {row["name"] for row in arena.components("verifier")}
    results = arena.run(
        {"tasks": ["digits"], "defenses": ["none", "ewe", "dawn"], "monitors": []},
        attacks=["distill", "knockoff"],
        verifiers=[Inaccuracy, LogMembership, *added, "residual[offset=0]", "dawn", "trigger"],
        seeds=list(range(20)),
        null={"held_out": 5, "twins": 2, "decoys": 2},
        plugins=plugins,
    )
    if results["failed"]:
        raise SystemExit(results["failed"][0]["reason"])
    columns = ["defense", "verifier", "attack", "tpr", "tpr_low", "tpr_high", "auc"]
    columns += ["fpr", "twin_fpr", "decoy_fpr", "other_copy_fpr"]
    rows = [[row[column] for column in columns] for row in results["ownership"]]
    print(tabulate(rows, columns, tablefmt="pipe", floatfmt=".2f"))


if __name__ == "__main__":
    main()
