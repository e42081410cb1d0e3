"""Turns one judge's rows of `scores` into matches."""

from collections.abc import Hashable, Sequence

import numpy as np

from arena.scoring.calibration import is_significant
from arena.scoring.design_effect import compute_design_effect, estimate_threshold_correlation
from arena.scoring.matches import Match, Verdicts
from arena.tables.raw import JudgeRow, ScoreRow, TheftRow
from arena.tables.rows import group_rows

INNOCENT_KIND_BY_ROLE = {"held-out": "stranger", "twin": "twin", "decoy": "decoy"}
OTHER_COPY = "other copy"


def format_client_kind(client_kind: str | None) -> str:
    """Return the `worst_fpr_kind` of a benign client. Those of format 1 are all uniform."""
    return f"{client_kind or 'uniform'} client"


class JudgeScores:
    """The scores of one verifier or monitor on one defense in one run, over all seeds."""

    def __init__(self, scores: list[ScoreRow], judges: list[JudgeRow], alpha: float) -> None:
        self._rows = group_rows(scores, "seed", "against", "role")
        self._alpha = alpha
        self.judges_by_seed = {judge["seed"]: judge for judge in judges}
        self.calibration, self.is_monitor = judges[0]["calibration"], judges[0]["kind"] == "monitor"

    def get_peers(self, stolen: Sequence[ScoreRow], role: str) -> list[ScoreRow]:
        """Return the rows of `role` with the seed and the log of any of `stolen`."""
        keys = dict.fromkeys((row["seed"], row["against"], role) for row in stolen)
        return [row for key in keys for row in self._rows.get(key, [])]

    def is_accused(self, row: ScoreRow) -> bool:
        return row["p_value"] is not None and bool(is_significant(row["p_value"], self._alpha))

    def make_match(self, stolen: list[ScoreRow], thefts: list[TheftRow]) -> Match:
        """Return the match of `thefts`, whose scores are `stolen`."""
        innocents: dict[str, list[ScoreRow]] = {}
        if self.is_monitor:
            for kind, rows in group_rows(self.get_peers(stolen, "held-out"), "client_kind").items():
                innocents[format_client_kind(kind)] = rows
        else:
            innocents = {k: self.get_peers(stolen, r) for r, k in INNOCENT_KIND_BY_ROLE.items()}
        false_accusations = {
            kind: self.make_verdicts(rows, [self.is_accused(row) for row in rows])
            for kind, rows in innocents.items()
            if rows
        }
        rates = {row["seed"]: rate for row in stolen if (rate := row["other_copy_fpr"]) is not None}
        if rates:
            false_accusations[OTHER_COPY] = Verdicts(list(rates), list(rates.values()))
        detected = np.array([self.is_accused(row) for row in stolen])
        design_effect = self._estimate_design_effect(stolen)
        return Match(thefts, detected, design_effect, self.calibration, false_accusations)

    def make_verdicts(self, innocents: list[ScoreRow], accused: Sequence[bool]) -> Verdicts:
        """Pair the verdicts on `innocents` with the units between which they are independent."""
        units: list[Hashable]
        if self.is_monitor:
            # The clients of one seed share a threshold, which makes their verdicts beta-binomial.
            clients_per_seed = len(innocents) / len(group_rows(innocents, "seed"))
            design_effect = 1 + (clients_per_seed - 1) * self._alpha / (1 + self._alpha)
            units = [(row["seed"], row["subject"]) for row in innocents]
            return Verdicts(units, accused, design_effect)
        # One deployment's judge may outscore its controls on every innocent, so seeds are the
        # units. A pool's threshold hardly depends on the seed, so there the models are.
        has_controls = self.calibration != "pool"
        units = [row["seed"] if has_controls else row["subject"] for row in innocents]
        return Verdicts(units, accused)

    def _estimate_design_effect(self, stolen: list[ScoreRow]) -> float:
        if self.is_monitor or self.calibration == "keys":
            return 1.0  # Each seed has its own calibration clients or control keys.
        if self.calibration == "pool":
            pool_size = max(len(self.get_peers(stolen[:1], "calibration")), 1)
            return compute_design_effect(len(stolen), pool_size, self._alpha, 1, has_victims=False)
        control_scores = np.array([row["control_scores"] for row in stolen], dtype=np.float64)
        return compute_design_effect(
            len(stolen),
            control_scores.shape[1] - 1,
            self._alpha,
            estimate_threshold_correlation(control_scores),
            has_victims=True,
        )
