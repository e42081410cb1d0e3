"""Plans one deployment and its thefts."""

from typing import Any

from arena.contracts.defense import Defense
from arena.jobs import extraction
from arena.jobs.deployment import DeploymentRecord, deploy_defense, train_victim
from arena.jobs.job import JobRef
from arena.planning.compatibility import get_readable_fields
from arena.planning.entrant_selection import Attacker
from arena.planning.job_graph import PairingLabel, derive_seed, make_label
from arena.planning.plan import PendingDeployment, PendingTheft, TheftKey
from arena.planning.task_planner import TaskPlanner
from arena.registry.resolver import ResolvedComponent
from arena.registry.selectors import split_selector
from arena.tables.raw import DeploymentKey


class DeploymentPlanner:
    """One victim with one defense, for one seed.

    A control is planned by the same code as any other deployment, which makes them exchangeable.
    Its `control_for` is the verifier that needs it, and that is incomplete if it fails.
    """

    def __init__(
        self,
        task: TaskPlanner,
        victim: ResolvedComponent,
        defense: ResolvedComponent,
        seed: int,
        control_for: str | None = None,
    ) -> None:
        self.task, self.plan = task, task.plan
        self.victim, self.defense, self.seed = victim, defense, seed
        victim_fields = task.get_victim_fields(victim)
        self.served = frozenset(victim_fields & defense.component.serves)
        self.probe_fields = self.plan.graph.limit_probe_fields(victim_fields)
        """The fields that a verifier can read from a model."""
        self.training = task.make_owner_training_config(victim)
        self.thefts: list[PendingTheft] = []
        self.key = DeploymentKey(
            task=task.task.label, victim=victim.label, defense=defense.label, seed=seed
        )
        self.label = make_label(self.key, {"verifier": control_for} if control_for else {})
        victim_label: PairingLabel = {"task": task.task.label, "victim": victim.label, "seed": seed}
        victim_seed = derive_seed("victim", victim.component, seed)
        self.undefended = task.add_job(
            train_victim,
            self.label if control_for else victim_label,
            seed=victim_seed,
            trains=not task.models.is_victim_supplied(victim),
            training=task.make_training_config(victim),
        )
        self.deployment = task.add_job(
            deploy_defense,
            self.label,
            seed=self.derive_job_seed("defense"),
            trains=defense.component.trains,
            defense=defense.component,
            victim=self.undefended,
            training=self.training,
            victim_seed=victim_seed,
            auxiliary=task.load_auxiliary_dataset(defense.component),
        )

    def add_thefts(self, attackers: list[Attacker]) -> None:
        """Add this deployment's row, and a theft for each of `attackers` and each budget."""
        serves = "+".join(sorted(self.served))
        self.plan.deployments.append(
            PendingDeployment(self.key, serves, self.deployment, self.undefended)
        )
        self.thefts = [
            self._add_theft(attack, thief, budget)
            for attack, thief in attackers
            for budget in self.task.budgets
        ]
        self.plan.thefts += self.thefts

    def derive_job_seed(self, *names: object) -> int:
        """Return the seed of this deployment's job that `names` identify."""
        return derive_seed(*names, self.defense.component, self.victim.component, self.seed)

    def _add_theft(
        self, attack: ResolvedComponent, thief: ResolvedComponent | None, budget: int
    ) -> PendingTheft:
        task, thief_label = self.task, thief.label if thief else None
        key: TheftKey = {**self.key, "attack": attack.label, "thief": thief_label, "budget": budget}
        label, training = make_label(key), task.make_training_config(thief)
        config = extraction.ThiefConfig(training, derive_seed("thief recipe", self.seed))
        stages = self._add_stages(attack, config, key, self.deployment)
        # An untrained classifier is at chance for every seed, whereas untrained embeddings vary.
        baseline_seed = derive_seed(
            "baseline", training.backbone, 0 if task.modality.classes else self.seed
        )
        baseline = task.add_job(
            extraction.measure_baseline, label, seed=baseline_seed, training=training
        )
        label_count = max(stage.true_labels() for stage in attack.stages)
        no_query_models = [baseline]
        # True labels, or an embedding task's unlabelled pool, let a thief learn without the victim.
        if label_count or not task.modality.classes:
            no_query_models.append(self._add_stages(attack, config, key, None)[-1])
        if label_count and thief:
            no_query_models.append(
                task.add_job(
                    extraction.train_on_true_labels,
                    label,
                    seed=derive_seed("true labels", training.backbone, self.seed),
                    trains=True,
                    thief_config=config,
                    label_count=label_count,
                )
            )
        first_stage = attack.label if len(stages) == 1 else split_selector(attack.label, "+")[0]
        return PendingTheft(
            key=key,
            stages=stages,
            transcript_name=f"log of {first_stage}/{thief_label}/{budget}",
            account_count=attack.stages[0].accounts,
            victim=self.undefended,
            baseline=baseline,
            label_count=label_count,
            no_query_models=no_query_models,
        )

    def _add_stages(
        self,
        attack: ResolvedComponent,
        config: extraction.ThiefConfig,
        key: TheftKey,
        deployment: JobRef[DeploymentRecord] | None,
    ) -> list[JobRef[extraction.TheftRecord]]:
        """Add the attack and its evasions, against `deployment` or against random answers."""
        budget, backbone = key["budget"], config.training.backbone
        stages: list[JobRef[extraction.TheftRecord]] = []
        defense = self.defense.component if deployment else Defense()
        known_defense = extraction.KnownDefense(defense, self.task.load_auxiliary_dataset(defense))
        for index, stage in enumerate(attack.stages):
            arguments: dict[str, Any] = {"attack": stage, "budget": budget}
            if stages:
                arguments = {
                    "evasion": stage,
                    "previous_stage": stages[-1],
                    "attack_stage": stages[0],
                }
            # The seed omits the defense, so that defenses are compared on the same thieves.
            ref = self.task.add_job(
                extraction.run_evasion if stages else extraction.run_attack,
                make_label(key),
                seed=derive_seed("thief", *attack.stages[: index + 1], backbone, budget, self.seed),
                trains=True,
                deployment=deployment,
                thief_config=config,
                fields=get_readable_fields(stage, self.served),
                auxiliary=self.task.load_auxiliary_dataset(stage),
                known_defense=known_defense if stage.knows_defense else None,
                **arguments,
            )
            stages.append(ref)
        return stages
