"""A planned tournament: its job graph, and the table rows that depend on each job's record."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from arena.cache.store import Store
from arena.external.model import ExternalModel
from arena.jobs.benign_clients import Client
from arena.jobs.common import ModelRecord
from arena.jobs.deployment import DeploymentRecord, VictimRecord
from arena.jobs.extraction import TheftRecord
from arena.jobs.job import JobRef
from arena.jobs.judges import JudgeRecord
from arena.jobs.key_controls import KeyScoresRecord
from arena.jobs.monitoring import ClientScores, ThiefScoresRecord
from arena.jobs.verification import ScoresRecord
from arena.planning.compatibility import Incompatibility
from arena.planning.dataset_loader import DatasetLoader
from arena.planning.job_graph import JobGraph, PairingLabel
from arena.planning.spec import Spec
from arena.tables.column_types import Calibration
from arena.tables.raw import DeploymentKey, MethodRow, SkippedRow, TaskRow

COMPONENT_COLUMNS = ("task", "victim", "defense", "attack", "thief", "verifier", "monitor")


class TheftKey(DeploymentKey):
    attack: str
    thief: str | None
    budget: int


class JudgeKey(DeploymentKey):
    judge: str
    kind: Literal["verifier", "monitor"]


class InnocentKey(TypedDict):
    task: str
    victim: str | None
    subject: str
    role: str
    backbone: str
    data_seed: int
    run: NotRequired[int]


class Subject(NamedTuple):
    """A model or client that a judge scores. `theft` is set for thieves only."""

    name: str
    role: str
    theft: TheftKey | None = None
    client_kind: str | None = None


class PendingInnocent(NamedTuple):
    key: InnocentKey
    ref: JobRef[ModelRecord]


class PendingDeployment(NamedTuple):
    key: DeploymentKey
    serves: str
    ref: JobRef[DeploymentRecord]
    victim: JobRef[VictimRecord]


class PendingTheft(NamedTuple):
    key: TheftKey
    stages: list[JobRef[TheftRecord]]
    transcript_name: str
    account_count: int
    victim: JobRef[VictimRecord]
    baseline: JobRef[ModelRecord]
    label_count: int
    no_query_models: list[JobRef[ModelRecord]]
    """What this thief can train without the victim's answers."""

    @property
    def ref(self) -> JobRef[TheftRecord]:
        """The last stage, which produces the stolen model."""
        return self.stages[-1]

    @property
    def attack_stage(self) -> JobRef[TheftRecord]:
        """The first stage, which produces the transcript."""
        return self.stages[0]

    @property
    def subject(self) -> Subject:
        key = self.key
        return Subject(f"{key['attack']}/{key['thief']}/{key['budget']}", "stolen", key)


class PendingJudge(NamedTuple):
    key: JudgeKey
    calibration: Calibration
    ref: JobRef[JudgeRecord]


class PendingVerifierScores(NamedTuple):
    """The rows that one score matrix, [subjects, deployments], gives."""

    victims: dict[int, JudgeKey]
    """The deployments that get a row for each subject, by column index."""
    all_victims: dict[int, JudgeKey]
    """For a stolen model, all seeds' deployments. For the others it is an innocent copy."""
    has_controls: bool
    subjects: list[Subject]
    transcript_name: str | None
    ref: JobRef[ScoresRecord]


class PendingKeyScores(NamedTuple):
    """The rows of `subjects` for one victim whose controls are other keys."""

    key: JudgeKey
    subjects: list[Subject]
    transcript_name: str | None
    ref: JobRef[KeyScoresRecord]
    other_copy: JobRef[KeyScoresRecord] | None
    """For a stolen model, the score of the same attack's copy of another seed's victim."""


class PendingMonitorScore(NamedTuple):
    key: JudgeKey
    subject: Subject
    ref: JobRef[ThiefScoresRecord]
    clients: tuple[Client, ...]
    client_scores: JobRef[ClientScores]


class ExternalVictim(NamedTuple):
    label: str
    dataset: JobRef[Any]
    model: ExternalModel


@dataclass
class Plan:
    """Everything that is known before a job runs."""

    spec: Spec
    graph: JobGraph
    store: Store
    datasets: DatasetLoader
    has_board_match: Callable[[tuple[Any, ...]], bool] | None = None
    """If the run joins a board: whether that has a match, given its `MATCH_COLUMNS`."""
    tasks: list[TaskRow] = field(default_factory=list)
    methods: dict[tuple[str, str, str], MethodRow] = field(default_factory=dict)
    innocents: dict[tuple[Any, ...], PendingInnocent] = field(default_factory=dict)
    deployments: list[PendingDeployment] = field(default_factory=list)
    thefts: list[PendingTheft] = field(default_factory=list)
    judges: list[PendingJudge] = field(default_factory=list)
    verifier_scores: list[PendingVerifierScores] = field(default_factory=list)
    key_scores: list[PendingKeyScores] = field(default_factory=list)
    monitor_scores: list[PendingMonitorScore] = field(default_factory=list)
    external_victims: list[ExternalVictim] = field(default_factory=list)
    skipped: dict[tuple[Any, ...], SkippedRow] = field(default_factory=dict)

    def skip_pairing(
        self, label: PairingLabel, column: str, name: str, reason: Incompatibility
    ) -> None:
        """Record that the component `name` in `column` is skipped for `label`, in every seed."""
        names: Any = {key: label.get(key) for key in COMPONENT_COLUMNS} | {column: name}
        row: SkippedRow = names | {"reason": reason.message, "reason_code": reason.code.value}
        self.skipped[tuple(names.values())] = row
