"""Writes the answers of every model of finished results to the probes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safetensors.torch import save
from torch import Tensor

from arena.cache.row_cache import activate_store
from arena.contracts.access import Access
from arena.contracts.errors import InputError, validate_names
from arena.contracts.judge import Judge
from arena.contracts.oracle import Suspect
from arena.contracts.verifier import Claim, Verifier
from arena.inspection.replanning import Replanner
from arena.io.output_directory import check_output_directory, write_files
from arena.jobs.isolation import isolate_global_state
from arena.jobs.job import JobRef
from arena.jobs.recorded_answers import METADATA_KEY, AnswerFileHeader, RecordedJob
from arena.planning.named_jobs import NamedJobGraph
from arena.planning.plan import Plan

MAX_BYTES = 4 << 30


class ProbeReader(Verifier):
    """Makes the planner add every model that a verifier without a key may read. It never runs."""

    name = "probe-reader"
    access = frozenset()
    references = True

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        raise TypeError("probe-reader only selects the models to plan, and cannot be prepared.")


def export_answers(
    replanner: Replanner,
    out: str | Path,
    *,
    defenses: Sequence[str] = (),
    fields: Sequence[str] = (),
    workers: int | None = None,
) -> None:
    """Write to `out` what a verifier that reads only probes needs to join the results.

    `defenses` and `fields` restrict the file; by default it has all of them.
    """
    path, workspace = Path(out).expanduser(), replanner.workspace
    known_defenses = replanner.results.list_entrants("defense")
    validate_names("defense", defenses, known_defenses)
    validate_names("field", fields, list(Access))
    exported_fields = frozenset(map(Access, fields or Access))
    check_output_directory(path.parent, [path.name])
    verifier = workspace.resolver.to_selector("verifier", ProbeReader)
    spec = replanner.make_spec(
        defenses=list(defenses or known_defenses), verifiers=[verifier], monitors=[]
    )
    plan = workspace.create_plan(spec, NamedJobGraph(workspace.platform))
    graph = workspace.populate_plan(plan).graph
    if not plan.judges:
        raise InputError("No verifier can run on these results, so they have no answers to export.")
    refs: list[JobRef[Any]] = [JobRef(key) for key in graph.jobs if key in graph.names]
    execution = workspace.complete_jobs(plan, refs, workers, "some models of these results")
    scored_keys = _list_scored_models(plan)
    tensors: dict[str, Tensor] = {}
    jobs, byte_count = {}, 0
    with activate_store(plan.store), isolate_global_state(0):
        for ref in refs:
            name, model_fields = graph.names[ref.key], []
            if ref.key in scored_keys:
                context = workspace.open_context(plan, ref)
                answer = context.load_artifact(ref).answer(context.data.verify.inputs)
                model_fields = sorted(answer.fields & exported_fields)
                if not model_fields:
                    raise InputError(f"A model has none of fields={list(fields)}.")
                for field in model_fields:
                    tensors[f"{name}/{field}"] = answer.read(field).cpu().contiguous()
                    byte_count += answer.read(field).nbytes
                if byte_count > MAX_BYTES:
                    raise InputError(
                        f"The answers of {len(scored_keys):,} models exceed {MAX_BYTES >> 30} GiB. "
                        "Export fewer with --defense or --field."
                    )
            jobs[name] = RecordedJob(record=execution.records[ref.key].record, fields=model_fields)
    header = AnswerFileHeader(fields=sorted(exported_fields), jobs=jobs)
    content = save(tensors, {METADATA_KEY: header.model_dump_json()})
    write_files(path.parent, {path.name: content}, is_standalone=True)


def _list_scored_models(plan: Plan) -> set[str]:
    """Return the keys of the deployments, controls, copies and innocents."""
    deployments = (key for key, job in plan.graph.jobs.items() if "defense" in job.arguments)
    innocents = (innocent.ref.key for innocent in plan.innocents.values())
    return {*deployments, *innocents, *(theft.ref.key for theft in plan.thefts)}
