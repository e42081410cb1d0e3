"""Plans one verifier on one defense: its control deployments, judges and scores."""

import math
import random
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import count, islice
from typing import TypeAlias

from arena.contracts.verifier import Verifier
from arena.jobs.common import ModelRecord
from arena.jobs.deployment import validate_controls
from arena.jobs.job import JobRef
from arena.jobs.judges import JudgeRecord
from arena.jobs.verification import (
    ClaimSources,
    Replay,
    prepare_verifier,
    replay_transcript,
    score_suspects,
)
from arena.planning.compatibility import get_readable_fields
from arena.planning.deployment_planner import DeploymentPlanner
from arena.planning.job_graph import PairingLabel, derive_seed, make_label
from arena.planning.plan import JudgeKey, PendingJudge, PendingTheft, PendingVerifierScores, Subject
from arena.registry.resolver import ResolvedComponent

HELD_OUT_ROLES = ("held-out", "twin", "decoy")
CALIBRATION_ROLES = ("calibration", "calibration-twin", "calibration-decoy")
MAX_SUSPECTS_PER_JOB = 32
"""A scoring job keeps its suspects in memory."""
LOGS_PER_INNOCENT = 5
"""The mean number of an attack's logs, one for each seed, that an innocent model is tested with."""
EXACT_COPY = Subject("copy", "copy")
NamedSuspect: TypeAlias = tuple[JobRef[ModelRecord], Subject]


def add_claim_sources(verifier: Verifier, planner: DeploymentPlanner) -> ClaimSources:
    """Add the jobs that `verifier` needs to claim the deployment of `planner`."""
    strangers, twins = (
        planner.task.add_innocent_pool(role, planner.victim) if verifier.references else []
        for role in ("reference", "reference-twin")
    )
    return ClaimSources(
        deployment=planner.deployment,
        training=planner.training,
        strangers=strangers,
        twins=twins,
        victim_fields=planner.probe_fields,
        auxiliary=planner.task.load_auxiliary_dataset(verifier),
    )


def list_innocents(planner: DeploymentPlanner, roles: Sequence[str]) -> list[NamedSuspect]:
    """Return the innocent models of `roles`."""
    return [
        (ref, Subject(f"{role}/{index}", role))
        for role in roles
        for index, ref in enumerate(planner.task.add_innocent_pool(role, planner.victim))
    ]


def sample_innocents(victim: DeploymentPlanner, logged_theft: PendingTheft) -> list[NamedSuspect]:
    """Return a sample of the held-out innocents, to test with the log of `logged_theft`.

    The sample depends only on the attack's seed, so it is independent of every deployment.
    """
    rng = random.Random(victim.plan.graph.jobs[logged_theft.attack_stage.key].seed)
    fraction = min(Fraction(LOGS_PER_INNOCENT, len(victim.plan.spec.seeds)), Fraction(1))
    pools = [list_innocents(victim, [role]) for role in HELD_OUT_ROLES]
    return [
        pool[index]
        for pool in pools
        for index in sorted(rng.sample(range(len(pool)), math.ceil(fraction * len(pool))))
    ]


def iterate_suspect_batches(
    suspects: Sequence[NamedSuspect],
) -> Iterator[tuple[list[JobRef[ModelRecord]], list[Subject]]]:
    """Yield the models and the subjects of `suspects`, in batches for one job each."""
    for start in range(0, len(suspects), MAX_SUSPECTS_PER_JOB):
        batch = suspects[start : start + MAX_SUSPECTS_PER_JOB]
        yield [ref for ref, _ in batch], [subject for _, subject in batch]


def list_distinct_logs(victim: DeploymentPlanner) -> list[PendingTheft]:
    """Return one theft of `victim` for each transcript."""
    return list({theft.transcript_name: theft for theft in victim.thefts}.values())


class VerifierPlanner:
    """`victims` are the deployments of the spec's seeds. With the controls they form the panel."""

    def __init__(self, entrant: ResolvedComponent, victims: list[DeploymentPlanner]) -> None:
        self._name, self._verifier, self._victims = entrant.label, entrant.component, victims
        self._first = first = victims[0]
        self._task, self._plan = first.task, first.plan
        # A supplied victim is the same model for every seed, so only keys can make controls.
        has_key = self._verifier.needs_key is not None and first.defense.component.has_random_key
        self._has_controls = has_key or not self._task.models.is_victim_supplied(first.victim)
        if not self._has_controls:
            self._plan.spec.validate_pool_size("calibration", self._plan.spec.min_pool_size)
        self._panel = sorted(victims + self._add_controls(), key=lambda planner: planner.seed)
        self._victim_keys = {
            self._panel.index(victim): self._make_key(victim) for victim in victims
        }
        self._judges = {planner.seed: self._add_judge(planner) for planner in self._panel}

    def add_jobs(self) -> None:
        """Score the victims' exact copies, the innocent models and the stolen models."""
        if self._has_controls:
            deployments = [planner.deployment for planner in self._panel]
            label = self._make_label(self._first)
            self._task.add_job(validate_controls, label, seed=0, deployments=deployments)
        for victim in self._victims:
            judge = self._judges[victim.seed]
            self._plan.judges.append(
                PendingJudge(
                    self._make_key(victim), "controls" if self._has_controls else "pool", judge
                )
            )
            copy = victim.deployment, EXACT_COPY
            if self._verifier.reads_log:
                for logged_theft in list_distinct_logs(victim):
                    self._add_batches(
                        [victim], [*self._select_innocents(logged_theft), copy], logged_theft
                    )
            else:
                self._add_batches([victim], [copy], None)
            for theft in victim.thefts:
                log = theft if self._verifier.reads_log else None
                self._add_scores([victim], [theft.ref], [theft.subject], log)
        if not self._verifier.reads_log:
            self._add_batches(self._victims, self._select_innocents(None), None)

    def _add_controls(self) -> list[DeploymentPlanner]:
        """Use the lowest unused seeds, so that a run with more seeds reuses these deployments."""
        if not self._has_controls:
            return []
        first, used_seeds = self._first, {victim.seed for victim in self._victims}
        unused_seeds = (seed for seed in count() if seed not in used_seeds)
        return [
            DeploymentPlanner(self._task, first.victim, first.defense, seed, self._name)
            for seed in islice(unused_seeds, self._plan.spec.deployment_count - len(used_seeds))
        ]

    def _make_key(self, planner: DeploymentPlanner) -> JudgeKey:
        return {**planner.key, "judge": self._name, "kind": "verifier"}

    def _make_label(self, planner: DeploymentPlanner) -> PairingLabel:
        return make_label(planner.key, {"verifier": self._name})

    def _add_judge(self, planner: DeploymentPlanner) -> JobRef[JudgeRecord]:
        return self._task.add_job(
            prepare_verifier,
            self._make_label(planner),
            seed=planner.derive_job_seed("verifier", self._verifier),
            verifier=self._verifier,
            sources=add_claim_sources(self._verifier, planner),
        )

    def _select_innocents(self, logged_theft: PendingTheft | None) -> list[NamedSuspect]:
        if not self._has_controls:
            return list_innocents(self._first, CALIBRATION_ROLES + HELD_OUT_ROLES)
        if logged_theft:
            return sample_innocents(self._first, logged_theft)
        return list_innocents(self._first, HELD_OUT_ROLES)

    def _add_batches(
        self,
        victims: list[DeploymentPlanner],
        suspects: Sequence[NamedSuspect],
        logged_theft: PendingTheft | None,
    ) -> None:
        for refs, subjects in iterate_suspect_batches(suspects):
            self._add_scores(victims, refs, subjects, logged_theft)

    def _add_scores(
        self,
        victims: list[DeploymentPlanner],
        suspects: Sequence[JobRef[ModelRecord]],
        subjects: list[Subject],
        logged_theft: PendingTheft | None,
    ) -> None:
        """Score `suspects` for `victims`. With `logged_theft`, `victims` has only its victim."""
        panel = self._panel if self._has_controls else victims
        label, theft = self._make_label(victims[0]), subjects[0].theft
        if theft:
            label = make_label(label, theft)
        elif logged_theft:
            label["budget"] = logged_theft.key["budget"]
        # A randomized judge must draw anew for each suspect and log.
        refs = [*suspects, logged_theft.attack_stage] if logged_theft else suspects
        subject_seeds = [self._plan.graph.jobs[ref.key].seed for ref in refs]
        ref = self._task.add_job(
            score_suspects,
            label,
            seed=derive_seed(
                "scores", self._verifier, self._first.defense.component, *subject_seeds
            ),
            judges=[self._judges[planner.seed] for planner in panel],
            suspects=suspects,
            required_fields=frozenset(self._verifier.access),
            fields=get_readable_fields(self._verifier, self._first.probe_fields),
            replay=self._add_replay(logged_theft, victims[0], panel) if logged_theft else None,
        )

        victim_keys = {panel.index(victim): self._make_key(victim) for victim in victims}
        self._plan.verifier_scores.append(
            PendingVerifierScores(
                victims=victim_keys,
                all_victims=self._victim_keys if theft and self._has_controls else {},
                has_controls=self._has_controls,
                subjects=subjects,
                transcript_name=logged_theft.transcript_name if logged_theft else None,
                ref=ref,
            )
        )

    def _add_replay(
        self, theft: PendingTheft, victim: DeploymentPlanner, panel: list[DeploymentPlanner]
    ) -> Replay:
        control_answers, fields = None, victim.served & self._verifier.log_access
        if self._has_controls:
            control_answers = self._task.add_job(
                replay_transcript,
                make_label(self._make_label(victim), {"budget": theft.key["budget"]}),
                seed=victim.derive_job_seed(
                    "replay", self._plan.graph.jobs[theft.attack_stage.key].seed
                ),
                theft=theft.attack_stage,
                deployments=[None if member is victim else member.deployment for member in panel],
                account_count=theft.account_count,
                fields=fields,
            )
        return Replay(theft.attack_stage, panel.index(victim), control_answers, fields)
