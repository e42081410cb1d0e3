"""The `arena` command."""

import warnings
from typing import Any

import click

from arena.cli import answers, check, export, listing, new, report, run, store, verify


class ErrorHandlingGroup(click.Group):
    """Reports an `InputError` as a message with exit status 2, and a warning as one line."""

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(
                f"Warning: {message}", err=True
            )
            try:
                return super().invoke(ctx)
            except ValueError as error:
                from arena.contracts.errors import InputError

                if not isinstance(error, InputError):
                    raise
                click.echo(f"Error: {error}", err=True)
                ctx.exit(2)


@click.group(cls=ErrorHandlingGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="extraction-arena")
def main() -> None:
    """Evaluate model-extraction attacks against defenses, verifiers and monitors.

    Exit status: 0 success, 1 some jobs failed, 2 invalid input.
    """


main.add_command(run.command)
main.add_command(listing.command)
main.add_command(report.command)
main.add_command(answers.command)
main.add_command(new.command)
main.add_command(check.command)
main.add_command(export.command)
main.add_command(verify.command)
main.add_command(store.command)
