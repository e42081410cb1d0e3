"""Merges the matches of later runs into published results."""

import json
import warnings
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, cast

from arena.contracts.errors import InputError
from arena.results.columns import TABLES
from arena.results.merged_ranking import score_merged_tables
from arena.results.results import ENTRANT_COLUMNS, Results
from arena.results.schema import JobsSchema
from arena.tables.raw import RawTables, SkippedRow
from arena.tables.rows import Tables
from arena.tables.spec_keys import DESCRIPTION_KEYS

_get_deployment_key = itemgetter("task", "victim", "defense")
_get_defender_key = itemgetter("task", "victim", "defense", "kind", "judge")
_get_theft_key = itemgetter("task", "victim", "defense", "attack", "budget")
_get_match_key = itemgetter("task", "victim", "defense", "kind", "judge", "attack", "budget")
_get_pairing_key = itemgetter("task", "victim", "thief", *ENTRANT_COLUMNS.values())
DEFAULT_VALUE_COLUMNS = {
    "victims": ("deployments", "victim"),
    "thieves": ("thefts", "thief"),
    "budgets": ("thefts", "budget"),
}
"""For each spec list that defaults to the task's choice, the (table, column) that records it."""


def merge_results(all_results: Sequence[Results], names: Sequence[str]) -> Results:
    """Merge runs of one protocol. If several runs have the same match, the earliest is kept.

    `names` identifies each of `all_results` in errors and warnings.
    """
    first, *later = all_results
    if not later:
        return first
    for results, name in zip(all_results, names, strict=True):
        if results["failed"] or results.partial:
            raise InputError(f"Cannot merge {name}: it has failed jobs. Rerun it to complete them.")
        if differences := find_protocol_differences(first, results):
            raise InputError(
                f"Cannot merge {name} into {names[0]}, whose protocol differs: "
                f"{'; '.join(differences)}."
            )
    tables: RawTables = first.typed_tables.copy()
    runs, merged_results = first.runs, [first]
    for results, name in zip(later, names[1:], strict=True):
        new_tables = _select_new_rows(tables, results.typed_tables)
        if not (new_tables["thefts"] or new_tables["deployments"]):
            warnings.warn(f"{name} adds no match to the results before it.", stacklevel=2)
            continue
        tables = _concatenate_tables(tables, new_tables, run_offset=len(runs))
        runs = runs + results.runs
        merged_results.append(results)
    if len(merged_results) == 1:
        return first
    spec = _merge_specs(merged_results)
    jobs = {key: sum(run["jobs"][key] for run in runs) for key in JobsSchema.model_fields}
    tables["skipped"] = _filter_skipped_rows(tables)
    scored_tables = score_merged_tables(tables, [run["spec"] for run in runs])
    return Results(spec, first.environment | {"runs": runs}, jobs, cast(Tables, scored_tables))


def _merge_specs(all_results: Sequence[Results]) -> dict[str, Any]:
    """Return the first spec with the entrants of all runs. The earliest `only` entry is kept."""
    specs = [results.get_resolved_spec() for results in all_results]
    entrants = {
        key: list(dict.fromkeys(label for spec in specs for label in spec[key]))
        for key in ENTRANT_COLUMNS
    }
    only: dict[str, list[str]] = {}
    for spec in specs:
        only = spec["only"] | only
    return all_results[0].spec | entrants | {"only": only}


def find_protocol_differences(first: Results, other: Results) -> list[str]:
    """Describe each setting, other than the entrants, in which `other` differs from `first`."""
    expected, actual = _get_protocol(first), _get_protocol(other)
    for key, (table_name, column) in DEFAULT_VALUE_COLUMNS.items():
        if (expected[key] is None) != (actual[key] is None):
            expected[key], actual[key] = (
                sorted({row[column] for row in results[table_name]} - {None})
                for results in (first, other)
            )
    if expected["tasks"] == actual["tasks"]:
        for results, protocol in ((first, expected), (other, actual)):
            for row in results["tasks"]:
                metadata = {key: row[key] for key in TABLES["tasks"].columns if key != "notes"}
                metadata["chance"] = round(row["chance"], 5)
                protocol |= {f"{key} of {row['task']}": value for key, value in metadata.items()}
    # `strangers` defaults to the backbones of the victims and the thieves.
    if (expected.get("strangers") is None) != (actual.get("strangers") is None):
        expected["strangers"], actual["strangers"] = (
            sorted({row["backbone"] for row in results["innocents"] if row["victim"] is None})
            for results in (first, other)
        )
    return [
        f"{key} is {json.dumps(actual.get(key))}, not {json.dumps(expected.get(key))}"
        for key in expected | actual
        if expected.get(key) != actual.get(key)
    ]


def get_minor_release(version: str) -> str:
    """Return `version` without its patch number, which changes no recipe or default."""
    return ".".join(version.split(".")[:2])


def _get_protocol(results: Results) -> dict[str, Any]:
    """Return the release and the flattened spec, without entrants, `only` and descriptions."""
    protocol: dict[str, Any] = {"release": get_minor_release(results.environment["arena"])}
    protocol["revision"] = sorted({row.get("revision") for row in results["methods"]} - {None})
    for key, value in results.spec.items():
        if key in (*ENTRANT_COLUMNS, "only", *DESCRIPTION_KEYS):
            continue
        if isinstance(value, dict):
            protocol |= {f"{key}.{name}": item for name, item in value.items()}
        else:
            protocol[key] = sorted(value, key=str) if isinstance(value, list) else value
    return protocol


def _select_new_rows(existing: RawTables, added: RawTables) -> RawTables:
    """Return the rows of the matches that only `added` has, with their thefts and null scores."""
    existing_matches = {
        _get_match_key(row) for row in existing["scores"] if row["role"] == "stolen"
    }
    stolen_scores = [
        row
        for row in added["scores"]
        if row["role"] == "stolen" and _get_match_key(row) not in existing_matches
    ]
    null_keys = {(_get_defender_key(row), row["against"], row.get("run")) for row in stolen_scores}
    null_scores = [
        row
        for row in added["scores"]
        if row["role"] != "stolen"
        and (_get_defender_key(row), row["against"], row.get("run")) in null_keys
    ]
    judge_keys = {(defender, run_index) for defender, _, run_index in null_keys}
    existing_thefts = set(map(_get_theft_key, existing["thefts"]))
    duplicate_thefts = existing_thefts - set(map(_get_theft_key, stolen_scores))
    existing_deployments = set(map(_get_deployment_key, existing["deployments"]))
    existing_methods = {(row["kind"], row["name"]) for row in existing["methods"]}
    return {
        "tasks": [],
        "methods": [
            row for row in added["methods"] if (row["kind"], row["name"]) not in existing_methods
        ],
        "innocents": added["innocents"] if stolen_scores else [],
        "deployments": [
            row
            for row in added["deployments"]
            if _get_deployment_key(row) not in existing_deployments
        ],
        "thefts": [row for row in added["thefts"] if _get_theft_key(row) not in duplicate_thefts],
        "judges": [
            row for row in added["judges"] if (_get_defender_key(row), row.get("run")) in judge_keys
        ],
        "scores": null_scores + stolen_scores,
        "skipped": added["skipped"],
        "failed": [],
    }


def _concatenate_tables(existing: RawTables, added: RawTables, run_offset: int) -> RawTables:
    """Return `existing` followed by `added`, whose `run` indices are shifted by `run_offset`."""
    tables = cast(Tables, existing).copy()
    for name, rows in cast(Tables, added).items():
        if "run" in TABLES[name].columns:
            tables[name] = [{**row, "run": row.get("run", 0)} for row in tables[name]]
            rows = [{**row, "run": run_offset + row.get("run", 0)} for row in rows]
        tables[name] = tables[name] + rows
    return cast(RawTables, tables)


def _filter_skipped_rows(tables: RawTables) -> list[SkippedRow]:
    """Return one row for each skipped pairing that no run evaluated."""
    evaluated = {(*_get_deployment_key(row), "attack", row["attack"]) for row in tables["thefts"]}
    evaluated |= set(map(_get_defender_key, tables["judges"]))
    rows_by_pairing: dict[tuple[Any, ...], SkippedRow] = {}
    for row in tables["skipped"]:
        keys = (
            (*_get_deployment_key(row), kind, row.get(kind)) for kind in ENTRANT_COLUMNS.values()
        )
        if evaluated.isdisjoint(keys):
            rows_by_pairing.setdefault(_get_pairing_key(row), row)
    return list(rows_by_pairing.values())
