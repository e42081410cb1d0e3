"""Column metadata, and the annotated types of the columns that several tables have."""

from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

from pydantic import Field


@dataclass(frozen=True)
class Doc:
    """`Annotated` metadata that documents a column of `results.json`."""

    description: str


Rate: TypeAlias = Annotated[float, Field(ge=0, le=1 + 1e-9)]
Count: TypeAlias = Annotated[int, Field(ge=0, lt=2**128)]
Size: TypeAlias = Annotated[int, Field(ge=1, lt=2**63)]

TaskLabel: TypeAlias = Annotated[str, Doc("The task, as written in the spec.")]
VictimLabel: TypeAlias = Annotated[
    str, Doc("The victim's backbone, or `ready-made` for a pretrained victim.")
]
DefenseLabel: TypeAlias = Annotated[str, Doc("The defense, as written in the spec.")]
AttackLabel: TypeAlias = Annotated[
    str, Doc("The attack with its evasions, as written in the spec.")
]
ThiefLabel: TypeAlias = Annotated[
    str, Doc("The thief's backbone; null for an attack that trains no network.")
]
VerifierLabel: TypeAlias = Annotated[str, Doc("The verifier, as written in the spec.")]
MonitorLabel: TypeAlias = Annotated[str, Doc("The monitor, as written in the spec.")]
JudgeLabel: TypeAlias = Annotated[str, Doc("The verifier or monitor.")]
JudgeKind: TypeAlias = Annotated[Literal["verifier", "monitor"], Doc("The judge's component kind.")]
Budget: TypeAlias = Annotated[Size, Doc("The thief's maximum number of queries.")]
Seed: TypeAlias = Annotated[Count, Doc("The seed of the victim, its key and its thieves.")]
Subject: TypeAlias = Annotated[
    str, Doc("The identifier of the model or client, such as `held-out/3`.")
]
Calibration: TypeAlias = Annotated[
    Literal["controls", "keys", "pool"],
    Doc(
        "What a p-value compares with: control deployments, other keys on the victim's "
        "model, or pools of innocents."
    ),
]
TrueLabelCount: TypeAlias = Annotated[
    Count, Doc("The number of true labels that the attack uses; null in format 1.")
]
ServedFields: TypeAlias = Annotated[str, Doc("The fields of the service's answers, joined by `+`.")]
FineTuned: TypeAlias = Annotated[
    bool, Doc("Whether the defense fine-tuned a copy of a pretrained victim.")
]
Revision: TypeAlias = Annotated[
    str, Doc("A backbone's pretrained model, as `NAME@COMMIT` or `DIRECTORY@sha256:HASH`.")
]
RunIndex: TypeAlias = Annotated[
    Count, Doc("In merged results, the index of the row's run in `environment.runs`.")
]
Metrics: TypeAlias = Annotated[
    dict[str, float], Doc("What plugins passed to `arena.log_metric`, by name; absent if nothing.")
]

PrepareSeconds: TypeAlias = Annotated[float, Doc("Time to prepare the judge for one deployment.")]
RuleText: TypeAlias = Annotated[str, Doc("The decision rule of the judge's own paper.")]
RuleThreshold: TypeAlias = Annotated[float, Doc("The score above which that rule accuses.")]
ClaimedFpr: TypeAlias = Annotated[
    float, Doc("The paper's upper bound on that rule's false positive rate.")
]
ClaimedFnr: TypeAlias = Annotated[
    float, Doc("The paper's upper bound on that rule's false negative rate.")
]
RuleRemark: TypeAlias = Annotated[str, Doc("A caveat that the judge reports about the claim.")]
