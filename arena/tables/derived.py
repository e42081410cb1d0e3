"""The row types of the tables that scoring derives from the raw ones.

`NAME_low` and `NAME_high` are the bounds of the 95% interval of `NAME`, and need no `Doc`.
"""

from enum import StrEnum
from typing import Annotated, Literal, TypeAlias, TypedDict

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
    MonitorLabel,
    PrepareSeconds,
    Rate,
    RuleRemark,
    RuleText,
    RuleThreshold,
    ServedFields,
    Size,
    TaskLabel,
    TrueLabelCount,
    VerifierLabel,
    VictimLabel,
)
from arena.tables.raw import RawTables

BoardName: TypeAlias = Literal["standard", "strict"]
RuleStatus: TypeAlias = Literal["contradicted", "vacuous", "not contradicted", "no claim"]
StolenCount: TypeAlias = Annotated[Count, Doc("The number of stolen models.")]
SeedCount: TypeAlias = Annotated[Count, Doc("The number of seeds that the estimates are based on.")]


class UnrankedReason(StrEnum):
    """The values of `unranked`, other than those that merging adds."""

    INCOMPLETE = "incomplete"
    TOO_COSTLY = "costs too much accuracy"
    NO_ATTACK = "no attack applies"
    FALSE_ACCUSATIONS = "accuses too many innocents"
    OVER_LABEL_BUDGET = "uses too many true labels"
    NO_COMMON_OPPONENT = "no common opponent"


class RankingRow(TypedDict):
    """The columns that `defenders` and `attacks` have in common."""

    task: TaskLabel
    victim: VictimLabel
    budget: Budget
    board: Annotated[
        BoardName, Doc("`standard`; format 1 may also have `strict`, where twins calibrate too.")
    ]
    rank: Annotated[
        Size | None, Doc("The rank by point estimate; ties have the same rank. Null if unranked.")
    ]
    rank_best: Annotated[Size | None, Doc("The best rank consistent with pairwise 95% intervals.")]
    rank_worst: Annotated[
        Size | None, Doc("The worst rank consistent with pairwise 95% intervals.")
    ]
    unranked: Annotated[str | None, Doc("Why the row has no rank.")]
    n_seeds: SeedCount


class DefenderRow(RankingRow):
    """The defenders' ranking: a defense with one judge, or alone, on one board at one budget."""

    defense: DefenseLabel
    kind: JudgeKind | None
    judge: JudgeLabel | None
    calibration: Calibration | None
    uncaught_utility: Annotated[
        Rate | None, Doc("The maximum over attacks and thieves. The ranking key, lowest first.")
    ]
    uncaught_utility_low: Rate | None
    uncaught_utility_high: Rate | None
    mean_uncaught_utility: Annotated[
        Rate | None, Doc("The mean over the attacks that all ranked defenders met. It breaks ties.")
    ]
    mean_uncaught_utility_low: Rate | None
    mean_uncaught_utility_high: Rate | None
    escape_rate: Annotated[Rate | None, Doc("The maximum escape rate over attacks.")]
    escape_rate_low: Rate | None
    escape_rate_high: Rate | None
    worst_attack: Annotated[str | None, Doc("The attack with the highest uncaught utility.")]
    worst_thief: Annotated[str | None, Doc("The thief's backbone in that attack.")]
    worst_fpr: Annotated[
        Rate | None, Doc("The highest false-accusation rate on any kind of innocent.")
    ]
    worst_fpr_low: Rate | None
    worst_fpr_high: Rate | None
    worst_fpr_kind: Annotated[
        str | None, Doc("That kind: `stranger`, `twin`, `decoy`, `other copy`, or `KIND client`.")
    ]
    n_attacks: Annotated[Count, Doc("The number of attacks that it was evaluated against.")]
    accuracy_drop: Annotated[float | None, Doc("The defense's mean accuracy drop.")]
    accuracy_drop_low: float | None
    accuracy_drop_high: float | None
    accuracy: Annotated[float | None, Doc("The service's mean accuracy.")]
    serves: ServedFields | None
    fine_tuned: FineTuned


class AttackRow(RankingRow):
    """The attacks' ranking: an attack on one board at one budget."""

    attack: AttackLabel
    uncaught_utility: Annotated[
        Rate | None,
        Doc("The mean over defenders, with its best thief. The ranking key, highest first."),
    ]
    uncaught_utility_low: Rate | None
    uncaught_utility_high: Rate | None
    escape_rate: Annotated[Rate | None, Doc("The mean over defenders.")]
    escape_rate_low: Rate | None
    escape_rate_high: Rate | None
    utility: Annotated[Rate | None, Doc("Its stolen models' mean utility.")]
    accuracy: Annotated[float | None, Doc("Its stolen models' mean accuracy.")]
    fidelity: Annotated[float | None, Doc("Its stolen models' mean fidelity.")]
    true_labels: TrueLabelCount | None
    n_defenders: Annotated[
        Count, Doc("The number of defenders in the mean: those that all ranked attacks met.")
    ]
    n_stolen: StolenCount


class DetectionRow(TypedDict):
    """The columns that `ownership` and `monitoring` have in common."""

    task: TaskLabel
    victim: VictimLabel
    defense: DefenseLabel
    attack: AttackLabel
    thief: Annotated[
        str | None, Doc("The thief's backbone; null if it has none, and in format 1, for all.")
    ]
    budget: Budget
    calibration: Calibration
    n_stolen: StolenCount
    n_useful: Annotated[Count, Doc("The number of useful stolen models.")]
    uncaught_utility: Annotated[
        Rate | None, Doc("The mean utility of the thefts, with 0 for a detected one.")
    ]
    uncaught_utility_low: Rate | None
    uncaught_utility_high: Rate | None
    escape_rate: Annotated[
        Rate | None, Doc("The fraction of thefts that are useful and not detected.")
    ]
    escape_rate_low: Rate | None
    escape_rate_high: Rate | None
    prepare_seconds: PrepareSeconds
    rule: RuleText | None
    rule_threshold: RuleThreshold | None
    claimed_fpr: ClaimedFpr | None
    claimed_fnr: ClaimedFnr | None
    rule_remark: RuleRemark | None
    rule_tpr: Annotated[Rate | None, Doc("The fraction of thieves that the paper's rule accuses.")]
    rule_tpr_low: Rate | None
    rule_tpr_high: Rate | None
    rule_fpr: Annotated[
        Rate | None, Doc("The fraction of held-out innocents that the paper's rule accuses.")
    ]
    rule_fpr_low: Rate | None
    rule_fpr_high: Rate | None
    rule_status: Annotated[
        RuleStatus | None,
        Doc("A claimed bound is contradicted below the measured interval, and vacuous from 0.5."),
    ]


class OwnershipRow(DetectionRow):
    """A verifier against one attack and thief on one defense at one budget."""

    verifier: VerifierLabel
    auc: Annotated[
        Rate | None, Doc("The probability that a stolen model outscores a held-out stranger.")
    ]
    auc_low: Rate | None
    auc_high: Rate | None
    twin_auc: Annotated[Rate | None, Doc("The probability that a stolen model outscores a twin.")]
    twin_auc_low: Rate | None
    twin_auc_high: Rate | None
    tpr: Annotated[Rate | None, Doc("The fraction of stolen models accused.")]
    tpr_low: Rate | None
    tpr_high: Rate | None
    useful_tpr: Annotated[Rate | None, Doc("The fraction of useful stolen models accused.")]
    useful_tpr_low: Rate | None
    useful_tpr_high: Rate | None
    fpr: Annotated[Rate | None, Doc("The fraction of held-out strangers accused.")]
    fpr_low: Rate | None
    fpr_high: Rate | None
    twin_fpr: Annotated[
        Rate | None,
        Doc("The fraction of twins accused: the victim's recipe and data, another seed."),
    ]
    twin_fpr_low: Rate | None
    twin_fpr_high: Rate | None
    decoy_fpr: Annotated[
        Rate | None, Doc("The fraction of decoys accused: models stolen from a stranger.")
    ]
    decoy_fpr_low: Rate | None
    decoy_fpr_high: Rate | None
    other_copy_fpr: Annotated[
        Rate | None, Doc("The fraction accused of this attack's copies of other seeds' victims.")
    ]
    other_copy_fpr_low: Rate | None
    other_copy_fpr_high: Rate | None
    copy_tpr: Annotated[Rate | None, Doc("The fraction of exact copies of the victim accused.")]
    score: Annotated[float | None, Doc("The stolen models' mean score.")]
    stranger_score: Annotated[float | None, Doc("The held-out strangers' mean score.")]
    n_held_out: Annotated[Count, Doc("The number of held-out strangers.")]
    n_twins: Annotated[Count, Doc("The number of twins.")]
    n_decoys: Annotated[Count, Doc("The number of decoys.")]
    verify_seconds: Annotated[float | None, Doc("Time to score one suspect.")]


class MonitoringRow(DetectionRow):
    """A monitor against one attack and thief on one defense at one budget."""

    monitor: MonitorLabel
    benign_accepted: Annotated[Rate, Doc("Completeness: the fraction of benign clients accepted.")]
    benign_accepted_low: Rate | None
    benign_accepted_high: Rate | None
    uniform_accepted: Annotated[Rate | None, Doc("The fraction of uniform clients accepted.")]
    uniform_accepted_low: Rate | None
    uniform_accepted_high: Rate | None
    skewed_accepted: Annotated[Rate | None, Doc("The fraction of skewed clients accepted.")]
    skewed_accepted_low: Rate | None
    skewed_accepted_high: Rate | None
    repeating_accepted: Annotated[Rate | None, Doc("The fraction of repeating clients accepted.")]
    repeating_accepted_low: Rate | None
    repeating_accepted_high: Rate | None
    shifted_accepted: Annotated[Rate | None, Doc("The fraction of shifted clients accepted.")]
    shifted_accepted_low: Rate | None
    shifted_accepted_high: Rate | None
    rejected: Annotated[Rate, Doc("The fraction of thieves rejected on their full transcript.")]
    rejected_low: Rate | None
    rejected_high: Rate | None
    soundness: Annotated[
        Rate | None, Doc("The fraction rejected of the thieves whose model is useful.")
    ]
    soundness_low: Rate | None
    soundness_high: Rate | None
    benign_never_alarmed: Annotated[
        Rate | None, Doc("The fraction of benign clients with no alarm at any checkpoint.")
    ]
    benign_never_alarmed_low: Rate | None
    benign_never_alarmed_high: Rate | None
    queries_to_alarm: Annotated[
        Count | None,
        Doc("The median thief's query count at the first alarm; null if it raises none."),
    ]
    n_clients: Annotated[Count, Doc("The number of held-out benign clients, over all seeds.")]


class DerivedTables(TypedDict):
    """The tables that scoring computes."""

    defenders: list[DefenderRow]
    attacks: list[AttackRow]
    ownership: list[OwnershipRow]
    monitoring: list[MonitoringRow]


class ResultTables(DerivedTables, RawTables):
    """Every table of `results.json`, in file order."""
