"""The columns of the `ownership` and `monitoring` tables."""

from statistics import fmean, median_low
from typing import Any

import numpy as np

from arena.scoring.calibration import Floats, to_rankable_scores
from arena.scoring.intervals import BoundedSample, Estimate, make_interval_columns
from arena.scoring.judge_scores import OTHER_COPY, JudgeScores, format_client_kind
from arena.scoring.matches import Match, Verdicts
from arena.tables.derived import RuleStatus
from arena.tables.raw import ClientKind, ScoreRow
from arena.tables.rows import Row, average_column

FPR_COLUMNS = {
    "stranger": "fpr",
    "twin": "twin_fpr",
    "decoy": "decoy_fpr",
    OTHER_COPY: "other_copy_fpr",
}


def compute_auc(stolen_scores: Floats | float, innocent_scores: Floats) -> float:
    """Return the fraction of broadcast pairs in which the stolen score is higher. A tie is ½."""
    is_higher, is_tied = stolen_scores > innocent_scores, stolen_scores == innocent_scores
    return float(np.mean(is_higher + 0.5 * is_tied))


def compute_ownership_columns(match: Match, stolen: list[ScoreRow], judge: JudgeScores) -> Row:
    """Return a verifier's metrics on `match`, whose stolen models have the scores `stolen`."""
    columns = (
        make_interval_columns("auc", _sample_auc(stolen, judge, "held-out"))
        | make_interval_columns("twin_auc", _sample_auc(stolen, judge, "twin"))
        | make_interval_columns("tpr", match.sample_detections())
        | make_interval_columns("useful_tpr", match.sample_detections(useful_only=True))
    )
    for kind, column in FPR_COLUMNS.items():
        verdicts = match.false_accusations.get(kind)
        columns |= make_interval_columns(column, verdicts.to_sample() if verdicts else None)
    copies = judge.get_peers(stolen, "copy")
    return columns | {
        "copy_tpr": fmean(map(judge.is_accused, copies)) if copies else None,
        "score": average_column(stolen, "score"),
        "stranger_score": average_column(judge.get_peers(stolen, "held-out"), "score"),
        "n_held_out": _count_peers(stolen, judge, "held-out"),
        "n_twins": _count_peers(stolen, judge, "twin"),
        "n_decoys": _count_peers(stolen, judge, "decoy"),
        "verify_seconds": average_column(stolen, "seconds"),
    }


def compute_monitoring_columns(match: Match, stolen: list[ScoreRow], judge: JudgeScores) -> Row:
    """Return a monitor's metrics on `match`, whose thieves have the scores `stolen`."""
    clients = judge.get_peers(stolen, "held-out")
    rejections = judge.make_verdicts(clients, [judge.is_accused(row) for row in clients])
    alarms = judge.make_verdicts(clients, [row["queries_to_alarm"] is not None for row in clients])
    columns = _make_acceptance_columns("benign_accepted", rejections)
    for kind in ClientKind:
        verdicts = match.false_accusations.get(format_client_kind(kind))
        columns |= _make_acceptance_columns(f"{kind}_accepted", verdicts)
    median_alarm = median_low(row["queries_to_alarm"] or np.inf for row in stolen)
    return (
        columns
        | make_interval_columns("rejected", match.sample_detections())
        | make_interval_columns("soundness", match.sample_detections(useful_only=True))
        | _make_acceptance_columns("benign_never_alarmed", alarms)
        | {
            "queries_to_alarm": None if median_alarm == np.inf else median_alarm,
            "n_clients": len(clients),
        }
    )


def compute_rule_columns(stolen: list[ScoreRow], judge: JudgeScores) -> Row:
    """Return the claimed and the measured error rates of the decision rule of a judge's paper."""
    rules = judge.judges_by_seed
    first, innocents = rules[stolen[0]["seed"]], judge.get_peers(stolen, "held-out")
    claimed_fpr = average_column(rules.values(), "claimed_fpr")
    claimed_fnr = average_column(rules.values(), "claimed_fnr")

    def exceeds_threshold(row: ScoreRow) -> bool:
        score, threshold = row["score"], rules[row["seed"]]["rule_threshold"]
        return score is not None and threshold is not None and score > threshold

    tpr = fpr = status = None
    if first["rule"] is not None and innocents:
        detections = np.array([exceeds_threshold(row) for row in stolen], dtype=np.float64)
        # The threshold is fixed, so each innocent model or client is one observation.
        units = [(row["subject"], row["seed"] if judge.is_monitor else None) for row in innocents]
        false_alarms = Verdicts(units, [exceeds_threshold(row) for row in innocents]).to_sample()
        tpr, fpr = BoundedSample(detections), false_alarms
        status = _get_rule_status(
            [(claimed_fpr, fpr), (claimed_fnr, BoundedSample(1 - detections))]
        )
    return (
        {"rule": first["rule"], "rule_threshold": average_column(rules.values(), "rule_threshold")}
        | make_interval_columns("rule_tpr", tpr)
        | make_interval_columns("rule_fpr", fpr)
        | {"claimed_fpr": claimed_fpr, "claimed_fnr": claimed_fnr}
        | {"rule_status": status, "rule_remark": first["rule_remark"]}
    )


def _get_rule_status(claims: list[tuple[float | None, BoundedSample]]) -> RuleStatus:
    """Compare each claimed bound on an error rate with the measured errors."""
    bounds = [(bound, errors) for bound, errors in claims if bound is not None]
    if any(bound < errors.compute_lower_bound() for bound, errors in bounds):
        return "contradicted"
    if any(bound >= 0.5 for bound, _ in bounds):
        return "vacuous"
    return "not contradicted" if bounds else "no claim"


def _make_acceptance_columns(name: str, rejections: Verdicts | None) -> Any:
    if rejections is None:
        return make_interval_columns(name, None)
    sample = rejections.to_sample()
    low, high = 1 - sample.compute_upper_bound(), 1 - sample.compute_lower_bound()
    return make_interval_columns(name, Estimate(1 - sample.mean, low, high))


def _sample_auc(stolen: list[ScoreRow], judge: JudgeScores, role: str) -> BoundedSample | None:
    """Return the fraction of the innocents of `role` that each stolen model outscores."""
    fractions = []
    for row, score in zip(stolen, to_rankable_scores(row["score"] for row in stolen), strict=True):
        pool = to_rankable_scores(peer["score"] for peer in judge.get_peers([row], role))
        if len(pool) == 0:
            return None
        fractions.append(compute_auc(score, pool))
    # All seeds share the pool, which adds the variance of a second sample.
    return BoundedSample(np.array(fractions), 1 + len(stolen) / _count_peers(stolen, judge, role))


def _count_peers(stolen: list[ScoreRow], judge: JudgeScores, role: str) -> int:
    """Return the number of distinct innocent models of `role` tested with any log of `stolen`."""
    return len({row["subject"] for row in judge.get_peers(stolen, role)})
