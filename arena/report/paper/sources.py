"""The result tables as sources of metrics, with one value for each combination of key columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from arena.report.paper.labels import LABEL_COLUMNS, Parameter, list_parameters
from arena.results.columns import TABLES
from arena.results.results import Results
from arena.scoring.intervals import BoundedSample, Estimate, estimate_student_mean
from arena.tables.rows import Row, group_rows

Value: TypeAlias = Estimate | str | None

DEPLOYMENT_KEYS = ("task", "victim", "defense")
THEFT_KEYS = ("attack", "thief", "budget")
RANKING_TABLES = ("defenders", "attacks")
METRIC_LOG_TABLES = ("deployments", "thefts", "judges", "scores")
"""The tables with a row for each seed, in which plugins log metrics."""
NON_METRIC_COLUMNS = frozenset(
    {
        "seed",
        "run",
        "kind",
        "judge",
        "subject",
        "metrics",
        "control_scores",
        "against",
        "client_kind",
    }
)
BUILTIN_COLUMNS = frozenset(column for table in TABLES.values() for column in table.columns)
BOUNDED_COLUMNS = frozenset({"utility", "useful", "p_value", "other_copy_fpr"})
"""The columns of per-seed tables whose means get the interval of a rate."""


class Metric(NamedTuple):
    """The column `column` of `source`, or an entry of that name in its rows' `metrics`."""

    source: "Source"
    column: str
    is_logged: bool = False

    def compute_value(self, keys: Mapping[str, Any]) -> Value:
        """Return the value at `keys`. In a per-seed table, it is the mean over seeds."""
        rows = self.source.get_rows(keys)
        if self.source.table in METRIC_LOG_TABLES:
            return self._estimate_mean(self.list_seed_values(rows))
        value = rows[0].get(self.column) if rows else None
        if value is None or isinstance(value, str):
            return value
        return Estimate(value, *(rows[0].get(f"{self.column}_{end}") for end in ("low", "high")))

    def list_seed_values(self, rows: Sequence[Row]) -> list[float]:
        """Return the mean of each seed's values in `rows`, for the seeds that have any."""
        values_by_seed: dict[int, list[float]] = {}
        for row in rows:
            value = (row.get("metrics") or {} if self.is_logged else row).get(self.column)
            if value is not None:
                values_by_seed.setdefault(row["seed"], []).append(value)
        return list(map(fmean, values_by_seed.values()))

    def _estimate_mean(self, values: list[float]) -> Estimate | None:
        if not values:
            return None
        limits = -math.inf, math.inf
        if not self.is_logged:
            if self.column in BOUNDED_COLUMNS:
                return BoundedSample(np.array(values)).estimate_mean()
            if self.column == "accuracy_drop":
                limits = -1.0, 1.0
            elif self.column in ("accuracy", "fidelity") and 0 <= min(values) <= max(values) <= 1:
                limits = 0.0, 1.0
        return estimate_student_mean(np.array(values), limits)


@dataclass(eq=False)
class Source:
    """Rows of the results table `table`, grouped by `key_columns`."""

    table: str
    key_columns: tuple[str, ...]
    rows: list[Row]
    metrics: dict[str, Metric] = field(default_factory=dict)
    """Its own metrics, and those of the sources that its keys determine, by name."""

    @cached_property
    def groups(self) -> dict[tuple[Any, ...], list[Row]]:
        """The rows by key. Where merged runs repeat a key, those of the earliest run."""
        return {
            key: [row for row in rows if row.get("run") == rows[0].get("run")]
            for key, rows in group_rows(self.rows, *self.key_columns).items()
        }

    @cached_property
    def parameters(self) -> list[Parameter]:
        """The parameters that are written in its labels."""
        parameters = (
            parameter
            for index, column in enumerate(self.key_columns)
            if column in LABEL_COLUMNS
            for label in dict.fromkeys(key[index] for key in self.groups)
            for parameter in list_parameters(column, label or "")
        )
        return list(dict.fromkeys(parameters))

    @cached_property
    def logged_names(self) -> list[str]:
        return sorted({name for row in self.rows for name in row.get("metrics") or ()})

    def get_rows(self, keys: Mapping[str, Any]) -> list[Row]:
        return self.groups.get(tuple(keys[column] for column in self.key_columns), [])

    def list_keys(self) -> list[dict[str, Any]]:
        return [dict(zip(self.key_columns, key, strict=True)) for key in self.groups]

    def list_metric_columns(self) -> list[str]:
        """Return the built-in columns other than keys, interval bounds and per-seed text."""
        row_columns = dict.fromkeys(self.rows[0] if self.rows else ())
        return [
            column
            for column in row_columns
            if column not in NON_METRIC_COLUMNS and column not in self.key_columns
            if not column.endswith(("_low", "_high"))
            if self.table not in METRIC_LOG_TABLES
            or not any(isinstance(row.get(column), str) for row in self.rows)
        ]


def build_sources(results: Results) -> list[Source]:
    """Return the non-empty sources of `results`: the coarsest first, and the rankings last."""
    deployments = Source("deployments", DEPLOYMENT_KEYS, results["deployments"])
    thefts = Source("thefts", (*DEPLOYMENT_KEYS, *THEFT_KEYS), results["thefts"])
    judges, matches, scores = [], [], []
    parents = {thefts: [deployments]}
    for kind, table in (("verifier", "ownership"), ("monitor", "monitoring")):
        judge_keys, match_keys = (*DEPLOYMENT_KEYS, kind), (*DEPLOYMENT_KEYS, kind, *THEFT_KEYS)
        judge_rows, score_rows = (
            [row | {kind: row["judge"]} for row in results[name] if row["kind"] == kind]
            for name in ("judges", "scores")
        )
        stolen_rows = [row for row in score_rows if row["role"] == "stolen"]
        for row in stolen_rows:
            row["against"] = None  # The theft determines it, and it may differ between seeds.
        judges.append(Source("judges", judge_keys, judge_rows))
        matches.append(Source(table, match_keys, results[table]))
        scores.append(Source("scores", (*match_keys, "role", "client_kind", "against"), score_rows))
        parents[judges[-1]] = [deployments]
        stolen_scores = Source("scores", match_keys, stolen_rows)
        match_parents = [thefts, judges[-1], stolen_scores, deployments]
        if not any(row["thief"] for row in results[table]):  # Format 1 pools the thief backbones.
            match_parents = list(map(_pool_thieves, match_parents))
        parents[matches[-1]] = match_parents
    rankings = [
        Source(
            "defenders", (*DEPLOYMENT_KEYS, "judge", "budget", "board"), _list_defenders(results)
        ),
        Source("attacks", ("task", "victim", "attack", "budget", "board"), results["attacks"]),
    ]
    sources = [deployments, thefts, *judges, *matches, *scores, *rankings]
    tables_by_logged_name: dict[str, set[str]] = {}
    for source in sources:
        for name in source.logged_names:
            tables_by_logged_name.setdefault(name, set()).add(source.table)
    for source in sources:
        for owner in (source, *parents.get(source, ())):
            for column in owner.list_metric_columns():
                source.metrics.setdefault(column, Metric(owner, column))
            for name in owner.logged_names:
                is_unique = len(tables_by_logged_name[name]) == 1 and name not in BUILTIN_COLUMNS
                unique_name = name if is_unique else f"{owner.table}.metrics.{name}"
                source.metrics[unique_name] = Metric(owner, name, is_logged=True)
    return [source for source in sources if source.rows]


def _pool_thieves(source: Source) -> Source:
    key_columns = tuple(column for column in source.key_columns if column != "thief")
    return Source(source.table, key_columns, source.rows)


def _list_defenders(results: Results) -> list[Row]:
    """Return the `defenders` rows, with a suffix on a monitor that has a verifier's label."""
    rows = results["defenders"]
    verifiers = {row["judge"] for row in rows if row["kind"] == "verifier"}
    return [
        row | {"judge": f"{row['judge']} (monitor)"}
        if row["kind"] == "monitor" and row["judge"] in verifiers
        else row
        for row in rows
    ]
