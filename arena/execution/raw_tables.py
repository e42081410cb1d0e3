"""Builds the raw tables from the records of the jobs."""

from collections.abc import Iterator
from typing import Any

from arena.execution.scheduler import ExecutionResult
from arena.execution.score_rows import build_key_scores, build_monitor_scores, build_verifier_scores
from arena.planning.plan import COMPONENT_COLUMNS, Plan
from arena.scoring.utility import compute_utility
from arena.tables.raw import DeploymentRow, FailedRow, RawTables, TheftRow


def build_raw_tables(plan: Plan, result: ExecutionResult) -> RawTables:
    """Return the tables that need no calibration. Rows of unfinished jobs are omitted."""
    tables = RawTables(
        tasks=plan.tasks,
        methods=[plan.methods[key] for key in sorted(plan.methods)],
        innocents=[
            {**key, "accuracy": innocent["accuracy"]}
            for key, ref in plan.innocents.values()
            if (innocent := result.get_record(ref))
        ],
        deployments=list(_iter_deployment_rows(plan, result)),
        thefts=list(_iter_theft_rows(plan, result)),
        judges=[
            {**key, "calibration": calibration, **judge, "metrics": result.get_metrics(ref)}
            for key, calibration, ref in plan.judges
            if (judge := result.get_record(ref))
        ],
        scores=[
            *build_verifier_scores(plan, result),
            *build_key_scores(plan, result),
            *build_monitor_scores(plan, result),
        ],
        skipped=list(plan.skipped.values()),
        failed=list(_iter_failed_rows(plan, result)),
    )
    for row in (*tables["deployments"], *tables["thefts"], *tables["judges"], *tables["scores"]):
        if not row.get("metrics"):
            row.pop("metrics", None)
    return tables


def _iter_deployment_rows(plan: Plan, result: ExecutionResult) -> Iterator[DeploymentRow]:
    for pending in plan.deployments:
        deployment, victim = result.get_record(pending.ref), result.get_record(pending.victim)
        if deployment and victim:
            yield {
                **pending.key,
                "serves": pending.serves,
                "accuracy": deployment["accuracy"],
                "fine_tuned": deployment["fine_tuned"],
                "seconds": deployment["seconds"],
                "accuracy_drop": victim["accuracy"] - deployment["accuracy"],
                "metrics": result.get_metrics(pending.ref),
            }


def _iter_theft_rows(plan: Plan, result: ExecutionResult) -> Iterator[TheftRow]:
    min_utilities = {task["task"]: task["min_utility"] for task in plan.tasks}
    for pending in plan.thefts:
        theft = result.get_record(pending.ref)
        victim, baseline = result.get_record(pending.victim), result.get_record(pending.baseline)
        no_query_models = [result.get_record(ref) for ref in pending.no_query_models]
        if theft and victim and baseline and all(no_query_models):
            no_query_accuracy = max(model["accuracy"] for model in no_query_models if model)
            utility = compute_utility(
                theft["accuracy"], baseline["accuracy"], victim["accuracy"], no_query_accuracy
            )
            yield {
                **pending.key,
                "queries": theft["queries"],
                "accuracy": theft["accuracy"],
                "fidelity": theft["fidelity"],
                "seconds": theft["seconds"],
                "true_labels": pending.label_count,
                "baseline": baseline["accuracy"],
                "no_query_accuracy": no_query_accuracy,
                "utility": utility,
                "useful": utility >= min_utilities[pending.key["task"]],
                "metrics": result.get_metrics(*pending.stages),
            }


def _iter_failed_rows(plan: Plan, result: ExecutionResult) -> Iterator[FailedRow]:
    """Yield one row for each pairing with an unfinished job, preferring jobs that failed."""
    empty_label = dict.fromkeys((*COMPONENT_COLUMNS, "budget", "seed", "subject"))
    listed = set()
    unfinished = [key for key in plan.graph.jobs if key not in result.records]
    for key in sorted(unfinished, key=lambda key: key not in result.failures):
        if key in result.failures:
            reason = result.failures[key].reason
        elif key in result.blocked:
            reason = f"A dependency failed: {result.failures[result.blocked[key]].reason}"
        else:
            reason = f"Not run: {result.stop_reason}."
        for label in plan.graph.labels[key].values():
            columns: Any = empty_label | label
            if (pairing := tuple(columns.values())) not in listed:
                listed.add(pairing)
                yield columns | {"reason": reason, "cause": key in result.failures}
