"""Plans one monitor on one deployment: its judge, its benign clients and its thieves."""

from arena.jobs import monitoring
from arena.jobs.benign_clients import BenignClients, Client
from arena.jobs.job import JobRef
from arena.planning.compatibility import get_readable_fields
from arena.planning.deployment_planner import DeploymentPlanner
from arena.planning.job_graph import derive_seed, make_label
from arena.planning.plan import JudgeKey, PendingJudge, PendingMonitorScore
from arena.planning.spec import NullPoolSizes
from arena.registry.resolver import ResolvedComponent
from arena.tables.raw import ClientKind

SCALE_CLIENT_COUNT = 6
"""Benign clients that only standardize a monitor's scores across checkpoints."""
SHIFTED_POOL_BUDGETS = 4
"""The shifted clients of an external victim sample from a pool of this many times the budget."""


def add_monitor_jobs(entrant: ResolvedComponent, planner: DeploymentPlanner) -> None:
    """Prepare the monitor `entrant` for the deployment of `planner`, and score every client."""
    task, plan, monitor = planner.task, planner.plan, entrant.component
    label = make_label(planner.label, {"monitor": entrant.label})
    key: JudgeKey = {**planner.key, "judge": entrant.label, "kind": "monitor"}
    fields = get_readable_fields(monitor, planner.served)
    judge = task.add_job(
        monitoring.prepare_monitor,
        label,
        seed=planner.derive_job_seed("monitor", monitor),
        monitor=monitor,
        auxiliary=task.load_auxiliary_dataset(monitor),
        deployment=planner.deployment,
        fields=fields,
    )
    plan.judges.append(PendingJudge(key, "pool", judge))
    if not planner.thefts:
        return
    # A task with unbounded traffic defines its own benign distribution.
    public_answers, kinds = None, [ClientKind.UNIFORM]
    is_external = task.models.get_external_model(planner.victim) is not None
    if task.dataset["capacity"] is not None:
        kinds = list(ClientKind)
    if task.dataset["capacity"] is not None and not is_external:
        public_answers = task.add_job(
            monitoring.answer_public_inputs,
            label,
            seed=planner.derive_job_seed("traffic"),
            deployment=planner.deployment,
            fields=fields,
        )
    clients = list_clients(kinds, plan.spec.null, planner.seed)
    client_scores: dict[int, JobRef[monitoring.ClientScores]] = {}
    for theft in planner.thefts:
        budget = theft.key["budget"]
        shifted_pool_size = SHIFTED_POOL_BUDGETS * budget if is_external else None
        benign = BenignClients(planner.deployment, public_answers, clients, shifted_pool_size)
        common = {"judge": judge, "clients": benign, "fields": fields}
        if budget not in client_scores:
            client_scores[budget] = task.add_job(
                monitoring.score_clients,
                make_label(label, {"budget": budget}),
                query_count=budget,
                seed=planner.derive_job_seed("scores", monitor),
                **common,
            )
        theft_seed = plan.graph.jobs[theft.attack_stage.key].seed
        ref = task.add_job(
            monitoring.score_thief,
            make_label(label, theft.key),
            theft=theft.attack_stage,
            budget=budget,
            account_count=theft.account_count,
            seed=planner.derive_job_seed("scores", monitor, theft_seed),
            **common,
        )
        pending = PendingMonitorScore(key, theft.subject, ref, clients, client_scores[budget])
        plan.monitor_scores.append(pending)


def list_clients(kinds: list[ClientKind], sizes: NullPoolSizes, seed: int) -> tuple[Client, ...]:
    """Return a full calibration pool for each of `kinds`. The other roles cycle through them."""
    counts_by_role = {
        "calibration": sizes.calibration_clients * len(kinds),
        "held-out": max(sizes.held_out_clients, len(kinds)),
        "scale": SCALE_CLIENT_COUNT,
    }
    return tuple(
        Client(role, kinds[number % len(kinds)], number, derive_seed("client", role, number, seed))
        for role, count in counts_by_role.items()
        for number in range(count)
    )
