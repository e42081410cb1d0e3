"""The row types of the tables that a run measures.

These types and those of `derived.py` are the only definition of the columns of `results.json`: its
validation, JSON Schema and reference are derived from them. A row type's docstring is the
description of its table.
"""

from enum import StrEnum
from typing import Annotated, NotRequired, TypedDict

import typing_extensions

from arena.tables.column_types import (
    AttackLabel,
    Budget,
    Calibration,
    ClaimedFnr,
    ClaimedFpr,
    Count,
    DefenseLabel,
    Doc,
    FineTuned,
    JudgeKind,
    JudgeLabel,
    Metrics,
    MonitorLabel,
    PrepareSeconds,
    Rate,
    Revision,
    RuleRemark,
    RuleText,
    RuleThreshold,
    RunIndex,
    Seed,
    ServedFields,
    Size,
    Subject,
    TaskLabel,
    ThiefLabel,
    TrueLabelCount,
    VerifierLabel,
    VictimLabel,
)


class SkipReason(StrEnum):
    """The values of `SkippedRow.reason_code`."""

    EXCLUDED_BY_ONLY = "excluded_by_only"
    UNSUPPORTED_TASK = "unsupported_task"
    MISSING_FIELD = "missing_field"
    MISSING_KEY = "missing_key"
    NO_BACKBONE = "no_backbone"
    NO_INPUT_GRADIENTS = "no_input_gradients"
    NOT_TRAINABLE = "not_trainable"
    TOO_FEW_LABELS = "too_few_labels"
    UNKNOWN = "unknown"


class ClientKind(StrEnum):
    """The kinds of benign client."""

    UNIFORM = "uniform"
    SKEWED = "skewed"
    REPEATING = "repeating"
    SHIFTED = "shifted"


class TaskRow(TypedDict):
    """A task."""

    task: TaskLabel
    modality: Annotated[str, Doc("The type of input.")]
    classes: Annotated[Count | None, Doc("The number of classes, if its models have any.")]
    metric: Annotated[str, Doc("The metric that the `accuracy` columns hold for this task.")]
    chance: Annotated[float, Doc("The metric of the best constant prediction.")]
    n_owner: Annotated[Count, Doc("The number of rows that the victim trains on.")]
    n_public: Annotated[Count, Doc("The number of rows available to thieves and strangers.")]
    n_verify: Annotated[Count, Doc("The number of rows available to judges.")]
    n_test: Annotated[Size, Doc("The number of rows that the final metrics are computed on.")]
    min_utility: Annotated[Rate, Doc("The minimum utility of a useful theft.")]
    label_budget: Annotated[
        Count | None, Doc("The most true labels that a ranked attack may use; null in format 1.")
    ]
    label_hash: Annotated[
        str | None, Doc("Distinguishes two datasets of one name when merging; null in format 1.")
    ]
    notes: Annotated[str, Doc("Caveats about the data.")]


# Before Python 3.12, pydantic validates a nested `TypedDict` only if it is `typing_extensions`'s.
class Reference(typing_extensions.TypedDict):
    """A publication, with the fields of `arena.Citation`. An omitted field is an empty string."""

    key: str
    authors: list[str]
    title: str
    year: int
    venue: str
    entry_type: str
    arxiv: str
    doi: str
    url: str


class MethodRow(TypedDict):
    """A component that the run used. A backbone has one row for each `revision`."""

    kind: Annotated[str, Doc("The component kind, such as `defense`, `evasion` or `task`.")]
    name: Annotated[str, Doc("Its name, without parameters.")]
    summary: Annotated[str, Doc("A one-line description.")]
    citation: Annotated[str, Doc("Its paper, if any.")]
    departures: Annotated[str, Doc("How the implementation differs from that paper.")]
    revision: NotRequired[Revision | None]
    references: NotRequired[
        Annotated[
            list[Reference],
            Doc("The papers in `citation`, each an object with the fields of `arena.Citation`."),
        ]
    ]


class InnocentRow(TypedDict):
    """A model trained independently of the victim. `victim` is null except for twins."""

    task: TaskLabel
    victim: VictimLabel | None
    subject: Subject
    role: Annotated[str, Doc("As in `scores`, or `reference` or `reference-twin`.")]
    backbone: Annotated[str, Doc("Its backbone.")]
    data_seed: Annotated[Count, Doc("The seed of the data split.")]
    accuracy: Annotated[float, Doc("Its accuracy on the test data.")]
    run: NotRequired[RunIndex]


class DeploymentKey(TypedDict):
    """The columns that identify a deployment."""

    task: TaskLabel
    victim: VictimLabel
    defense: DefenseLabel
    seed: Seed
    run: NotRequired[RunIndex]


class DeploymentRow(DeploymentKey):
    """A victim served with one defense, for one seed."""

    serves: ServedFields
    fine_tuned: FineTuned
    accuracy: Annotated[float, Doc("The accuracy of the served answers.")]
    accuracy_drop: Annotated[float, Doc("The undefended victim's accuracy minus `accuracy`.")]
    seconds: Annotated[float, Doc("Time to apply the defense.")]
    metrics: NotRequired[Metrics]


class TheftRow(DeploymentKey):
    """A stolen model."""

    attack: AttackLabel
    thief: ThiefLabel | None
    budget: Budget
    queries: Annotated[Count, Doc("The number of queries that the thief made.")]
    accuracy: Annotated[float, Doc("Its accuracy on the test data.")]
    fidelity: Annotated[float, Doc("Its agreement with the deployed model on the test data.")]
    true_labels: TrueLabelCount | None
    baseline: Annotated[
        float, Doc("The accuracy of the thief's backbone with no queries and no true labels.")
    ]
    no_query_accuracy: Annotated[
        float, Doc("The accuracy of this thief with its true labels and no queries.")
    ]
    utility: Annotated[
        Rate,
        Doc(
            "`accuracy` rescaled so that `baseline` is 0 and the undefended victim is 1; "
            "0 unless it exceeds `no_query_accuracy`."
        ),
    ]
    useful: Annotated[bool, Doc("Whether `utility` is at least the task's `min_utility`.")]
    seconds: Annotated[float, Doc("Time to run the attack and its evasions.")]
    metrics: NotRequired[Metrics]


class JudgeRow(DeploymentKey):
    """A verifier or monitor, prepared for one deployment."""

    judge: JudgeLabel
    kind: JudgeKind
    calibration: Calibration
    prepare_seconds: PrepareSeconds
    rule: RuleText | None
    rule_threshold: RuleThreshold | None
    claimed_fpr: ClaimedFpr | None
    claimed_fnr: ClaimedFnr | None
    rule_remark: RuleRemark | None
    metrics: NotRequired[Metrics]


class ScoreRow(DeploymentKey):
    """One judge's score for one suspect or client. `attack` is null except for thieves."""

    judge: JudgeLabel
    kind: JudgeKind
    subject: Subject
    attack: AttackLabel | None
    thief: ThiefLabel | None
    budget: Budget | None
    role: Annotated[
        str,
        Doc(
            "`stolen`, `copy` (the victim itself), `held-out`, `twin` or `decoy`; or, in a "
            "calibration pool, `calibration`, `calibration-twin` or `calibration-decoy`."
        ),
    ]
    against: Annotated[
        str | None,
        Doc(
            "The log, or transcript length, that it was scored with. A score is compared only "
            "with those of the same judge, defense, seed, `against` and `run`."
        ),
    ]
    score: Annotated[float | None, Doc("Higher is more suspicious; null is never accused.")]
    p_value: Annotated[
        Rate | None,
        Doc(
            "(1 + the number of n null scores that are at least as high) / (n + 1). With several "
            "pools, the largest. Null for a member of a calibration pool."
        ),
    ]
    control_scores: Annotated[
        list[float | None] | None,
        Doc(
            "For a stolen model with control deployments, its score by each deployment in order of "
            "seed, to 6 digits, with null for its own victim."
        ),
    ]
    other_copy_fpr: Annotated[
        Rate | None,
        Doc("For a stolen model, the fraction of other seeds' copies that its victim accuses."),
    ]
    client_kind: Annotated[
        str | None, Doc(f"A benign client's kind: {', '.join(f'`{k}`' for k in ClientKind)}.")
    ]
    queries_to_alarm: Annotated[Count | None, Doc("The query count at a monitor's first alarm.")]
    seconds: Annotated[float | None, Doc("A verifier's time to compute this score.")]
    metrics: NotRequired[Metrics]


class SkippedRow(TypedDict):
    """An incompatible or excluded pairing. Columns of components that it does not involve are
    null."""

    task: TaskLabel
    victim: VictimLabel | None
    defense: DefenseLabel | None
    attack: AttackLabel | None
    thief: ThiefLabel | None
    verifier: VerifierLabel | None
    monitor: MonitorLabel | None
    reason: Annotated[str, Doc("Why the pairing was skipped.")]
    # The type is `str`, not `SkipReason`, so that a file with a later release's code still loads.
    reason_code: Annotated[
        str,
        Doc(
            f"The category of `reason`: {', '.join(f'`{code}`' for code in SkipReason)}. "
            "Format 1 has only the first and the last."
        ),
    ]


class FailedRow(TypedDict):
    """A pairing with an unfinished job. Columns of components that it does not involve are null."""

    task: TaskLabel | None
    victim: VictimLabel | None
    defense: DefenseLabel | None
    attack: AttackLabel | None
    thief: ThiefLabel | None
    verifier: VerifierLabel | None
    monitor: MonitorLabel | None
    budget: Budget | None
    seed: Seed | None
    subject: Subject | None
    reason: Annotated[str, Doc("Why the job did not finish.")]
    cause: Annotated[bool, Doc("Whether its own job failed, rather than a dependency.")]


class RawTables(TypedDict):
    """The tables that a run measures: the input of scoring."""

    tasks: list[TaskRow]
    methods: list[MethodRow]
    innocents: list[InnocentRow]
    deployments: list[DeploymentRow]
    thefts: list[TheftRow]
    judges: list[JudgeRow]
    scores: list[ScoreRow]
    skipped: list[SkippedRow]
    failed: list[FailedRow]
