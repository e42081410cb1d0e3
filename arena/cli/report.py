"""`arena report`."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

TABLE_OPTIONS = ("rows", "columns", "intervals", "digits", "no_bold", "highest", "lowest")
LIST_OPTIONS = ("metric", "rows", "columns", "series", "highest", "lowest")


@click.command("report")
@click.argument("results", nargs=-1, required=True)
@click.option(
    "--format",
    "format",
    metavar="FORMAT",
    help="md (default), csv, latex, bib; for the whole report also html (a static site), json (the "
    "merged results), xz (the same, compressed) and spec (the TOML that reproduces them); for a "
    "figure pdf (default), svg, png, latex or bib.",
)
@click.option("--out", metavar="DIR", help="The output directory. Default: print the main file.")
@click.option("--metric", multiple=True, metavar="NAME,...", help="The values to show, e.g. auc.")
@click.option("--where", multiple=True, metavar="KEY=VALUE,...", help="Keep only these rows.")
@click.option("--name", nargs=2, multiple=True, metavar="LABEL TEXT", help="A display name.")
@click.option("--table", metavar="NAME", help="The results table to read, e.g. defenders.")
@click.option("--rows", multiple=True, metavar="KEY,...", help="The keys of a row.")
@click.option("--columns", multiple=True, metavar="KEY,...", help="The keys to pivot on.")
@click.option("--intervals", is_flag=True, help="Show 95% intervals in a table.")
@click.option("--digits", type=int, metavar="N", help="The number of decimals.")
@click.option("--highest", multiple=True, metavar="METRIC", help="Its highest value is bold.")
@click.option("--lowest", multiple=True, metavar="METRIC", help="Its lowest value is bold.")
@click.option("--no-bold", is_flag=True, help="Do not mark the best values.")
@click.option("--x", metavar="KEY", help="Plot --metric against a swept parameter or budget.")
@click.option("--series", multiple=True, metavar="KEY,...", help="The keys of a figure's line.")
@click.option("--stem", metavar="NAME", help="The file name. Default: table or figure.")
def command(results: tuple[str, ...], format: str | None, out: str | None, **options: Any) -> None:
    """Render the leaderboards of a results.json or results.json.xz, or of its directory.

    Several RESULTS of one protocol are merged; pass the published one first. For a directory of
    tournament directories, all are rendered, with a front page; those in studies/ are listed apart.

    An option from --metric on selects one table instead, or with --x one figure. A KEY is a swept
    parameter, or a column such as task, defense, verifier, monitor, attack, thief or budget.

    \b
      arena report DIR --metric auc --rows verifier --columns attack
      arena report DIR --metric tpr --x budget --out paper
    """
    from pathlib import Path

    from arena.report.render import render

    given_options = {
        name: value
        for name, value in options.items()
        if value not in (None, ()) and value is not False  # --digits 0 equals False.
    }
    format = format or ("pdf" if "x" in given_options else "md")
    if given_options:
        files = _render_selection(results, format, out, given_options)
    elif out is None and format in ("csv", "html"):
        raise click.UsageError(f"--format {format} writes several files: give --out DIR.")
    elif out is None and format == "xz":
        raise click.UsageError("--format xz writes a binary file: give --out DIR.")
    else:
        files = render(results, format, out)
    main_filename = next(iter(files), "")
    if out is not None:
        suffix = f" and {len(files) - 1} more" if len(files) > 1 else ""
        click.echo(f"Wrote {Path(out, main_filename)}{suffix}")
    elif "/" in main_filename:
        raise click.UsageError("Several tournaments render to several files: give --out DIR.")
    else:
        click.echo(files[main_filename], nl=False)


def _render_selection(
    results: Sequence[str], format: str, out: str | None, options: dict[str, Any]
) -> Mapping[str, str | bytes]:
    """Render the table or the figure that `options`, those that the user gave, describe."""
    from arena.report.paper.render import render_figure, render_table

    for name in options.keys() & LIST_OPTIONS:
        options[name] = [item.strip() for text in options[name] for item in text.split(",")]
    metrics, filters = options.pop("metric", []), _parse_filters(options.pop("where", ()))
    options |= {"where": filters, "names": dict(options.pop("name", ()))}
    if "x" not in options:
        if "series" in options:
            raise click.UsageError("--series applies to a figure: give --x KEY.")
        bold = not options.pop("no_bold", False)
        return render_table(results, format, out, metrics=metrics, bold=bold, **options)
    if name := next((name for name in TABLE_OPTIONS if name in options), ""):
        raise click.UsageError(f"--{name.replace('_', '-')} applies to a table, not with --x.")
    if len(metrics) != 1:
        raise click.UsageError(f"--x plots exactly one --metric, got {len(metrics)}.")
    if out is None and format != "bib":
        raise click.UsageError("A figure is written to a file: give --out DIR.")
    return render_figure(results, format, out, metric=metrics[0], **options)


def _parse_filters(conditions: Sequence[str]) -> dict[str, list[str]]:
    filters: dict[str, list[str]] = {}
    for condition in conditions:
        key, equals, values = condition.partition("=")
        if not equals:
            raise click.UsageError(f"--where expects KEY=VALUE, got '{condition}'.")
        filters.setdefault(key.strip(), []).append(values.strip())
    return filters
