"""Collect the data of a heat map cell's dialog: metrics, scores, thresholds and ROC curves.

`templates/match.js` loads the records of one heat map row at a time. It rounds no number.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NotRequired, TypeAlias, TypedDict

import numpy as np

from arena.report.detection_tables import (
    ACCEPTANCE_COLUMNS_BY_HEADER,
    FPR_COLUMNS_BY_HEADER,
    select_measured_columns,
)
from arena.report.elements import HeatMapCell
from arena.report.format_1 import is_format_1
from arena.report.formatting import format_interval, format_number, format_percent
from arena.report.rounding import format_rounded
from arena.scoring.calibration import Floats, compute_threshold, is_significant, to_rankable_scores
from arena.scoring.detection_metrics import compute_auc
from arena.tables.column_types import JudgeKind
from arena.tables.raw import RawTables, ScoreRow, TheftRow
from arena.tables.rows import group_rows

ROLE_LABELS = {
    "calibration": "pool: strangers",
    "calibration-twin": "pool: twins",
    "calibration-decoy": "pool: decoys",
    "held-out": "strangers",
    "twin": "twins",
    "decoy": "decoys",
    "copy": "exact copy",
}
"""The label of each role that a verifier scores, in display order."""
ROC_NEGATIVE_ROLES = {
    "verifier": {"strangers": "held-out", "twins": "twin"},
    "monitor": {"benign clients": "held-out"},
}
MIN_ROC_POOL_SIZE = 4
"""With n innocents a seed, a random score has a TPR of 1 / (n + 1) at an FPR of 0."""
RATE_COLUMNS = {
    "verifier": {"TPR": "tpr"} | FPR_COLUMNS_BY_HEADER,
    "monitor": {"rejected": "rejected", "completeness": "benign_accepted"}
    | ACCEPTANCE_COLUMNS_BY_HEADER,
}
"""For each kind of judge, the label and the column of each rate that the dialog shows."""
_DEFENSE_KEY_COLUMNS = ("task", "victim", "defense")
_MATCH_KEY_COLUMNS = (*_DEFENSE_KEY_COLUMNS, "attack", "budget")
_NULL_KEY_COLUMNS = (*_DEFENSE_KEY_COLUMNS, "kind", "judge", "run", "seed", "against")
NullKey: TypeAlias = tuple[object, ...]
"""The values of `_NULL_KEY_COLUMNS`."""


class TheftRecord(TypedDict):
    """One stolen model. The optional keys are present if a judge gave it a p-value."""

    seed: int
    thief: str | None
    accuracy: str
    fidelity: str
    utility: str
    p: NotRequired[str]
    accused: NotRequired[bool]
    score: NotRequired[float | None]
    threshold: NotRequired[float | None]
    """The value that `score` must exceed for an accusation; None if it is not finite."""
    controls: NotRequired[list[float | None]]
    """Under the control test, its scores by the other deployments."""
    by_keys: NotRequired[bool]
    """Set if the controls are other keys, whose scores the results do not keep."""
    null_index: NotRequired[int]
    """The index of the innocents' scores by the same judge in `RowRecord.nulls`."""


class RocRecord(TypedDict):
    """A ROC curve: its legend entry, and its (FPR, TPR) vertices."""

    label: str
    vertices: list[list[float]]


class MatchRecord(TypedDict):
    """The contents of one dialog."""

    kind: JudgeKind | None
    metrics: list[tuple[str, str]]
    """Pairs of a label and a formatted value."""
    thefts: list[TheftRecord]
    roc: list[RocRecord]


class RowRecord(TypedDict):
    """The dialogs of one heat map row, with None for a pairing that was not evaluated."""

    matches: list[MatchRecord | None]
    nulls: list[dict[str, list[float | None]]]
    """The scores of the subjects other than thieves, by group label. The matches share them."""


def compute_roc_curve(stolen_scores: Floats, innocent_scores: Floats) -> list[list[float]]:
    """Return the ROC curve's (FPR, TPR) vertices. The area under it is the reported AUC.

    `stolen_scores[i]` is compared only with the row `innocent_scores[i]`, because the scale of the
    scores differs between victims.
    """
    fpr_before_ties = (innocent_scores > stolen_scores[:, None]).mean(1)
    fpr_after_ties = (innocent_scores >= stolen_scores[:, None]).mean(1)
    fpr = np.unique([0, 1, *fpr_before_ties, *fpr_after_ties])[:, None]
    # A tie with innocent scores gives a sloped segment; otherwise the curve has a vertical step.
    tie_widths = np.maximum(fpr_after_ties - fpr_before_ties, 1e-12)
    detections = np.clip((fpr - fpr_before_ties) / tie_widths, 0, 1)
    left_tpr, right_tpr = detections.mean(1), np.where(fpr >= fpr_after_ties, 1, detections).mean(1)
    vertices = np.stack([fpr[:, 0], left_tpr, fpr[:, 0], right_tpr], axis=1).reshape(-1, 2).round(4)
    return [list(vertex) for vertex in dict.fromkeys(map(tuple, vertices.tolist()))]


def _get_scores(rows: Iterable[ScoreRow]) -> Floats:
    return to_rankable_scores(row["score"] for row in rows)


def _round_score(score: float) -> float | None:
    """Return `score` rounded to 6 significant digits, or None if it is not finite."""
    return float(format_rounded(score, ".6g")) if math.isfinite(score) else None


def _make_key(row: Mapping[str, object], columns: tuple[str, ...]) -> tuple[object, ...]:
    return tuple(row[column] for column in columns)


class MatchDetails:
    """Builds the records of the dialogs of a page."""

    def __init__(self, tables: RawTables, alpha: float) -> None:
        self.alpha = alpha
        self._format_1_tasks = {row["task"] for row in tables["tasks"] if is_format_1(row)}
        score_rows: list[ScoreRow] = [{"run": 0, **row} for row in tables["scores"]]
        innocent_rows = [row for row in score_rows if row["role"] != "stolen"]
        self._null_scores = {
            key: {
                group: _get_scores(group_members)
                for group, group_members in group_rows(rows, "role", "client_kind").items()
            }
            for key, rows in group_rows(innocent_rows, *_NULL_KEY_COLUMNS).items()
        }
        self._stolen_rows = group_rows(score_rows, *_MATCH_KEY_COLUMNS, "kind", "judge")
        self._thefts = group_rows(tables["thefts"], *_MATCH_KEY_COLUMNS)

    def build_row(self, cells: Sequence[HeatMapCell | None], is_strict: bool) -> RowRecord:
        """Return the records of `cells`, which are one row of a heat map."""
        null_indices: dict[NullKey, int] = {}
        matches = [
            self._build_match(cell, is_strict, null_indices) if cell else None for cell in cells
        ]
        return {"matches": matches, "nulls": list(map(self._build_null_record, null_indices))}

    def _build_match(
        self, cell: HeatMapCell, is_strict: bool, null_indices: dict[NullKey, int]
    ) -> MatchRecord:
        """Return the record of `cell`, and add the keys of its nulls to `null_indices`."""
        match, kind = cell.row, cell.judge_kind
        match_key = _make_key(match, _MATCH_KEY_COLUMNS)
        stolen_rows = self._stolen_rows.get((*match_key, kind, cell.judge), []) if kind else []
        # `cell.thief` is None for a match that includes every backbone.
        stolen_rows = [row for row in stolen_rows if cell.thief in (None, row["thief"])]
        run_index = stolen_rows[0]["run"] if stolen_rows else match.get("run", 0)
        is_strict = is_strict and kind == "verifier"
        score_rows = {(row["seed"], row["thief"]): row for row in stolen_rows}
        thefts = [
            self._build_theft_record(row, score_rows.get((row["seed"], row["thief"])), is_strict)
            for row in self._thefts.get(match_key, [])
            if row.get("run", 0) == run_index and cell.thief in (None, row["thief"])
        ]
        for theft in thefts:
            if "p" in theft:
                null_key = _make_key(score_rows[theft["seed"], theft["thief"]], _NULL_KEY_COLUMNS)
                theft["null_index"] = null_indices.setdefault(null_key, len(null_indices))
        roc_curves = []
        if kind is None:
            metrics = {"uncaught utility": format_number(cell.uncaught_utility)}
        else:
            prefix = "strict_" if is_strict else ""
            metrics = {"uncaught utility": format_interval(match, f"{prefix}uncaught_utility")}
            columns = {label: prefix + column for label, column in RATE_COLUMNS[kind].items()}
            for label, column in select_measured_columns(columns, [match]).items():
                metrics[label] = format_percent(match, column)
            for label, role in ROC_NEGATIVE_ROLES[kind].items():
                if curve := self._build_roc_record(stolen_rows, label, role):
                    roc_curves.append(curve)
        return {
            "kind": kind,
            "metrics": [(label, str(value)) for label, value in metrics.items()],
            "thefts": thefts,
            "roc": roc_curves,
        }

    def _build_theft_record(
        self, theft: TheftRow, score_row: ScoreRow | None, is_strict: bool
    ) -> TheftRecord:
        """Return the record of `theft`, with the judge's verdict if `score_row` has a p-value."""
        record: TheftRecord = {
            "seed": theft["seed"],
            "thief": theft["thief"],
            "accuracy": format_rounded(theft["accuracy"], "z.3f"),
            "fidelity": format_rounded(theft["fidelity"], "z.3f"),
            "utility": format_rounded(theft["utility"], "z.2f"),
        }
        if score_row is None:
            return record
        columns: Mapping[str, Any] = score_row
        p_value = columns["strict_p_value" if is_strict else "p_value"]
        if p_value is None:
            return record
        if (control_scores := score_row["control_scores"]) is None:
            if not (pools := self._get_calibration_pools(score_row, is_strict)):
                record["by_keys"] = True
        else:
            # The victim's own entry is null, so it sorts first, with those that have no score.
            pools = [np.sort(to_rankable_scores(control_scores))[1:]]
            record["controls"] = [x if math.isfinite(x) else None for x in pools[0].tolist()]
        record["p"] = format_rounded(p_value, ".3f")
        record["accused"] = bool(is_significant(p_value, self.alpha))
        record["score"] = _round_score(_get_scores([score_row])[0])
        record["threshold"] = _round_score(compute_threshold(pools, self.alpha))
        return record

    def _get_null_scores(self, stolen_row: ScoreRow) -> dict[tuple[str, str | None], Floats]:
        """Return the scores that `stolen_row` is compared with, by role and client kind."""
        return self._null_scores.get(_make_key(stolen_row, _NULL_KEY_COLUMNS), {})

    def _get_calibration_pools(self, stolen_row: ScoreRow, is_strict: bool) -> list[Floats]:
        """Return the scores of each pool that decided the verdict on `stolen_row`."""
        # Format 1 has a pool of twins that only its strict board uses.
        uses_all_pools = is_strict or stolen_row["task"] not in self._format_1_tasks
        return [
            scores
            for (role, _), scores in self._get_null_scores(stolen_row).items()
            if role == "calibration" or (uses_all_pools and role.startswith("calibration-"))
        ]

    def _get_group_label(self, null_key: NullKey, role: str, client_kind: str | None) -> str:
        """Return the label of the scores at `null_key` with `role` and `client_kind`."""
        keys = dict(zip(_NULL_KEY_COLUMNS, null_key, strict=True))
        if keys["kind"] == "monitor":
            client_kind = client_kind or "uniform"
            return f"pool: {client_kind}" if role == "calibration" else f"{client_kind} clients"
        if role == "calibration-twin" and keys["task"] in self._format_1_tasks:
            return "strict board's pool"
        return ROLE_LABELS.get(role, role)

    def _build_null_record(self, null_key: NullKey) -> dict[str, list[float | None]]:
        """Return the innocents' scores at `null_key` by label, in the order of `ROLE_LABELS`."""
        groups = self._null_scores.get(null_key, {})
        roles = list(dict.fromkeys([*ROLE_LABELS, *(role for role, _ in groups)]))
        return {
            self._get_group_label(null_key, *group): list(map(_round_score, groups[group].tolist()))
            for group in sorted(groups, key=lambda group: roles.index(group[0]))
        }

    def _build_roc_record(
        self, stolen_rows: list[ScoreRow], label: str, role: str
    ) -> RocRecord | None:
        """Return the ROC curve against `role`; None if its pools are too small or unequal."""
        pools = [
            np.concatenate(
                [[], *(x for group, x in self._get_null_scores(row).items() if group[0] == role)]
            )
            for row in stolen_rows
        ]
        if len(set(map(len, pools))) != 1 or len(pools[0]) < MIN_ROC_POOL_SIZE:
            return None
        stolen, innocent = _get_scores(stolen_rows), np.array(pools)
        auc = compute_auc(stolen[:, None], innocent)
        return {
            "label": f"against {label}, AUC {format_number(auc)}",
            "vertices": compute_roc_curve(stolen, innocent),
        }
