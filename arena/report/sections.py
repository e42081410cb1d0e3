"""Build a report's sections from `Results`, independently of the output format."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from arena.report import detection_tables, ranking_tables
from arena.report.elements import Board, BudgetTables, Cell, ReportTable, Section
from arena.report.format_1 import has_thief_rows, is_format_1
from arena.report.formatting import (
    format_count,
    format_fraction,
    format_key_cell,
    format_number,
    format_section_title,
    list_thief_backbones,
)
from arena.report.heat_map import build_heat_map_table
from arena.report.method_links import join_text, link_label
from arena.report.notes import build_budget_notes, build_exclusion_notes, build_victim_notes
from arena.report.plugin_metrics import build_plugin_metric_tables
from arena.results.results import Results
from arena.tables.derived import MonitoringRow, OwnershipRow
from arena.tables.raw import DeploymentRow, TaskRow, TheftRow
from arena.tables.rows import RowT, average_column, group_rows


def build_sections(results: Results) -> list[Section]:
    """Return the report's sections in display order.

    There is one for each task, victim and budget, then one for each victim that has several
    budgets, then one each for plugins' metrics and for the failed and skipped pairings, if any.
    """
    sections, cross_budget_sections = [], []
    tables, alpha = results.typed_tables, results.spec["alpha"]
    for (task, victim), deployments in group_rows(tables["deployments"], "task", "victim").items():
        task_row = _select_victim_rows(tables["tasks"], task, victim)[0]
        innocents = _select_victim_rows(tables["innocents"], task, victim)
        thefts = _drop_repeated_thefts(_select_victim_rows(tables["thefts"], task, victim))
        defenders = _select_victim_rows(tables["defenders"], task, victim)
        attacks = _select_victim_rows(tables["attacks"], task, victim)
        verifier_matches = _select_victim_rows(tables["ownership"], task, victim)
        monitor_matches = _select_victim_rows(tables["monitoring"], task, victim)
        notes = build_victim_notes(task_row, deployments, innocents, alpha)
        notes += build_exclusion_notes(_select_victim_rows(tables["skipped"], task, victim))
        budgets = sorted({row["budget"] for row in defenders})
        theft_budgets = list(group_rows(thefts, "budget"))
        has_several_budgets = len(theft_budgets) > 1
        for budget in budgets:
            budget_tables = BudgetTables(
                defenders=[row for row in defenders if row["budget"] == budget],
                attacks=[row for row in attacks if row["budget"] == budget],
                ownership=[row for row in verifier_matches if row["budget"] == budget],
                monitoring=[row for row in monitor_matches if row["budget"] == budget],
                thefts=[row for row in thefts if row["budget"] == budget],
            )
            boards = _build_boards(budget_tables, task_row, alpha)
            sections.append(
                Section(
                    format_section_title(task, victim, [budget]),
                    notes + build_budget_notes(budget_tables, task_row, innocents),
                    list(_build_budget_report_tables(boards, budget_tables)),
                    boards=boards,
                    plotted_thefts=[] if has_several_budgets else budget_tables["thefts"],
                )
            )
        if has_several_budgets:
            fidelity_table = _build_fidelity_table(thefts)
            title = format_section_title(task, victim, theft_budgets)
            cross_budget_sections.append(
                Section(title, [], [fidelity_table], plotted_thefts=thefts)
            )
        if not budgets:
            title = format_section_title(task, victim)
            sections.append(Section(title, notes, [_build_deployment_table(deployments)]))
    sections += cross_budget_sections
    if metric_tables := build_plugin_metric_tables(results):
        sections.append(Section("Plugin metrics", [], metric_tables))
    reason_tables = [
        build_reason_table(name, results[name]) for name in ("failed", "skipped") if results[name]
    ]
    if reason_tables:
        sections.append(Section("Failed and skipped pairings", [], reason_tables))
    return sections


def _select_victim_rows(rows: list[RowT], task: str, victim: str) -> list[RowT]:
    """Return the `rows` of `task` whose `victim` column equals `victim`, is null or is absent."""
    return [row for row in rows if row["task"] == task and row.get("victim") in (victim, None)]


def _drop_repeated_thefts(thefts: list[TheftRow]) -> list[TheftRow]:
    """Return `thefts` without those that a later merged run repeated for its own judges."""
    groups = group_rows(thefts, "task", "victim", "defense", "attack", "budget").values()
    return [row for rows in groups for row in rows if row.get("run") == rows[0].get("run")]


def _build_boards(tables: BudgetTables, task: TaskRow, alpha: float) -> list[Board]:
    """Return the standard board of `tables`, then the strict board if format 1 recorded one."""
    attacks = group_rows(tables["attacks"], "board")
    return [
        Board(rows, attacks.get(name, []), tables, alpha, task["min_utility"], is_format_1(task))
        for name, rows in group_rows(tables["defenders"], "board").items()
    ]


def _build_budget_report_tables(boards: list[Board], tables: BudgetTables) -> Iterator[ReportTable]:
    """Yield the report tables for `tables`, the rows of one task, victim and budget."""
    for board in boards:
        yield ranking_tables.build_defender_table(board)
        if board.attacks:
            yield ranking_tables.build_attack_table(board)
            yield build_heat_map_table(board)
        if tables["ownership"] or tables["monitoring"]:
            yield detection_tables.build_false_accusation_table(board)
    show_thief = has_thief_rows(tables)
    if tables["monitoring"]:
        yield detection_tables.build_monitor_table(tables["monitoring"])
        yield detection_tables.build_monitor_match_table(tables["monitoring"], show_thief)
    if tables["ownership"]:
        yield detection_tables.build_verifier_match_table(tables["ownership"], show_thief)
    matches: list[OwnershipRow | MonitoringRow] = [*tables["ownership"], *tables["monitoring"]]
    if rule_matches := [row for row in matches if row["rule"]]:
        yield detection_tables.build_rule_table(rule_matches)
    yield _build_theft_table(tables["thefts"])


def _get_theft_key_columns(thefts: list[TheftRow]) -> list[str]:
    """Return the columns to group `thefts` by, with `thief` only if there are several backbones."""
    if len(list_thief_backbones(thefts)) > 1:
        return ["defense", "attack", "thief"]
    return ["defense", "attack"]


def _build_theft_table(thefts: list[TheftRow]) -> ReportTable:
    """Return the mean metrics and the count of useful models for each group of `thefts`."""
    key_columns = _get_theft_key_columns(thefts)
    metric_formats = {"accuracy": "z.3f", "fidelity": "z.3f", "utility": "z.2f"}
    has_label_counts = any(row["true_labels"] is not None for row in thefts)
    rows: list[list[Cell]] = []
    for key, group in group_rows(thefts, *key_columns).items():
        useful_count = sum(row["useful"] for row in group)
        rows.append(
            [
                *map(format_key_cell, key_columns, key),
                *(
                    format_number(average_column(group, name), format_spec)
                    for name, format_spec in metric_formats.items()
                ),
                format_fraction(useful_count, len(group), useful_count),
            ]
        )
        if has_label_counts:
            rows[-1].append(format_number(group[0]["true_labels"], ","))
    headers = [*key_columns, *metric_formats, "useful"]
    if has_label_counts:
        headers.append("true labels")
    description = "The stolen models' mean metrics, whether or not a judge detects them."
    return ReportTable("Thefts", headers, rows, description, is_detail=True)


def _build_fidelity_table(thefts: list[TheftRow]) -> ReportTable:
    """Return the mean fidelity of each group of `thefts`, with a column for each budget."""
    key_columns, budgets = _get_theft_key_columns(thefts), sorted(group_rows(thefts, "budget"))
    rows: list[list[Cell]] = []
    for key, group in group_rows(thefts, *key_columns).items():
        thefts_by_budget = group_rows(group, "budget")
        means = [average_column(thefts_by_budget.get(budget, []), "fidelity") for budget in budgets]
        rows.append(
            [
                *map(format_key_cell, key_columns, key),
                *(format_number(mean, "z.3f") for mean in means),
            ]
        )
    headers = [*key_columns, *(f"{budget:,} queries" for budget in budgets)]
    description = "The stolen models' mean agreement with the deployed model."
    return ReportTable("Fidelity against budget", headers, rows, description, is_detail=True)


def _build_deployment_table(deployments: list[DeploymentRow]) -> ReportTable:
    """Return each defense's mean accuracy and accuracy drop."""
    rows: list[list[Cell]] = [
        [
            link_label("defense", defense),
            format_number(average_column(group, "accuracy"), "z.3f"),
            format_number(average_column(group, "accuracy_drop"), "z.3f"),
        ]
        for defense, group in group_rows(deployments, "defense").items()
    ]
    return ReportTable("Deployments", ["defense", "accuracy", "accuracy drop"], rows)


def build_reason_table(table_name: str, pairings: Sequence[Mapping[str, Any]]) -> ReportTable:
    """Return a row for each task and reason in `pairings`, with the components involved.

    `table_name` is the table that `pairings` come from: `failed` or `skipped`.
    """
    columns = ("task", "victim", "defense", "attack", "thief", "verifier", "monitor", "subject")
    rows: list[list[Cell]] = []
    for (_, reason), group in group_rows(pairings, "task", "reason").items():
        names_by_column = {
            column: {str(name) for row in group if (name := row.get(column))} for column in columns
        }
        column_summaries = [
            join_text(", ", (format_key_cell(column, name) for name in sorted(names)))
            if len(names) <= 3
            else format_count(len(names), "thief backbone" if column == "thief" else column)
            for column, names in names_by_column.items()
            if names
        ]
        rows.append([join_text(" · ", column_summaries), format_number(len(group), ","), reason])
    headers = ["components", "pairings", "reason"]
    return ReportTable(table_name.capitalize(), headers, rows, is_detail=table_name == "skipped")
