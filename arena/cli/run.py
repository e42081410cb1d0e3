"""`arena run`."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from arena.cli.options import (
    data_dir_option,
    device_option,
    plugin_option,
    store_option,
    workers_option,
)

if TYPE_CHECKING:
    from arena.planning.call_estimates import CallEstimate
    from arena.tournament import Tournament


@click.command("run")
@click.argument("spec", required=False, metavar="[PRESET | SPEC.toml]")
@click.option(
    "--out", default="arena-results", show_default=True, metavar="DIR", help="The output directory."
)
@store_option
@data_dir_option
@plugin_option
@click.option("--task", "tasks", multiple=True, metavar="X")
@click.option("--victim", "victims", multiple=True, metavar="X", help="A victim's backbone.")
@click.option("--thief", "thieves", multiple=True, metavar="X", help="A thief's backbone.")
@click.option("--defense", "defenses", multiple=True, metavar="X")
@click.option("--attack", "attacks", multiple=True, metavar="X[+X]")
@click.option("--verifier", "verifiers", multiple=True, metavar="X")
@click.option("--monitor", "monitors", multiple=True, metavar="X")
@click.option("--budget", "budgets", multiple=True, type=int, metavar="N")
@click.option("--seed", "seeds", multiple=True, type=int, metavar="N")
@click.option(
    "--join", metavar="RESULTS", help="Run only the matches that RESULTS lack, and merge them."
)
@click.option(
    "--answers", metavar="FILE", help="Read every model's answers from FILE: no training."
)
@device_option
@workers_option
@click.option("--scheduler", metavar="ADDRESS", help="Run the jobs on this Dask cluster.")
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), metavar="S", help="Seconds per job."
)
@click.option(
    "--dry-run", is_flag=True, help="Print the pending downloads, else pairings, jobs and calls."
)
def command(
    spec: str | None,
    out: str,
    workers: int | None,
    timeout: float | None,
    dry_run: bool,
    **options: Any,
) -> None:
    """Run a tournament (by default the quick preset) and print its leaderboards.

    X is name or name[param=value,...]; `arena list` shows the names. An option from --task to
    --seed may be repeated, and replaces the spec's list. '' selects no attack, verifier or monitor.
    """
    from arena.api import plan
    from arena.cli.progress import display_progress
    from arena.contracts.download import DownloadRequiredError
    from arena.report.formats.terminal import render_terminal
    from arena.run_outputs import FAILURE_LOG_NAME, choose_output_directory
    from arena.tournament import Interrupted

    overrides: dict[str, Any] = {
        key: [item for item in value if item != ""] if isinstance(value, tuple) else value
        for key, value in options.items()
        if value
    }
    try:
        tournament = plan(spec, download=not dry_run, **overrides)
    except DownloadRequiredError as error:
        click.echo(f"{error}\n\nNothing was downloaded. Pairings are listed once the files exist.")
        return
    if dry_run:
        click.echo(_format_plan(tournament))
        return
    # Batch schedulers stop a run with SIGTERM, which must save partial results as SIGINT does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with display_progress() as progress:
            results = tournament.play(out=out, workers=workers, timeout=timeout, progress=progress)
    except Interrupted as interruption:
        results = interruption.results
    click.echo(render_terminal(results))
    job_counts = results.runs[-1]["jobs"]
    click.echo(
        f"\n{job_counts['run']} jobs run ({job_counts['trained']} models trained), "
        f"{job_counts['cached']} cached, {job_counts['failed']} failed; "
        f"{len(results['skipped'])} pairings skipped."
        f"\nAll leaderboards: {choose_output_directory(results, Path(out))}"
    )
    if job_counts["failed"]:
        click.echo(f"Tracebacks: {Path(out) / FAILURE_LOG_NAME}")
    if results["failed"]:
        sys.exit(1)


def _format_plan(tournament: "Tournament") -> str:
    from arena.report.elements import ReportTable
    from arena.report.formats.terminal import format_grid
    from arena.report.sections import build_reason_table
    from arena.tables.rows import group_rows

    key_columns = ("task", "victim", "defense")
    thefts = group_rows(tournament.pairings, *key_columns)
    judges = group_rows(tournament.judges, *key_columns)
    rows = [
        [
            *key,
            ", ".join(dict.fromkeys(row["attack"] for row in thefts.get(key, []))),
            ", ".join(dict.fromkeys(row["judge"] for row in judges.get(key, []))),
            str(len(thefts.get(key, []))),
        ]
        for key in thefts | judges
    ]
    headers = [*key_columns, "attacks", "judges", "thefts"]
    sections = [format_grid(ReportTable("Pairings", headers, rows))]
    if tournament.skipped:
        skipped_table = build_reason_table("skipped", tournament.skipped)
        sections.append("Skipped:\n" + format_grid(skipped_table))
    summary = "{to_train} models to train, of {models}; {to_run} jobs to run, of {jobs}."
    sections.append(summary.format(**tournament.count()))
    return "\n\n".join([*sections, *map(_format_call_estimate, tournament.estimate_calls())])


def _format_call_estimate(estimate: "CallEstimate") -> str:
    from arena.planning.call_estimates import describe_exceeded_cap

    min_calls, upper_bound = estimate["min_calls"], estimate["upper_bound"]
    count = f"exactly {min_calls:,}"
    if min_calls < upper_bound:
        count = f"at least {min_calls:,}, upper bound {upper_bound:,}"
    text = (
        f"Real calls to {estimate['victim']}, in rows and without retries: {count}. "
        f"Earlier runs made {estimate['earlier_calls']:,}."
    )
    if message := describe_exceeded_cap(estimate):
        return f"{text}\nThe run would be refused. {message}"
    return text
