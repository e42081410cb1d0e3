"""Deploys a defense of finished results with a secret key, and writes it as a guard."""

import secrets
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from arena.cache.row_cache import activate_store
from arena.contracts.batching import count_batch_rows
from arena.contracts.data import Inputs, Modality, Split
from arena.contracts.defense import Defense
from arena.contracts.errors import InputError
from arena.contracts.lazy_tensor import materialize_inputs
from arena.external.model import ExternalModel
from arena.guard.bundle import Bundle, ComponentFactory
from arena.guard.codec import serialize_value
from arena.guard.export_plan import ExportPlan, plan_export
from arena.guard.files import GuardFiles, Manifest, validate_new_directory
from arena.guard.monitoring import GuardMonitor
from arena.guard.verification import GuardVerifier
from arena.inspection.replanning import Replanner
from arena.jobs.common import load_auxiliary_inputs
from arena.jobs.context import JobContext
from arena.jobs.deployment import load_deployment
from arena.jobs.job import JobRef
from arena.planning.monitor_planner import list_clients
from arena.results.results import Results
from arena.tables.raw import ClientKind

SAMPLE_ROW_COUNT = 16
MAX_SPLIT_VALUES = 1 << 28
"""A guard keeps the first rows of a larger split: 1 GiB as float32."""


def export_guard(
    results: Results | str | Path,
    out: str | Path,
    *,
    defense: Any,
    verifier: Any = None,
    monitor: Any = None,
    task: str | None = None,
    victim: str | None = None,
    budget: int | None = None,
    alpha: float | None = None,
    workers: int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Write a guard to the new directory `out`, and return the contents of its `guard.json`.

    The model and its controls are trained with the protocol of `results`, and with secret seeds
    and keys from the system's randomness, so that no run reproduces them.

    Args:
        results: Finished results, or their path.
        defense: One of their defenses.
        verifier: The verifier of `Guard.verify`.
        monitor: The monitor of `Guard.check_client`.
        task, victim: Required if the results have several.
        budget: The queries that the monitor is calibrated on; by default the results' largest.
        alpha: The rate of false accusations and alarms; by default that of the results.
        workers: As in `run`.
        **options: `spec`, `store`, `data_dir`, `plugins` and `device`, as in `Artifacts`.
    """
    directory = Path(out).expanduser()
    validate_new_directory(directory)
    replanner = Replanner(
        results if isinstance(results, Results) else Results.load(results), **options
    )
    selection = {"task": task, "victim": victim, "defense": defense}
    export = plan_export(replanner, selection, verifier, monitor, budget, alpha)
    workspace, plan = replanner.workspace, export.plan
    try:
        workspace.complete_jobs(plan, export.list_jobs(), workers)
        with activate_store(workspace.store):
            context = workspace.open_context(plan, export.deployments[0])
            files = _collect_files(export, context)
    finally:
        workspace.store.remove_entries(plan.graph.select_jobs(export.deployments).jobs.keys())
    with activate_store(workspace.store):
        factory = ComponentFactory(workspace.resolver.registry, export.components)
        _complete_files(Bundle(files, factory, context.device))
    files.write_directory(directory)
    return files.manifest.model_dump(mode="json", exclude={"files"})


def _collect_files(export: ExportPlan, context: JobContext) -> GuardFiles:
    """Return the guard's files, without the monitor's calibration."""
    data, (served_ref, *control_refs) = context.data, export.deployments
    served, record = load_deployment(context, served_ref), context.load_record(served_ref)
    if (
        record["is_stateful"]
        and type(served.defense).make_client_state is Defense.make_client_state
    ):
        raise InputError(
            f"'{served.defense.name}' modifies its key while it answers, which all clients of a "
            "guard would share. Keep that state in `make_client_state`."
        )
    defense = export.components["defense", export.manifest_fields["defense"].label]
    if served.defense.model_dump() != defense.model_dump():
        raise InputError(
            f"deploy() of '{defense.name}' returns another defense than itself, "
            "which a guard cannot store. Return `Deployment(self, model, key)`."
        )
    sample = data.modality.cat([data.public.inputs[:SAMPLE_ROW_COUNT]])
    is_external = isinstance(served.model, ExternalModel)
    values: dict[str, Any] = {
        "task": {
            "modality": data.modality,
            "sample": sample,
            "recipe": data.recipe.model_dump(exclude_unset=True),
        },
        "service": {
            "model": served.model,
            "key": served.key,
            "sample_answer": None if is_external else served.model.answer(sample),
        },
    }
    if export.manifest_fields["verifier"]:
        controls = (load_deployment(context, ref) for ref in control_refs)
        values["verifier"] = {
            "seed": secrets.randbits(62),
            "controls": [[control.model, control.key] for control in controls],
            "innocents": [
                [role, entry.model_dump(), context.load_artifact(ref).state_dict()]
                for role, entry, ref in export.innocents
            ],
            "auxiliary": _pack_auxiliary(context, export.auxiliaries["verifier"]),
        }
    if export.manifest_fields["monitor"]:
        seed = secrets.randbits(62)
        clients = list_clients(list(ClientKind), export.plan.spec.null, seed)
        values["monitor"] = {
            "seed": seed,
            "clients": [list(client) for client in clients if client.role != "held-out"],
            "auxiliary": _pack_auxiliary(context, export.auxiliaries["monitor"]),
        }
    if values.keys() & {"verifier", "monitor"}:
        public = data.public if "monitor" in values else data.public[:SAMPLE_ROW_COUNT]
        splits = {"owner": data.owner, "verify": data.verify, "public": public}
        splits = {name: _pack_split(data.modality, split) for name, split in splits.items()}
        unlabelled_count = max(len(splits["public"].labels) - data.labelled_public_count, 0)
        values["data"] = {"splits": splits, "unlabelled_count": unlabelled_count}
    manifest = Manifest(
        arena=version("extraction-arena"),
        accuracy=record["accuracy"],
        undefended_accuracy=context.load_record(export.undefended)["accuracy"],
        **export.manifest_fields,
    )
    return GuardFiles(manifest, {name: serialize_value(value) for name, value in values.items()})


def _complete_files(bundle: Bundle) -> None:
    """Use `bundle` as a guard would, and add the monitor's calibration to its files."""
    bundle.load_deployment().answer(bundle.sample, torch.Generator(bundle.device))
    if bundle.verifier:
        GuardVerifier(bundle)
    if bundle.monitor:
        settings = bundle.load_file("monitor")
        calibration = GuardMonitor(bundle, settings).calibration
        bundle.files.contents["monitor"] = serialize_value(settings | calibration)


def _pack_inputs(modality: Modality, inputs: Inputs) -> tuple[Any, int]:
    """Return the first rows of `inputs` that fit `MAX_SPLIT_VALUES`, packed, and their count."""
    if isinstance(inputs, torch.Tensor):
        inputs = materialize_inputs(inputs[: count_batch_rows(inputs, MAX_SPLIT_VALUES)])
    return modality.pack(inputs), len(inputs)


def _pack_split(modality: Modality, split: Split) -> Split:
    packed, row_count = _pack_inputs(modality, split.inputs)
    return Split(packed, split.labels[:row_count])


def _pack_auxiliary(context: JobContext, ref: JobRef[Any] | None) -> dict[str, Any] | None:
    inputs = load_auxiliary_inputs(context, ref)
    return None if inputs is None else {"inputs": _pack_inputs(context.data.modality, inputs)[0]}
