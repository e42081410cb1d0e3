"""Options that several commands share."""

from collections.abc import Callable

import click

plugin_option = click.option(
    "--plugin", "plugins", multiple=True, metavar="FILE.py", help="Load a plugin file."
)
store_option = click.option("--store", metavar="DIR", help="The job cache directory [ARENA_STORE].")
data_dir_option = click.option(
    "--data-dir", metavar="DIR", help="The dataset and download directory [ARENA_DATA]."
)
device_option = click.option(
    "--device", default="auto", metavar="auto|cpu|cuda[:N]", help="auto uses the GPUs."
)
workers_option = click.option(
    "--workers", type=int, metavar="N", help="Default: one per core. 0: in-process."
)


def add_replanning_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options with which the jobs of finished results are found or run again."""
    spec_option = click.option(
        "--spec", metavar="SPEC.toml", help="The original spec, if it has absolute paths."
    )
    for option in (
        workers_option,
        device_option,
        plugin_option,
        data_dir_option,
        store_option,
        spec_option,
    ):
        command = option(command)
    return command
