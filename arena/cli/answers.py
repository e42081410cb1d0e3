"""`arena answers`."""

from typing import Any

import click

from arena.cli.options import add_replanning_options


@click.command("answers")
@click.argument("results")
@click.option("--out", required=True, metavar="FILE", help="The safetensors file to write.")
@click.option("--defense", "defenses", multiple=True, metavar="X", help="Default: all of them.")
@click.option(
    "--field", "fields", multiple=True, metavar="label|probs|embedding", help="Default: all three."
)
@add_replanning_options
def command(
    results: str, out: str, defenses: tuple[str, ...], fields: tuple[str, ...], **options: Any
) -> None:
    """Export the answers of every model of RESULTS to the probes.

    With them, `arena run --join RESULTS --answers FILE` adds a verifier without any training.
    """
    from arena.results.results import Results

    artifacts = Results.load(results).open_artifacts(**options)
    artifacts.export_answers(out, defenses=defenses, fields=fields)
    click.echo(f"Wrote {out}")
