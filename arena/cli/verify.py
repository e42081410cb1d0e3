"""`arena verify`."""

from typing import Any

import click
from click.core import ParameterSource

from arena.cli.options import plugin_option

VARIADIC_OPTIONS = ("--suspect", "--control", "--independent", "--reference")

GUARD_OPTIONS = ("guard", "log", "write_queries", "queries", "victim")
OWNER_OPTIONS = (
    "owner",
    "controls",
    "independent",
    "references",
    "verifier",
    "inputs",
    "alpha",
    "seed",
)


class VariadicOptionCommand(click.Command):
    """Lets each of `VARIADIC_OPTIONS` take several values, such as an expanded shell glob."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded_args: list[str] = []
        current_option = ""
        for arg in args:
            if arg.startswith("-"):
                current_option = arg.partition("=")[0]
            elif current_option in VARIADIC_OPTIONS and expanded_args[-1] != current_option:
                expanded_args.append(current_option)
            expanded_args.append(arg)
        return super().parse_args(ctx, expanded_args)


@click.command("verify", cls=VariadicOptionCommand)
@click.option("--owner", metavar="FILE", help="The outputs of the owner's model.")
@click.option("--guard", metavar="DIR", help="Instead of --owner: a guard from `arena export`.")
@click.option(
    "--suspect",
    "suspects",
    multiple=True,
    metavar="FILE...",
    help="The outputs of suspected copies.",
)
@click.option(
    "--control",
    "controls",
    multiple=True,
    metavar="FILE...",
    help="The outputs of the owner's model retrained with other seeds. A verdict on copying "
    "requires 1/alpha - 1 of them.",
)
@click.option(
    "--independent",
    multiple=True,
    metavar="FILE...",
    help="The outputs of independent models: optional with --control, else 1/alpha - 1 of them.",
)
@click.option(
    "--reference",
    "references",
    multiple=True,
    metavar="FILE...",
    help="Additional independent models, for a verifier that trains on reference models.",
)
@click.option("--verifier", metavar="X", help="Default: the preferred one for the outputs.")
@click.option("--kind", metavar="embedding|logits|probs|label", help="The kind of unnamed arrays.")
@click.option("--inputs", metavar="FILE", help="The inputs of ONNX files and of module:function.")
@click.option(
    "--ignore-column",
    "ignore_columns",
    multiple=True,
    metavar="NAME",
    help="A column that is not an output; its 1-based number if it has no name. Repeatable.",
)
@click.option(
    "--table-option",
    "table_options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=lambda _context, _option, items: dict(item.partition("=")[::2] for item in items),
    help="The header, delimiter, decimal, encoding, quoted or sheet of all tables. Repeatable.",
)
@click.option("--alpha", default=0.05, show_default=True, help="The false-positive rate.")
@click.option(
    "--seed",
    default=0,
    type=click.IntRange(0, 2**63 - 1),
    metavar="N",
    help="Seeds the verifier and the order of the rows.",
)
@click.option("--log", metavar="FILE", help="With --guard: a client's saved log, or its inputs.")
@click.option(
    "--write-queries", metavar="DIR", help="With --guard: write the inputs to run a suspect on."
)
@click.option("--queries", metavar="DIR", help="With --guard: the inputs of the saved outputs.")
@click.option("--victim", metavar="X", help="With --guard: the victim's backbone, if it has moved.")
@click.option("--json", "as_json", is_flag=True, help="Print the full result as JSON.")
@plugin_option
def command(as_json: bool, **options: Any) -> None:
    """Test whether suspects were copied from the owner's model.

    Each FILE (.npy, .npz, .safetensors, .csv or .xlsx, or a directory of them) contains one
    model's embeddings or outputs, one row per input, for the same inputs. KIND:FILE sets the kind
    of one file, as in logits:owner.npy. An .onnx file or module:function is run on --inputs. The
    exit status is 0 regardless of the verdict.

    With --guard, the guard's verifier and controls are used, and they choose the inputs. A suspect
    is an .onnx file, module:function, a backbone with weights, or outputs for --write-queries.
    """
    context, has_guard = click.get_current_context(), options["guard"] is not None
    for parameter in context.command.params:
        if parameter.name in (OWNER_OPTIONS if has_guard else GUARD_OPTIONS):
            del options[parameter.name]
            if context.get_parameter_source(parameter.name) is not ParameterSource.DEFAULT:
                relation = "cannot be combined with" if has_guard else "requires"
                raise click.UsageError(f"{parameter.opts[0]} {relation} --guard.")
    if not (has_guard or options["owner"]):
        raise click.UsageError("Missing option '--owner' or '--guard'.")
    if bool(options["suspects"]) == bool(options.get("write_queries")):
        alternative = ", or else '--write-queries'" if has_guard else ""
        raise click.UsageError(f"Expected the option '--suspect'{alternative}.")
    if has_guard:
        from arena.guard.guard import Guard

        guard = Guard.load(
            options.pop("guard"), plugins=options.pop("plugins"), victim=options.pop("victim")
        )
        if directory := options.pop("write_queries"):
            inputs = guard.write_queries(directory, log=options["log"])
            click.echo(f"Wrote {len(inputs):,} inputs to {directory}. Keep them secret.")
            return
        verdicts = guard.verify(**options)
    else:
        from arena.ownership.verify import verify

        verdicts = verify(**options)
    click.echo(verdicts.to_json() if as_json else str(verdicts))
