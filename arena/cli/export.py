"""`arena export`."""

from typing import Any

import click

from arena.cli.options import add_replanning_options


@click.command("export")
@click.argument("results")
@click.option("--defense", required=True, metavar="X", help="One of the results' defenses.")
@click.option("--verifier", metavar="X", help="Tests suspects, with `arena verify --guard`.")
@click.option("--monitor", metavar="X", help="Checks clients, with Guard.check_client.")
@click.option("--out", required=True, metavar="DIR", help="A new directory for the guard.")
@click.option("--task", metavar="X", help="Required if the results have several.")
@click.option("--victim", metavar="X", help="Required if the results have several.")
@click.option("--budget", type=int, metavar="N", help="The queries kept for each client.")
@click.option("--alpha", type=float, help="The false-positive rate. Default: the results'.")
@add_replanning_options
def command(out: str, **options: Any) -> None:
    """Deploy a defense of RESULTS with a new, secret key, and write it as a guard.

    In Python, arena.Guard.load(DIR) then answers queries, checks clients and tests suspects.
    """
    from arena.guard.export import export_guard

    description = export_guard(out=out, **options)
    click.echo(
        f"Wrote the guard {out}. Its answers score {description['accuracy']:.4f} on the test "
        f"split, and the undefended model's {description['undefended_accuracy']:.4f}.\n"
        "Keep it secret and back it up: its key cannot be generated again."
    )
