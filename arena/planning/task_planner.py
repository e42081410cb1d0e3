"""Selects the components and budgets for one dataset, and plans its innocent models."""

from collections.abc import Callable
from dataclasses import asdict
from itertools import product
from typing import Any, TypeVar, cast

from arena.cache.hashing import hash_files
from arena.contracts.access import Access
from arena.contracts.backbone import Backbone
from arena.contracts.component import Component
from arena.contracts.errors import InputError
from arena.jobs.common import ModelRecord, TrainingConfig
from arena.jobs.datasets import DatasetRecord
from arena.jobs.job import JobOutput, JobRef
from arena.jobs.null_models import train_decoy, train_stranger, train_twin
from arena.planning.compatibility import Incompatibility, get_task_skip_reason
from arena.planning.job_graph import PairingLabel, derive_seed
from arena.planning.model_probe import ModelProbe
from arena.planning.plan import ExternalVictim, InnocentKey, PendingInnocent, Plan
from arena.registry.resolver import ComponentResolver, ResolvedComponent
from arena.tables.raw import MethodRow, Reference, SkipReason, TaskRow

PRETRAINED_VICTIM_LABEL = "ready-made"
MIN_LABEL_BUDGET = 500
"""The default `label_budget` is at least this, which the built-in attacks' defaults stay within."""
LABEL_BUDGET_FRACTION = 0.05
STRANGER_ROLE_BY_DECOY_ROLE = {"decoy": "held-out", "calibration-decoy": "calibration"}
RecordT = TypeVar("RecordT")


def _identify_backbone(backbone: Backbone) -> tuple[int, str, str]:
    """Return a sort key. A seed ignores paths and revisions, so it cannot distinguish weights."""
    return derive_seed(backbone), hash_files(backbone.files()), backbone.resolve_revision() or ""


class TaskPlanner:
    """The spec's lists, filtered to what is compatible with one dataset."""

    def __init__(
        self, plan: Plan, resolver: ComponentResolver, task: ResolvedComponent, data_seed: int
    ) -> None:
        self.plan, self.spec, self.task = plan, plan.spec, task
        self._resolver, self._data_seed = resolver, data_seed
        info = plan.datasets.load_dataset(task.component, data_seed)
        self._dataset_ref, self.modality, self.dataset = info.ref, info.modality, info.record
        self._pools: dict[tuple[str, str | None], list[JobRef[ModelRecord]]] = {}
        self.models = ModelProbe(
            lambda: plan.datasets.read_dataset(info.ref), self.dataset["has_victim"]
        )
        self.budgets = self._select_budgets()
        self.victims = self._select_backbones("victim", self.spec.victims)
        self.thieves = self._select_backbones("thief", self.spec.thieves)
        if self.dataset["has_victim"]:
            default = self._select_backbones("victim", None)
            stages = default[0].stages if default else (None,)
            self.victims = [ResolvedComponent(PRETRAINED_VICTIM_LABEL, stages)]
        for victim in self.victims:
            if model := self.models.get_external_model(victim):
                plan.external_victims.append(ExternalVictim(victim.label, info.ref, model))
        self._strangers = self._select_stranger_backbones()
        self.defenses = self._select_components("defense", self.spec.defenses)
        self.attacks = self._select_components("attack", self.spec.attacks)
        self.verifiers = self._select_components("verifier", self.spec.verifiers)
        self.monitors = self._select_components("monitor", self.spec.monitors)
        self.defended_victims = self._pair_victims_with_defenses()
        if not self.defended_victims:
            reasons = "; ".join(row["reason"] for row in plan.skipped.values() if row["defense"])
            raise InputError(f"No defense in the spec applies to {task.label}: {reasons}.")

    def add_job(
        self, function: Callable[..., JobOutput[RecordT]], label: PairingLabel, **arguments: Any
    ) -> JobRef[RecordT]:
        """Add a job on this dataset."""
        return self.plan.graph.add_job(function, self._dataset_ref, label, **arguments)

    def make_task_row(self) -> TaskRow:
        dataset, sizes = self.dataset, self.dataset["split_sizes"]
        min_utility, label_budget = self.spec.min_utility, self.spec.label_budget
        if label_budget is None:
            label_budget = max(round(LABEL_BUDGET_FRACTION * sizes["owner"]), MIN_LABEL_BUDGET)
        return TaskRow(
            task=self.task.label,
            modality=self.modality.name,
            classes=self.modality.classes,
            metric=dataset["metric"],
            chance=dataset["chance"],
            n_owner=sizes["owner"],
            n_public=sizes["public"],
            n_verify=sizes["verify"],
            n_test=sizes["test"],
            min_utility=dataset["min_utility"] if min_utility is None else min_utility,
            label_budget=label_budget,
            label_hash=dataset["label_hash"],
            notes=" ".join(dataset["notes"]),
        )

    def make_training_config(self, backbone: ResolvedComponent | None) -> TrainingConfig:
        return TrainingConfig(backbone.component if backbone else None, self.spec.training)

    def make_owner_training_config(self, victim: ResolvedComponent) -> TrainingConfig:
        """Return what defenses and verifiers build models with: the backbone of `victim`.

        An external victim has none, so the task's default replaces it.
        """
        if self.models.get_external_model(victim) is None:
            return self.make_training_config(victim)
        default = self.dataset["backbone"]
        return self.make_training_config(
            self._resolver.resolve_selector("backbone", default) if default else None
        )

    def get_victim_fields(self, victim: ResolvedComponent) -> frozenset[Access]:
        """Return the answer fields of `victim`."""
        model = self.models.get_external_model(victim)
        return self.modality.fields if model is None else model.output_format.fields

    def load_auxiliary_dataset(self, component: Component) -> JobRef[DatasetRecord] | None:
        """Load the auxiliary task of `component`, if it names one."""
        selector = component.auxiliary_task(self.modality)
        if selector is None:
            return None
        task = self._resolver.resolve_selector("task", selector).component
        auxiliary = self.plan.datasets.load_dataset(task, self.spec.data_seed)
        if auxiliary.modality.name != self.modality.name:
            raise InputError(
                f"{component.name} cannot use {selector} on {self.task.label}: one is a "
                f"{auxiliary.modality.name} task and the other a {self.modality.name} task."
            )
        return auxiliary.ref

    def add_innocent_pool(self, role: str, victim: ResolvedComponent) -> list[JobRef[ModelRecord]]:
        """Plan the innocent models of `role`, once. Twins require a trainable `victim`."""
        key = role, victim.label if "twin" in role else None
        if key not in self._pools:
            is_omitted = "twin" in role and not self.models.is_victim_trainable(victim)
            size = 0 if is_omitted else self._get_pool_size(role)
            self._pools[key] = [self._add_innocent(role, index, victim) for index in range(size)]
        return self._pools[key]

    def _get_pool_size(self, role: str) -> int:
        null = self.spec.null
        return {
            "reference": null.reference,
            "reference-twin": null.reference_twins,
            "held-out": null.held_out,
            "twin": null.twins,
            "decoy": null.decoys,
            "calibration": null.calibration,
            "calibration-twin": max(null.calibration, null.calibration_twins),
            "calibration-decoy": null.calibration,
        }[role]

    def _add_innocent(
        self, role: str, index: int, victim: ResolvedComponent
    ) -> JobRef[ModelRecord]:
        is_twin = "twin" in role
        backbone = victim if is_twin else self._strangers[index % len(self._strangers)]
        key = InnocentKey(
            task=self.task.label,
            victim=victim.label if is_twin else None,
            subject=f"{role}/{index}",
            role=role,
            backbone=backbone.label,
            data_seed=self._data_seed,
        )
        label = PairingLabel(task=key["task"], victim=key["victim"], subject=key["subject"])
        common: dict[str, Any] = {
            "training": self.make_training_config(backbone),
            "trains": True,
            "seed": derive_seed(role, index, backbone.component),
        }
        if is_twin:
            ref = self.add_job(train_twin, label, **common)
        elif stranger_role := STRANGER_ROLE_BY_DECOY_ROLE.get(role):
            stranger = self._add_innocent(
                stranger_role, index % self._get_pool_size(stranger_role), victim
            )
            count = min(self.spec.null.decoy_queries, self.dataset["split_sizes"]["public"])
            ref = self.add_job(train_decoy, label, stranger=stranger, query_count=count, **common)
        else:
            ref = self.add_job(train_stranger, label, is_reference=role == "reference", **common)
        self.plan.innocents[tuple(key.values())] = PendingInnocent(key, ref)
        return ref

    def _select_budgets(self) -> list[int]:
        capacity = self.dataset["capacity"]
        if self.spec.budgets is None:
            return sorted({min(budget, capacity or budget) for budget in self.dataset["budgets"]})
        return self.spec.budgets

    def _select_backbones(
        self, column: str, selectors: list[str] | None
    ) -> list[ResolvedComponent]:
        default = self.dataset["backbone"]
        if not selectors:
            selectors = [default] if default else []
        selected, reasons = [], []
        for backbone in self._resolver.resolve_list("backbone", selectors):
            reason: Incompatibility | None
            if message := backbone.component.unfit(self.modality):
                message = f"{backbone.component.name} {message}"
                reason = Incompatibility(SkipReason.UNSUPPORTED_TASK, message)
            else:
                backbone.component.validate_support(self.modality)
                reason = self.models.get_backbone_skip_reason(column, backbone)
            if reason:
                reasons.append(reason.message)
                self.plan.skip_pairing({"task": self.task.label}, column, backbone.label, reason)
            else:
                selected.append(backbone)
                self._record_methods(backbone)
        if not selected and default is not None:
            raise InputError(f"No {column} backbone fits {self.task.label}: {'; '.join(reasons)}.")
        return selected

    def _select_stranger_backbones(self) -> list[ResolvedComponent]:
        if self.spec.strangers:
            backbones = self._select_backbones("stranger", self.spec.strangers)
        else:
            backbones = [
                backbone
                for backbone in self.victims + self.thieves
                if backbone.component is not None
                and self.models.get_backbone_skip_reason("stranger", backbone) is None
            ]
        distinct = {_identify_backbone(backbone.component): backbone for backbone in backbones}
        return [distinct[key] for key in sorted(distinct)]

    def _select_components(self, kind: str, selectors: list[str] | None) -> list[ResolvedComponent]:
        can_train = bool(self.thieves) and all(victim.component for victim in self.victims)
        public_row_count = self.dataset["labelled_public_count"]
        selected = []
        for entrant in self._resolver.resolve_list(kind, selectors):
            reason = get_task_skip_reason(entrant, self.modality, can_train, public_row_count)
            if reason is None:
                selected.append(entrant)
                self._record_methods(entrant)
            elif entrant.is_explicit:
                self.plan.skip_pairing({"task": self.task.label}, kind, entrant.label, reason)
        return selected

    def _pair_victims_with_defenses(self) -> list[tuple[ResolvedComponent, ResolvedComponent]]:
        pairs = []
        for victim, defense in product(self.victims, self.defenses):
            if reason := self.models.get_victim_skip_reason(defense, victim):
                label = PairingLabel(task=self.task.label, victim=victim.label)
                self.plan.skip_pairing(label, "defense", defense.label, reason)
            else:
                pairs.append((victim, defense))
        return pairs

    def _record_methods(self, entrant: ResolvedComponent) -> None:
        for component in (self.task.component, *entrant.stages):
            revision = component.resolve_revision() if isinstance(component, Backbone) else None
            self.plan.methods[component.kind, component.name, revision or ""] = MethodRow(
                kind=component.kind,
                name=component.name,
                summary=component.get_summary(),
                citation=component.format_citation(),
                departures=component.get_departures(),
                revision=revision,
                references=[
                    cast(Reference, asdict(citation) | {"authors": list(citation.authors)})
                    for citation in component.list_citations()
                ],
            )
