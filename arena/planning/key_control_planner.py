"""Plans one verifier on one defense, where the controls are other keys on each victim's model."""

from collections.abc import Sequence

from arena.contracts.defense import Defense
from arena.contracts.verifier import KeyVerifier, Verifier
from arena.jobs.common import ModelRecord
from arena.jobs.job import JobRef
from arena.jobs.key_controls import KeyScoresRecord, prepare_key_verifier, score_by_keys
from arena.planning.compatibility import get_readable_fields
from arena.planning.deployment_planner import DeploymentPlanner
from arena.planning.job_graph import make_label
from arena.planning.plan import JudgeKey, PendingJudge, PendingKeyScores, PendingTheft
from arena.planning.verifier_planner import (
    EXACT_COPY,
    HELD_OUT_ROLES,
    add_claim_sources,
    iterate_suspect_batches,
    list_distinct_logs,
    list_innocents,
    sample_innocents,
)
from arena.registry.resolver import ResolvedComponent


def has_key_controls(verifier: Verifier, defense: Defense) -> bool:
    """Return whether `verifier` scores many keys, and `defense` draws them without training."""
    can_draw_keys = type(defense).draw_key is not Defense.draw_key
    return isinstance(verifier, KeyVerifier) and verifier.needs_key is not None and can_draw_keys


def add_key_control_jobs(
    entrant: ResolvedComponent, victim: DeploymentPlanner, other_victim: DeploymentPlanner
) -> None:
    """Score the suspects of `victim`. The thefts of `other_victim` are its other copies."""
    task, plan, verifier = victim.task, victim.plan, entrant.component
    key: JudgeKey = {**victim.key, "judge": entrant.label, "kind": "verifier"}
    label = make_label(victim.key, {"verifier": entrant.label})
    judge = task.add_job(
        prepare_key_verifier,
        label,
        seed=victim.derive_job_seed("verifier", verifier),
        verifier=verifier,
        sources=add_claim_sources(verifier, victim),
        key_count=plan.spec.key_count,
    )
    plan.judges.append(PendingJudge(key, "keys", judge))

    def add_scoring_job(
        suspects: Sequence[JobRef[ModelRecord]], theft: PendingTheft | None
    ) -> JobRef[KeyScoresRecord]:
        subject_seeds = [plan.graph.jobs[ref.key].seed for ref in suspects]
        return task.add_job(
            score_by_keys,
            make_label(theft.key, label) if theft else label,
            seed=victim.derive_job_seed("scores", verifier, *subject_seeds),
            judge=judge,
            suspects=suspects,
            required_fields=frozenset(verifier.access),
            fields=get_readable_fields(verifier, victim.probe_fields),
            theft=theft.attack_stage if theft and verifier.reads_log else None,
        )

    for logged_theft in list_distinct_logs(victim) if verifier.reads_log else [None]:
        log_name = logged_theft.transcript_name if logged_theft else None
        innocents = (
            sample_innocents(victim, logged_theft)
            if logged_theft
            else list_innocents(victim, HELD_OUT_ROLES)
        )
        for suspects, subjects in iterate_suspect_batches(
            [*innocents, (victim.deployment, EXACT_COPY)]
        ):
            ref = add_scoring_job(suspects, logged_theft)
            plan.key_scores.append(PendingKeyScores(key, subjects, log_name, ref, None))
    for theft, other in zip(victim.thefts, other_victim.thefts, strict=True):
        plan.key_scores.append(
            PendingKeyScores(
                key=key,
                subjects=[theft.subject],
                transcript_name=theft.transcript_name if verifier.reads_log else None,
                ref=add_scoring_job([theft.ref], theft),
                other_copy=None if other is theft else add_scoring_job([other.ref], other),
            )
        )
