"""`arena new`."""

import click


@click.command("new")
@click.argument("kind")
@click.argument("name")
@click.option("--package", is_flag=True, help="Generate an installable package in NAME/.")
def command(kind: str, name: str, package: bool) -> None:
    """Generate a working plugin, NAME.py, from a template.

    KIND is defense, attack, evasion, verifier or monitor.
    """
    from arena.scaffold.generator import list_next_commands, new

    path = new(kind, name, package=package)
    click.echo(f"Wrote {path}. Next:")
    for next_command in list_next_commands(kind, name, package):
        click.echo(f"  {next_command}")
