"""Runs a study, which is a small tournament, and prints its means over the seeds."""

import resource
import sys
from collections.abc import Mapping
from typing import Any

import pandas

import arena

RESNET = "pretrained[model=timm/resnet18.a1_in1k,size=96]"
OTHER_ROLES = ("held-out", "twin", "decoy", "copy")


def print_frame(frame: pandas.DataFrame) -> None:
    print(frame.to_string(float_format="{:.3f}".format), end="\n\n")


def print_results(results: arena.Results) -> None:
    """Print each defense's cost, each attack's accuracy, and each judge's verdicts."""
    deployments = pandas.DataFrame(results["deployments"])
    drops = deployments.groupby("defense")["accuracy_drop"].agg(["mean", "max"])
    print_frame(deployments.groupby("defense")[["accuracy"]].mean().join(drops.add_suffix(" drop")))
    thefts = pandas.DataFrame(results["thefts"])
    pairing = ["defense", "thief", "attack"]
    columns = ["queries", "accuracy", "fidelity", "utility", "seconds"]
    print_frame(thefts.groupby(pairing, dropna=False)[columns].mean())
    if not results["scores"]:
        return
    scores = pandas.DataFrame(results["scores"]).astype({"p_value": float, "score": float})
    scores["accused"] = scores["p_value"] <= results.spec["alpha"]
    stolen = scores.query("role == 'stolen'").merge(thefts, on=[*pairing, "seed"])
    stolen["useful and accused"] = stolen["useful"] & stolen["accused"]
    stolen["p ≤ 0.001"] = stolen["p_value"] <= 0.001
    matches = stolen.groupby(["judge", *pairing], dropna=False)
    counts = matches[["accused", "useful", "useful and accused", "p ≤ 0.001"]].sum()
    summary = counts.join(matches["score"].mean())
    if results["ownership"]:
        ownership = pandas.DataFrame(results["ownership"]).rename(columns={"verifier": "judge"})
        summary = summary.join(ownership.set_index(["judge", *pairing])["auc"])
    print_frame(summary)
    other_copies = stolen.assign(role="other copy", accused=stolen["other_copy_fpr"], score=None)
    others = pandas.concat([scores[scores["role"].isin(OTHER_ROLES)], other_copies])
    groups = others.astype({"accused": float, "score": float}).groupby(["judge", "defense", "role"])
    print_frame(
        groups.agg(
            accused=("accused", "mean"),
            n=("accused", "count"),
            score=("score", "mean"),
            max_score=("score", "max"),
        )
    )


def run_study(studies: Mapping[str, Mapping[str, Any]]) -> None:
    """Run the study that the command line names: DATA_DIR STUDY [SEED...]."""
    data_directory, name, *seeds = sys.argv[1:]
    spec = {"defenses": ["none"], "verifiers": [], "monitors": [], "seeds": [0], **studies[name]}
    if seeds:
        spec["seeds"] = list(map(int, seeds))
    results = arena.run(spec, data_dir=data_directory, workers=0)
    if results["failed"]:
        sys.exit(results["failed"][0]["reason"])
    print_results(results)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
