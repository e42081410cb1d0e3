"""Builds the `scores` table: each judge's raw scores, with their p-values."""

from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from statistics import fmean

import numpy as np

from arena.execution.scheduler import ExecutionResult
from arena.jobs.benign_clients import Client
from arena.jobs.monitoring import ClientScores, ThiefScoresRecord
from arena.planning.plan import JudgeKey, Plan, Subject
from arena.planning.verifier_planner import CALIBRATION_ROLES
from arena.scoring.calibration import (
    combine_p_values,
    compute_control_p_values,
    compute_p_values,
    find_first_alarms,
    is_significant,
    to_rankable_scores,
)
from arena.tables.raw import ScoreRow
from arena.tables.rows import group_rows

_JUDGE_COLUMNS = ("task", "victim", "defense", "seed", "judge")
_get_judge_key = itemgetter(*_JUDGE_COLUMNS)


def build_verifier_scores(plan: Plan, result: ExecutionResult) -> list[ScoreRow]:
    """Return one row for each victim, verifier and suspect."""
    control_rows: list[ScoreRow] = []
    pool_rows: list[ScoreRow] = []
    unfinished_judges = set()
    other_copy_verdicts: defaultdict[object, list[bool]] = defaultdict(list)
    for pending in plan.verifier_scores:
        record = result.get_record(pending.ref)
        if record is None:
            if pending.subjects[0].role in CALIBRATION_ROLES:
                unfinished_judges |= set(map(_get_judge_key, pending.victims.values()))
            continue
        for subject_index, subject in enumerate(pending.subjects):
            scores = record["scores"][subject_index]
            p_values = compute_control_p_values(to_rankable_scores(scores))
            for index, key in pending.victims.items():
                row = _make_score_row(key, subject, pending.transcript_name, scores[index])
                row["seconds"] = record["seconds"]
                row["metrics"] = record["metrics"].get(f"{subject_index}/{index}", {})
                if not pending.has_controls:
                    pool_rows.append(row)
                    continue
                row["p_value"] = float(p_values[index])
                if subject.theft:
                    row["control_scores"] = [
                        None if score is None or column == index else float(f"{score:.6g}")
                        for column, score in enumerate(scores)
                    ]
                control_rows.append(row)
            for index, key in pending.all_victims.items():
                if index in pending.victims:
                    continue
                is_accused = bool(is_significant(p_values[index], plan.spec.alpha))
                other_copy_verdicts[_get_judge_key(key), subject.name].append(is_accused)
    for row in control_rows:
        if verdicts := other_copy_verdicts.get((_get_judge_key(row), row["subject"])):
            row["other_copy_fpr"] = fmean(verdicts)
    for rows in group_rows(pool_rows, *_JUDGE_COLUMNS, "against").values():
        if _get_judge_key(rows[0]) not in unfinished_judges:
            _add_pool_p_values(rows)
    return control_rows + pool_rows


def build_key_scores(plan: Plan, result: ExecutionResult) -> Iterator[ScoreRow]:
    """Yield one row for each victim, verifier and suspect, where other keys are the controls."""
    for key, subjects, transcript_name, ref, other_copy in plan.key_scores:
        if (record := result.get_record(ref)) is None:
            continue
        other = result.get_record(other_copy) if other_copy else None
        for subject, score, p_value, metrics in zip(
            subjects, record["scores"], record["p_values"], record["metrics"], strict=True
        ):
            row = _make_score_row(key, subject, transcript_name, score)
            row["p_value"], row["seconds"], row["metrics"] = p_value, record["seconds"], metrics
            if other:
                row["other_copy_fpr"] = float(is_significant(other["p_values"][0], plan.spec.alpha))
            yield row


def build_monitor_scores(plan: Plan, result: ExecutionResult) -> Iterator[ScoreRow]:
    """Yield each thief's row, and the benign clients' rows once for each transcript length."""
    listed_pools = set()
    for key, thief, ref, clients, client_scores_ref in plan.monitor_scores:
        record = result.get_record(ref)
        if not record or not (scores := record["clients"] or result.get_record(client_scores_ref)):
            continue
        thief_row, *client_rows = _make_monitor_rows(
            key, thief, record, clients, scores, plan.spec.alpha
        )
        thief_row["metrics"] = result.get_metrics(ref)
        yield thief_row
        if (pool := (_get_judge_key(key), thief_row["against"])) not in listed_pools:
            listed_pools.add(pool)
            yield from client_rows


def _make_monitor_rows(
    key: JudgeKey,
    thief: Subject,
    record: ThiefScoresRecord,
    clients: tuple[Client, ...],
    client_scores: ClientScores,
    alpha: float,
) -> list[ScoreRow]:
    """Return the rows of the thief and of the clients, with their p-values and first alarms."""
    checkpoints = record["checkpoints"]
    subjects, scale = [(thief, record["scores"])], []
    pools: defaultdict[str, list[list[float]]] = defaultdict(list)
    for client, scores in zip(clients, client_scores, strict=True):
        if client.role == "scale":
            scale.append(scores)
            continue
        if client.role == "calibration":
            pools[client.kind].append(scores)
        name = f"{client.role}/{client.number}"
        subjects.append((Subject(name, client.role, client_kind=client.kind.value), scores))
    alarms = find_first_alarms(
        np.array([scores for _, scores in subjects]),
        [np.array(pool) for pool in pools.values()],
        np.array(scale),
        alpha,
    )
    rows = []
    for (subject, scores), alarm in zip(subjects, alarms, strict=True):
        rows.append(_make_score_row(key, subject, f"{record['queries']} queries", scores[-1]))
        if alarm >= 0 and subject.role != "calibration":
            rows[-1]["queries_to_alarm"] = checkpoints[alarm]
    _add_pool_p_values(rows)
    return rows


def _add_pool_p_values(rows: list[ScoreRow]) -> None:
    """Give each of `rows` outside a calibration pool its largest p-value over those pools."""
    members = [row for row in rows if row["role"] in CALIBRATION_ROLES]
    suspects = [row for row in rows if row["role"] not in CALIBRATION_ROLES]
    scores = to_rankable_scores(row["score"] for row in suspects)
    p_values_by_pool = [
        compute_p_values(scores, to_rankable_scores(row["score"] for row in pool))
        for pool in group_rows(members, "role", "client_kind").values()
    ]
    for row, p_value in zip(suspects, combine_p_values(p_values_by_pool), strict=True):
        row["p_value"] = float(p_value)


def _make_score_row(
    key: JudgeKey, subject: Subject, against: str | None, score: float | None
) -> ScoreRow:
    theft = subject.theft
    return {
        **key,
        "subject": subject.name,
        "role": subject.role,
        "attack": theft["attack"] if theft else None,
        "thief": theft["thief"] if theft else None,
        "budget": theft["budget"] if theft else None,
        "against": against,
        "score": score,
        "p_value": None,
        "control_scores": None,
        "other_copy_fpr": None,
        "client_kind": subject.client_kind,
        "queries_to_alarm": None,
        "seconds": None,
        "metrics": {},
    }
