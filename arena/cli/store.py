"""`arena store`."""

import click

from arena.cli.options import store_option


@click.group("store")
def command() -> None:
    """Show or reduce the disk usage of the job store, which is only a cache."""


@command.command("info")
@store_option
def show_usage(store: str | None) -> None:
    """Show the store's path, job count and size."""
    from rich.filesize import decimal

    from arena.cache.store import Store

    cache = Store(store)
    job_count, byte_count = cache.usage()
    click.echo(f"{cache.root}: {job_count:,} jobs, {decimal(byte_count)}")


@command.command("prune")
@store_option
@click.option(
    "--days",
    default=7.0,
    type=click.FloatRange(0),
    show_default=True,
    help="Keep the jobs used within this many days.",
)
@click.option("--all", "remove_all", is_flag=True, help="Remove every job.")
def prune_jobs(store: str | None, days: float, remove_all: bool) -> None:
    """Remove the jobs that no run has used within --days, and all corrupt entries."""
    from rich.filesize import decimal

    from arena.cache.store import Store

    cache = Store(store)
    removed_jobs, removed_bytes = cache.prune(0 if remove_all else days)
    remaining = cache.usage()
    click.echo(
        f"Removed {removed_jobs:,} jobs, {decimal(removed_bytes)}. "
        f"Remaining: {remaining.jobs:,}, {decimal(remaining.bytes)}."
    )
    if remaining.jobs and not removed_jobs:
        click.echo(f"All were used in the last {days:g} days; --days N or --all removes more.")
