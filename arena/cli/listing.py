"""`arena list`."""

import json

import click

from arena.cli.options import plugin_option


@click.command("list")
@click.argument("kind", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print all metadata as JSON.")
@click.option("--markdown", is_flag=True, help="Print the methods as a Markdown table.")
@plugin_option
def command(kind: str | None, as_json: bool, markdown: bool, plugins: tuple[str, ...]) -> None:
    """List the installed components; with a KIND, such as defenses, their parameters too."""
    from tabulate import tabulate

    from arena.catalog import components, render_methods_page

    rows = components(kind, plugins)
    if as_json:
        click.echo(json.dumps(rows, indent=2))
    elif markdown:
        click.echo(render_methods_page(rows), nl=False)
    elif kind is None:
        cells = [[row["kind"], row["name"], row["summary"]] for row in rows]
        click.echo(tabulate(cells, headers=("kind", "name", "summary")))
    else:
        for row in rows:
            click.echo(f"{row['name']}: {row['summary']}")
            for parameter in row["parameters"]:
                default = "(required)" if parameter["required"] else parameter["default"]
                click.echo(f"    {parameter['name']}={default}  {parameter['description']}")
