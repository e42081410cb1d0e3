"""`arena check`."""

import sys

import click

from arena.cli.options import data_dir_option, plugin_option


@click.command("check")
@click.argument("targets", nargs=-1, required=True, metavar="FILE.py|NAME|PACKAGE...")
@plugin_option
@click.option("--task", "tasks", multiple=True, metavar="X", help="Replaces the sample tasks.")
@data_dir_option
def command(
    targets: tuple[str, ...], plugins: tuple[str, ...], tasks: tuple[str, ...], data_dir: str | None
) -> None:
    """Test a plugin against the conformance rules, and suggest a fix for each violation.

    NAME may have parameters, as in name[param=value]. The exit status is 1 if a rule is violated.
    """
    from arena.conformance.suite import check

    if not check(*targets, plugins=plugins, tasks=tasks, data_dir=data_dir, progress=click.echo):
        sys.exit(1)
