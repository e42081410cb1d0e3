"""Plans the secret deployments and the innocent models that a guard holds."""

import dataclasses
import os
import secrets
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arena.cache.row_cache import activate_store
from arena.contracts.backbone import Backbone
from arena.contracts.errors import InputError
from arena.external.predictor import Predictor
from arena.guard.entropy import deploy_with_secret_key
from arena.guard.files import ComponentEntry, VerifierEntry
from arena.inspection.replanning import Replanner, find_single_row
from arena.jobs.job import JobRef
from arena.planning.plan import Plan
from arena.planning.spec import Spec, make_spec
from arena.planning.verifier_planner import HELD_OUT_ROLES
from arena.registry.factory import Factory, resolve_reference
from arena.registry.selectors import parse_selector

POOL_KEYS = ("calibration", "calibration_clients")


@dataclass(frozen=True)
class ExportPlan:
    plan: Plan
    components: dict[tuple[str, str], Any]
    """By kind and label."""
    deployments: list[JobRef[Any]]
    """The deployment to serve, then its controls."""
    undefended: JobRef[Any]
    innocents: list[tuple[str, ComponentEntry, JobRef[Any]]]
    """The role, backbone and job of each reference and each member of a calibration pool."""
    auxiliaries: dict[str, JobRef[Any] | None]
    manifest_fields: dict[str, Any]

    def list_jobs(self) -> list[JobRef[Any]]:
        return [*self.deployments, *(ref for _, _, ref in self.innocents)]


def plan_export(
    replanner: Replanner,
    selection: dict[str, Any],
    verifier: Any,
    monitor: Any,
    budget: int | None,
    alpha: float | None,
) -> ExportPlan:
    """Plan the deployment that `selection`, a task, victim and defense, identifies."""
    results, workspace = replanner.results, replanner.workspace
    resolver, restore_paths = workspace.resolver, replanner.restore_paths
    selection = selection | {"defense": resolver.to_selector("defense", selection["defense"])}
    row = find_single_row(results["deployments"], tuple(selection), selection, "deployments")
    victim = restore_paths(row["victim"])
    judges = {
        kind: [] if judge is None else [resolver.to_selector(kind, judge)]
        for kind, judge in (("verifier", verifier), ("monitor", monitor))
    }
    board_spec = replanner.make_spec(
        row.get("run", 0),
        tasks=[row["task"]],
        defenses=[row["defense"]],
        attacks=[],
        verifiers=judges["verifier"],
        monitors=judges["monitor"],
        only={},
    )
    budgets = [theft["budget"] for theft in results["thefts"] if theft["task"] == row["task"]]
    budget = max(budgets, default=None) if budget is None else budget
    spec = _adapt_spec(board_spec, alpha, budget)

    def plan_secret_seeds(seed_count: int) -> Plan:
        seeds = [secrets.randbits(62) for _ in range(seed_count)]
        plan = workspace.populate_plan(
            workspace.create_plan(spec.model_copy(update={"seeds": seeds}))
        )
        plan.deployments = [item for item in plan.deployments if item.key["victim"] == victim]
        plan.judges = [item for item in plan.judges if item.key["victim"] == victim]
        judge_count = len(judges["verifier"] + judges["monitor"])
        if len(plan.deployments) != seed_count or len(plan.judges) != seed_count * judge_count:
            reasons = "; ".join(
                dict.fromkeys(skipped["reason"] for skipped in plan.skipped.values())
            )
            raise InputError(
                f"Cannot export {row['defense']} as one guard: {reasons or 'it is a sweep'}."
            )
        return plan

    plan = plan_secret_seeds(1)
    if any(judge.calibration == "controls" for judge in plan.judges):
        # With a secret seed for each member of the panel, the planner adds no public control.
        plan = plan_secret_seeds(spec.deployment_count)
    for deployment in plan.deployments:
        job = plan.graph.jobs[deployment.ref.key]
        plan.graph.jobs[job.key] = dataclasses.replace(job, function=deploy_with_secret_key)
    _warn_about_judges(replanner, row, plan)
    with activate_store(workspace.store):
        return _describe_plan(plan, replanner, row, victim)


def _adapt_spec(spec: Spec, alpha: float | None, budget: int | None) -> Spec:
    """Return `spec` with `alpha` and `budget`, and with null pools that are large enough."""
    keys = spec.model_dump()
    keys["budgets"], keys["seeds"] = None if budget is None else [budget], [0]
    keys["alpha"] = spec.alpha if alpha is None else alpha
    min_size = make_spec(
        {"tasks": spec.tasks, "alpha": keys["alpha"], "monitors": []}
    ).min_pool_size
    keys["null"] |= {key: max(keys["null"][key], min_size) for key in POOL_KEYS}
    keys["null"]["deployments"] = max(spec.deployment_count, min_size + 1)
    keys["null"]["keys"] = max(spec.key_count, min_size + 1)
    return make_spec(keys)


def _warn_about_judges(replanner: Replanner, row: dict[str, Any], plan: Plan) -> None:
    measured = {
        (judge["kind"], judge["judge"])
        for judge in replanner.results["judges"]
        if all(judge[column] == row[column] for column in ("task", "victim", "defense"))
    }
    for kind, label in sorted({(key["kind"], key["judge"]) for key, *_ in plan.judges} - measured):
        warnings.warn(
            f"The results did not measure the {kind} {label} with {row['defense']}.", stacklevel=4
        )
    verifiers = sorted(label for kind, label in measured if kind == "verifier")
    if verifiers and not plan.spec.verifiers:
        warnings.warn(
            "Without --verifier this guard can never test a suspect. The results measured "
            f"{', '.join(verifiers)}.",
            stacklevel=4,
        )


def _describe_plan(
    plan: Plan, replanner: Replanner, row: dict[str, Any], victim: str
) -> ExportPlan:
    served, jobs = plan.deployments[0], plan.graph.jobs
    arguments = jobs[served.ref.key].arguments
    backbone = arguments["training"].backbone
    dataset = plan.datasets.read_dataset(jobs[served.ref.key].dataset)
    if backbone is None or dataset.victim is not None:
        raise InputError(
            f"The task {row['task']} supplies its own victim, which no backbone can rebuild from "
            "a guard's weights."
        )
    external = next((item.model for item in plan.external_victims if item.label == victim), None)
    victim_backbone = jobs[served.victim.key].arguments["training"].backbone
    components: dict[tuple[str, str], Any] = {}

    def add_entry(component: Any, label: str) -> ComponentEntry:
        components[component.kind, label] = component
        return _make_entry(component, label)

    fields: dict[str, Any] = {
        "task": row["task"],
        "alpha": plan.spec.alpha,
        "budget": (plan.spec.budgets or dataset.budgets)[-1],
        "victim_fields": sorted(
            external.output_format.fields if external else dataset.modality.fields
        ),
        "backbone": add_entry(backbone, (dataset.backbone or "") if external else victim),
        "external_victim": add_entry(victim_backbone, victim) if external else None,
        "training": plan.spec.training,
        "defense": add_entry(arguments["defense"], served.key["defense"]),
        "verifier": None,
        "monitor": None,
    }
    auxiliaries: dict[str, JobRef[Any] | None] = {}
    for key, calibration, ref in plan.judges:
        kind, judge_arguments = key["kind"], jobs[ref.key].arguments
        fields[kind] = add_entry(judge_arguments[kind], key["judge"])
        if kind == "monitor":
            auxiliaries[kind] = judge_arguments["auxiliary"]
        else:
            auxiliaries[kind] = judge_arguments["sources"].auxiliary
            fields[kind] = VerifierEntry(
                **dict(fields[kind]), calibration=calibration, key_count=plan.spec.key_count
            )
    innocents = [
        (key["role"], add_entry(jobs[ref.key].arguments["training"].backbone, key["backbone"]), ref)
        for key, ref in plan.innocents.values()
        if key["role"] not in HELD_OUT_ROLES and key["victim"] in (None, victim)
    ]
    return ExportPlan(
        plan=plan,
        components=components,
        deployments=[deployment.ref for deployment in plan.deployments],
        undefended=served.victim,
        innocents=innocents,
        auxiliaries=auxiliaries,
        manifest_fields=fields,
    )


def _make_entry(component: Any, label: str) -> ComponentEntry:
    """Return the parameters of `component`, with which any working directory finds its files."""
    parameters = component.model_dump(mode="json", by_alias=True)
    written = parse_selector(label)[1]
    for name, value in vars(component).items():
        if isinstance(value, os.PathLike):
            parameters[name] = str(Path(value).expanduser().absolute())
        elif isinstance(value, Factory | Predictor) and ":" in written.get(name, ""):
            parameters[name] = resolve_reference(written[name])
    if isinstance(component, Backbone):
        parameters |= component.get_pinned_parameters()
    return ComponentEntry(label=label, name=component.name, parameters=parameters)
