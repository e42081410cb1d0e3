"""Loads the objects behind a row of finished results, from the store or by recomputing them."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from arena.cache.row_cache import activate_store
from arena.cache.store import CorruptEntryError
from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.data import Dataset, Inputs
from arena.contracts.defense import Deployment
from arena.contracts.errors import InputError, validate_names
from arena.contracts.metrics import TrainingCurve
from arena.contracts.model import Model
from arena.contracts.oracle import Probe, Suspect, Transcript
from arena.inspection.answer_export import export_answers
from arena.inspection.replanning import Replanner, find_single_row
from arena.jobs.context import JobContext
from arena.jobs.datasets import DatasetRecord
from arena.jobs.deployment import load_deployment
from arena.jobs.job import JobRef
from arena.jobs.transcripts import load_transcript
from arena.planning.compatibility import get_readable_fields
from arena.planning.plan import PendingTheft, Plan
from arena.results.results import Results
from arena.tables.rows import Row

DEPLOYMENT_COLUMNS = ("task", "victim", "defense", "seed", "run")
KEY_COLUMNS = {
    "deployments": DEPLOYMENT_COLUMNS[:-1],
    "thefts": (*DEPLOYMENT_COLUMNS, "attack", "thief", "budget"),
    "judges": (*DEPLOYMENT_COLUMNS, "kind", "judge"),
}
Query: TypeAlias = Mapping[str, Any] | None
T = TypeVar("T")


@dataclass(frozen=True)
class PreparedVerifier:
    """A verifier as it was prepared for one deployment."""

    judge: Callable[[Suspect], Any]
    """What `prepare` returned; or `prepare_keys`, where other keys are the controls."""
    key_index: int | None
    """The index of the deployed key among the scores of such a `judge`."""
    fields: frozenset[Access]
    probes: Inputs

    def score_model(self, model: Model, log: Transcript | None = None) -> float:
        """Return the score of `model`. A verifier that reads a client's `log` requires one."""

        def answer_queries(inputs: Inputs | Probe) -> Answer:
            return model.answer(self.probes[: inputs.n] if isinstance(inputs, Probe) else inputs)

        fields = self.fields & answer_queries(Probe(1)).fields
        score = self.judge(Suspect(answer_queries, fields, log))
        return float(score if self.key_index is None else score[self.key_index])


class Artifacts:
    """The models, transcripts and judges of `results`.

    Each method takes a row of any table, or columns as keywords, or both; together they must
    identify one object. What the store lacks is computed again, with a warning.

    Args:
        results: Those of a run in this process already know the other arguments.
        workers: The number of processes that recompute; by default this process does.
        spec: The original spec, if it has absolute paths or objects, which `results` do not hold.
        store, data_dir, plugins, device: As in `run`.
    """

    def __init__(self, results: Results, *, workers: int | None = 0, **options: Any) -> None:
        self._replanner, self._workers = Replanner(results, **options), workers
        self._results, self._workspace = results, self._replanner.workspace

    def load_stolen_model(self, row: Query = None, /, **columns: Any) -> Model:
        """Return a theft's copy, after its evasions."""
        plan, theft = self._complete_theft(row, columns)
        return self._load_output(plan, theft.ref, lambda context: context.load_artifact(theft.ref))

    def load_transcript(self, row: Query = None, /, **columns: Any) -> Transcript:
        """Return a theft's queries, with every field that was served."""
        plan, theft = self._complete_theft(row, columns)
        ref = theft.attack_stage
        return self._load_output(plan, ref, lambda context: load_transcript(context, ref))

    def load_victim(self, row: Query = None, /, **columns: Any) -> Model:
        """Return the undefended victim, which is the same for every defense."""
        query = self._make_query(row, columns)
        query["defense"] = query.get("defense") or next(
            (
                item["defense"]
                for item in self._results["deployments"]
                if _matches_query(item, query)
            ),
            None,
        )
        plan, _ = self._plan_row("deployments", query)
        ref = plan.deployments[0].victim
        return self._load_output(plan, ref, lambda context: context.load_artifact(ref))

    def load_deployment(self, row: Query = None, /, **columns: Any) -> Deployment:
        """Return the defense with its model and key."""
        plan, deployment_row = self._plan_row("deployments", self._make_query(row, columns))
        ref = plan.deployments[0].ref
        self._validate_record(plan, ref, deployment_row, ("accuracy",))
        return self._load_output(plan, ref, lambda context: load_deployment(context, ref))

    def load_verifier(self, row: Query = None, /, **columns: Any) -> PreparedVerifier:
        """Return the verifier `judge` or `verifier`, prepared for one deployment."""
        query = self._make_query(row, columns) | {"kind": "verifier"}
        query["judge"] = query.get("verifier") or query.get("judge")
        plan, _ = self._plan_row("judges", query)
        (judge,) = plan.judges
        verifier = plan.graph.jobs[judge.ref.key].arguments["verifier"]

        def load_judge(context: JobContext) -> PreparedVerifier:
            has_keys = judge.calibration == "keys"
            return PreparedVerifier(
                judge=context.load_artifact(judge.ref, "judge"),
                key_index=context.load_artifact(judge.ref, "panel")[0] if has_keys else None,
                fields=get_readable_fields(verifier, context.data.modality.fields),
                probes=context.data.verify.inputs,
            )

        return self._load_output(plan, judge.ref, load_judge)

    def load_training_curves(self, row: Query = None, /, **columns: Any) -> list[TrainingCurve]:
        """Return the curve of each `Trainer.fit` of a theft, in order, if an `attack` is given.

        Otherwise return those of a deployment: the undefended victim's, then the defense's.
        """
        query = self._make_query(row, columns)
        refs: list[JobRef[Any]]
        if query.get("attack"):
            plan, theft = self._complete_theft(row, columns)
            refs = list(theft.stages)
        else:
            plan, _ = self._plan_row("deployments", query)
            refs = [plan.deployments[0].victim, plan.deployments[0].ref]

        def load_curves(context: JobContext) -> list[TrainingCurve]:
            trained = [ref for ref in refs if self._workspace.store.has_artifact(ref.key, "curves")]
            return [curve for ref in trained for curve in context.load_artifact(ref, "curves")]

        return self._load_output(plan, refs[-1], load_curves)

    def load_dataset(self, row: Query = None, /, **columns: Any) -> Dataset:
        """Return a task's splits, on the CPU."""
        query = self._make_query(row, columns)
        task = find_single_row(self._results["tasks"], ("task",), query, "tasks")["task"]
        plan = self._workspace.create_plan(self._replanner.make_spec(tasks=[task]))
        component = self._workspace.resolver.resolve_selector("task", plan.spec.tasks[0]).component
        seed = query.get("seed") if component.per_seed else plan.spec.data_seed
        if seed is None:
            raise InputError(f"{task} has a dataset for each seed: pass seed=.")
        ref: JobRef[DatasetRecord] = plan.datasets.load_dataset(component, seed).ref
        return plan.datasets.read_dataset(ref)

    def export_answers(self, out: Any, **options: Any) -> None:
        """Write every model's answers to the probes to the file `out`, as `arena answers` does."""
        export_answers(self._replanner, out, workers=self._workers, **options)

    def _make_query(self, row: Query, columns: Mapping[str, Any]) -> Row:
        known_columns = {"verifier", *(name for names in KEY_COLUMNS.values() for name in names)}
        validate_names("key column", columns, known_columns)
        # A row of a data frame has NaN for null.
        values = {**({} if row is None else row), **columns}.items()
        return {k: v for k, v in values if not (isinstance(v, float) and math.isnan(v))}

    def _plan_row(self, table: str, query: Row) -> tuple[Plan, Row]:
        """Return the row of `table` that `query` identifies, and a plan of little but its jobs."""
        row = find_single_row(self._results[table], KEY_COLUMNS[table], query, table)
        spec = self._replanner.make_spec(
            row.get("run", 0),
            tasks=[row["task"]],
            defenses=[row["defense"]],
            seeds=[row["seed"]],
            attacks=[row["attack"]] if "attack" in row else [],
            budgets=[row["budget"]] if "budget" in row else None,
            verifiers=[row["judge"]] if "judge" in row else [],
            monitors=[],
            only={},
        )
        plan = self._workspace.populate_plan(self._workspace.create_plan(spec))
        restore = self._replanner.restore_paths
        labels = {name: restore(row[name]) for name in ("victim", "thief") if row.get(name)}
        plan.deployments = [item for item in plan.deployments if _matches_query(item.key, labels)]
        plan.thefts = [item for item in plan.thefts if _matches_query(item.key, labels, "thief")]
        plan.judges = [item for item in plan.judges if _matches_query(item.key, labels)]
        if not getattr(plan, table):
            reasons = "; ".join(skipped["reason"] for skipped in plan.skipped.values())
            raise InputError(f"This row of `{table}` is no longer planned by its spec. {reasons}")
        return plan, row

    def _complete_theft(self, row: Query, columns: Mapping[str, Any]) -> tuple[Plan, PendingTheft]:
        query = self._make_query(row, columns)
        if query.get("role", "stolen") != "stolen":
            raise InputError(f"This row has role={query['role']!r}, so it is not of a theft.")
        plan, theft_row = self._plan_row("thefts", query)
        self._validate_record(plan, plan.thefts[0].ref, theft_row, ("accuracy", "fidelity"))
        return plan, plan.thefts[0]

    def _validate_record(
        self, plan: Plan, ref: JobRef[Any], row: Row, columns: tuple[str, ...]
    ) -> None:
        """Warn if the model `ref` does not have the values of `row` in `columns`."""
        record = self._load_output(plan, ref, lambda context: context.load_record(ref))
        if differences := [
            f"{column} {record[column]:.4f}, not {row[column]:.4f}"
            for column in columns
            if abs(record[column] - row[column]) > 1e-6
        ]:
            warnings.warn(
                "This is not the model that the results measured: it has "
                f"{' and '.join(differences)}. The code, data or hardware differs.",
                stacklevel=4,
            )

    def _load_output(self, plan: Plan, ref: JobRef[Any], load: Callable[[JobContext], T]) -> T:
        """Complete the job `ref`, and return `load` of its context."""

        def complete_and_load() -> T:
            self._workspace.complete_jobs(plan, [ref], self._workers, "this row's artifacts")
            with activate_store(plan.store):
                return load(self._workspace.open_context(plan, ref))

        try:
            return complete_and_load()
        except CorruptEntryError:  # Reading has removed the corrupt file.
            return complete_and_load()


def _matches_query(key: Mapping[str, Any], query: Mapping[str, Any], *columns: str) -> bool:
    """Return whether `key` has the task, victim and `columns` of `query`, where that sets them."""
    return all(query.get(name) in (None, key[name]) for name in ("task", "victim", *columns))
