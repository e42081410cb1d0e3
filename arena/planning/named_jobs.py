"""Names the jobs that make models, so that another machine's answers can replace them.

Unlike a key, a name depends on neither the source code nor the platform.
"""

import dataclasses
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from arena.cache.hashing import hash_file_contents, hash_values
from arena.contracts.access import Access
from arena.contracts.backbone import Backbone
from arena.contracts.component import Component
from arena.contracts.errors import InputError
from arena.jobs import deployment, extraction, null_models
from arena.jobs.job import JobOutput, JobRef
from arena.jobs.recorded_answers import import_answers, read_answer_header
from arena.planning.compatibility import format_fields
from arena.planning.job_graph import (
    JobGraph,
    PairingLabel,
    derive_seed,
    format_label,
    sort_unordered,
)

MODEL_FUNCTIONS: Set[Callable[..., Any]] = {
    deployment.train_victim,
    deployment.deploy_defense,
    extraction.run_attack,
    extraction.run_evasion,
    extraction.measure_baseline,
    extraction.train_on_true_labels,
    null_models.train_stranger,
    null_models.train_twin,
    null_models.train_decoy,
}
RecordT = TypeVar("RecordT")


class AnswerFile:
    """The file `path`, which `arena answers` wrote."""

    def __init__(self, path: Path) -> None:
        self.path, self.header = path.absolute(), read_answer_header(path)
        self.content_hash = hash_file_contents([path])

    def validate_judges(self, judges: Iterable[Any]) -> None:
        """Raise `InputError` unless each of `judges` is a verifier that reads only probes."""
        for judge in judges:
            if judge.kind == "monitor" or judge.reads_log:
                needs = "a thief's transcript"
            elif judge.needs_key is not None:
                needs = "the defense's key"
            elif judge.needs_input_gradients:
                needs = "the victim's gradients"
            elif missing := judge.access - set(self.header.fields):
                needs = f"the field {format_fields(missing)}"
            else:
                continue
            raise InputError(
                f"The {judge.kind} '{judge.name}' needs {needs}, which {self.path.name} does not "
                "hold. Run without --answers."
            )


@dataclass
class NamedJobGraph(JobGraph):
    """A graph in which each job of `MODEL_FUNCTIONS` has a name, and is read from any `answers`."""

    answers: AnswerFile | None = None
    _component_names: dict[int, tuple[Component, object]] = field(default_factory=dict)

    def add_job(
        self,
        function: Callable[..., JobOutput[RecordT]],
        dataset: JobRef[Any],
        label: PairingLabel,
        *,
        seed: int,
        trains: bool = False,
        **arguments: Any,
    ) -> JobRef[RecordT]:
        if function not in MODEL_FUNCTIONS:
            return super().add_job(function, dataset, label, seed=seed, trains=trains, **arguments)
        descriptions = [(key, self._name_value(arguments[key])) for key in sorted(arguments)]
        name = hash_values(function.__name__, self.names[dataset.key], seed, descriptions)
        if self.answers:
            if (recorded := self.answers.header.jobs.get(name)) is None:
                pairing = format_label(label)
                raise InputError(
                    f"{self.answers.path.name} lacks a model of {pairing}. It serves only the "
                    "spec, defenses and attacks that it was exported for: narrow the run with "
                    "--defense and --attack, or run without --answers."
                )
            function, trains = import_answers, False
            arguments = {
                "path": self.answers.path,
                "file_hash": self.answers.content_hash,
                "name": name,
                "record": recorded.record,
                "fields": recorded.fields,
                "defense": arguments.get("defense"),
            }
        ref = super().add_job(function, dataset, label, seed=seed, trains=trains, **arguments)
        self.names[ref.key] = name
        return ref

    def limit_probe_fields(self, fields: Set[Access]) -> frozenset[Access]:
        return frozenset(fields).intersection(
            self.answers.header.fields if self.answers else Access
        )

    def validate_judges(self, judges: Iterable[Component]) -> None:
        if self.answers:
            self.answers.validate_judges(judges)

    def _name_value(self, value: Any) -> Any:
        if isinstance(value, JobRef):
            return self.names[value.key]
        if isinstance(value, Component):
            if id(value) not in self._component_names:
                self._component_names[id(value)] = value, _name_component(value)
            return self._component_names[id(value)][1]
        if dataclasses.is_dataclass(value):
            return [self._name_value(item) for item in vars(value).values()]
        return sort_unordered(value)


def _name_component(component: Component) -> object:
    if isinstance(component, Backbone):
        files_hash = hash_file_contents(component.files())
        return derive_seed(component), files_hash, component.resolve_revision()
    return derive_seed(component) if hasattr(component, "name") else None
