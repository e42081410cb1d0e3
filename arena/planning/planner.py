"""Builds the jobs of a whole spec."""

import math
from collections.abc import Sized

from arena.contracts.download import DownloadRequiredError
from arena.contracts.errors import InputError, validate_names
from arena.planning.deployment_planner import DeploymentPlanner
from arena.planning.downloads import list_downloads
from arena.planning.entrant_selection import Entrants, select_entrants
from arena.planning.job_graph import MAX_JOBS
from arena.planning.key_control_planner import add_key_control_jobs, has_key_controls
from arena.planning.monitor_planner import add_monitor_jobs
from arena.planning.plan import Plan
from arena.planning.spec import Spec
from arena.planning.task_planner import TaskPlanner
from arena.planning.verifier_planner import VerifierPlanner
from arena.registry.resolver import KIND_BY_SPEC_KEY, ComponentResolver
from arena.registry.selectors import parse_selector, split_selector


def populate_plan(plan: Plan, resolver: ComponentResolver, *, download: bool = True) -> None:
    """Add the jobs and pending rows of `plan.spec` to the empty `plan`.

    If `download` is false and a file would have to be downloaded, raise `DownloadRequiredError`.
    """
    spec = plan.spec
    _validate_job_count(spec)
    validate_component_names(resolver, spec)
    for selectors in (spec.victims, spec.thieves, spec.strangers):
        for backbone in resolver.resolve_list("backbone", selectors or []):
            backbone.component.resolve_revision()  # An unknown model fails before data is loaded.
    if not download and (downloads := list_downloads(plan, resolver)):
        raise DownloadRequiredError(downloads)
    for task in resolver.resolve_list("task", spec.tasks):
        seeds_by_data_seed = {spec.data_seed: spec.seeds}
        if task.component.per_seed:
            seeds_by_data_seed = {seed: [seed] for seed in spec.seeds}
        for data_seed, seeds in seeds_by_data_seed.items():
            planner = TaskPlanner(plan, resolver, task, data_seed)
            for victim, defense in planner.defended_victims:
                if entrants := select_entrants(planner, victim, defense):
                    judges = entrants.verifiers + entrants.monitors
                    plan.graph.validate_judges(judge.component for judge in judges)
                    deployments = [DeploymentPlanner(planner, victim, defense, s) for s in seeds]
                    _add_defense(deployments, entrants)
        plan.tasks.append(planner.make_task_row())
    if plan.has_board_match and not plan.thefts:
        reasons = "; ".join(dict.fromkeys(row["reason"] for row in plan.skipped.values()))
        skipped_note = f" Skipped: {reasons}." if reasons else ""
        raise InputError(f"The joined results already have every match of this run.{skipped_note}")
    if spec.attacks != [] and not plan.thefts:
        skipped = [row for row in plan.skipped.values() if row["attack"]]
        reasons = "; ".join(dict.fromkeys(row["reason"] for row in skipped))
        raise InputError(
            f"No attack in the spec applies to {', '.join(spec.tasks)} with its defenses: "
            f"{reasons or 'no installed attack supports them'}."
        )


def _add_defense(deployments: list[DeploymentPlanner], entrants: Entrants) -> None:
    """Plan the thefts and judges of one defense, given its deployment for each seed."""
    for deployment in deployments:
        deployment.add_thefts(entrants.attackers)
    first = deployments[0]
    for verifier in entrants.verifiers:
        if has_key_controls(verifier.component, first.defense.component):
            for victim, next_victim in zip(deployments, [*deployments[1:], first], strict=True):
                add_key_control_jobs(verifier, victim, next_victim)
        else:
            VerifierPlanner(verifier, deployments).add_jobs()
    for monitor in entrants.monitors:
        for deployment in deployments:
            add_monitor_jobs(monitor, deployment)


def validate_component_names(resolver: ComponentResolver, spec: Spec) -> None:
    """Raise for an unknown name or an invalid parameter, before any dataset is loaded."""
    for key, kind in KIND_BY_SPEC_KEY.items():
        resolver.resolve_list(kind, getattr(spec, key) or [])
    classes = resolver.registry.classes
    restrictable = {*classes["attack"], *classes["verifier"], *classes["monitor"]}
    for selector, defenses in spec.only.items():
        name, *evasions = (parse_selector(stage)[0] for stage in split_selector(selector, "+"))
        for evasion in evasions:
            resolver.registry.get_class("evasion", evasion)
        validate_names("attack, verifier or monitor in [only]:", [name], restrictable)
        resolver.resolve_list("defense", defenses)


def _validate_job_count(spec: Spec) -> None:
    """Estimate the job count from the list lengths, and raise if it exceeds `MAX_JOBS`."""

    def count_combinations(*lists: Sized | None) -> int:
        return math.prod(1 if items is None else len(items) for items in lists)

    judge_count = count_combinations(spec.verifiers) + count_combinations(spec.monitors)
    deployment_count = count_combinations(spec.tasks, spec.victims, spec.defenses, spec.seeds)
    theft_count = count_combinations(spec.attacks, spec.thieves, spec.budgets)
    job_count = deployment_count * (1 + theft_count) * (1 + judge_count)
    if spec.verifiers != []:
        control_count = spec.deployment_count - len(spec.seeds)
        defense_count = deployment_count // len(spec.seeds)
        job_count += defense_count * control_count * (1 + count_combinations(spec.verifiers))
    if job_count > MAX_JOBS:
        raise InputError(f"This spec needs up to {job_count:,} jobs; the limit is {MAX_JOBS:,}.")
