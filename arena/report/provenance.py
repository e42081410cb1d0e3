"""Describe a tournament's provenance: its scale, runs, methods and the spec that reproduces it."""

from typing import Any

import tomli_w

from arena.report.elements import ReportTable
from arena.report.formatting import MISSING_TEXT, format_count, format_number
from arena.results.results import ENTRANT_COLUMNS, Results
from arena.tables.raw import MethodRow
from arena.tables.rows import group_rows

REPRODUCE_COMMAND = "arena run spec.toml --out results"


def format_task_names(results: Results) -> str:
    """Return the distinct task names in `results`, without their parameters."""
    return ", ".join(dict.fromkeys(task.partition("[")[0] for task in results.spec["tasks"]))


def format_heading(results: Results, name: str = "") -> str:
    """Return the spec's `title`. Without one, the heading gives `name` or the task names."""
    return results.spec.get("title") or f"Leaderboard: {name or format_task_names(results)}"


def get_purpose(results: Results) -> str:
    """Return the spec's `purpose`, or an empty string if it has none."""
    return results.spec.get("purpose") or ""


def describe_scale(results: Results) -> str:
    """Return the counts of components, seeds and models, and whether any job failed."""
    tables = results.typed_tables
    component_counts = [
        format_count(count, kind)
        for kind in ENTRANT_COLUMNS.values()
        if (count := len(results.list_entrants(kind)))
    ]
    training_sizes = sorted({task["n_owner"] for task in tables["tasks"]} - {0})
    has_trained_victim = any(row["victim"] != "ready-made" for row in tables["deployments"])
    text = f"{', '.join(component_counts)}; {format_count(len(results.spec['seeds']), 'seed')}; "
    text += format_count(len(tables["thefts"]), "stolen model")
    if tables["innocents"]:
        text += f" and {format_count(len(tables['innocents']), 'innocent model')}"
    if has_trained_victim and training_sizes:
        sizes_text = " or ".join(f"{size:,}" for size in training_sizes)
        text += f". Victims train on {sizes_text} examples"
    if tables["failed"]:
        text += ". Some jobs failed or were not run"
    return f"{text}."


def describe_runs(results: Results) -> list[str]:
    """Return each run's environment and job time, and the components that a merged run added."""
    descriptions = []
    for index, run in enumerate(results.runs):
        environment, job_minutes = run["environment"], run["jobs"]["job_seconds"] / 60
        text = (
            f"Extraction Arena {environment['arena']}, Python {environment['python']}, "
            f"{environment['platform']}, {environment['machine']}; "
            f"the jobs took {format_number(job_minutes, ',.1f')} minutes in total."
        )
        if index > 0:
            earlier_specs = [earlier_run["spec"] for earlier_run in results.runs[:index]]
            added_names = ", ".join(
                name
                for key in ENTRANT_COLUMNS
                for name in run["spec"][key] or []
                if all(name not in (spec[key] or []) for spec in earlier_specs)
            )
            text = f"Added by a separately calibrated run: {added_names or 'more matches'}. {text}"
        descriptions.append(text)
    return descriptions


def render_spec_toml(results: Results) -> str:
    """Return the TOML spec that reproduces `results`."""
    return tomli_w.dumps(_remove_nulls(results.get_resolved_spec()))


def _remove_nulls(value: Any) -> Any:
    """Return `value` without nulls, which TOML lacks. An omitted key defaults to null."""
    if isinstance(value, dict):
        return {key: _remove_nulls(item) for key, item in value.items() if item not in (None, {})}
    if isinstance(value, list):
        return [_remove_nulls(item) for item in value if item is not None]
    return value


def build_method_table(results: Results) -> ReportTable:
    """Return each method's summary, citation and departures from its paper, grouped by kind."""
    kind_order = ("defense", "attack", "evasion", "verifier", "monitor")
    methods_by_kind: dict[str, list[MethodRow]] = {kind: [] for kind in kind_order}
    methods_by_kind |= group_rows(results.typed_tables["methods"], "kind")
    rows = [
        [
            " ".join(filter(None, [method["name"], method.get("revision")])),
            kind,
            method["summary"],
            method["citation"] or MISSING_TEXT,
            method["departures"] or MISSING_TEXT,
        ]
        for kind, methods in methods_by_kind.items()
        for method in methods
    ]
    headers = ["name", "kind", "summary", "citation", "departures"]
    return ReportTable("Methods", headers, rows, is_detail=True)
