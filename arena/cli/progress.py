"""Shows a run's progress on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as rich_progress
from rich.console import Console

from arena.execution.progress import Progress

LOG_INTERVAL_SECONDS = 30
"""The minimum interval between log lines when standard error is not a terminal."""


def _format_eta(state: Progress) -> str:
    if state.seconds_left is None:
        return "starting"
    return f"about {timedelta(seconds=round(state.seconds_left))} remaining"


@contextmanager
def display_progress() -> Iterator[Callable[[Progress], None]]:
    """Yield a callback that updates a progress bar, or logs periodically outside a terminal."""
    console, last_log_time = Console(stderr=True), time.monotonic()
    columns = (
        rich_progress.BarColumn(),
        rich_progress.MofNCompleteColumn(),
        rich_progress.TextColumn("jobs, {task.description}"),
    )
    with rich_progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as progress_bar:
        task_id = progress_bar.add_task("starting", total=None)

        def update_progress(state: Progress) -> None:
            nonlocal last_log_time
            eta = _format_eta(state)
            progress_bar.update(task_id, completed=state.done, total=state.total, description=eta)
            if not console.is_terminal and time.monotonic() - last_log_time > LOG_INTERVAL_SECONDS:
                console.print(f"{state.done}/{state.total} jobs, {eta}")
                last_log_time = time.monotonic()

        yield update_progress
