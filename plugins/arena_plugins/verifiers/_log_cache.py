"""Work on a transcript that a judge shares between the suspects of one job."""

from collections.abc import Callable
from typing import Generic, TypeVar

from arena import Suspect, Transcript

T = TypeVar("T")


class LogCache(Generic[T]):
    """Keeps `compute(suspect)`, which may read only `suspect.log`, for the most recent log."""

    def __init__(self, compute: Callable[[Suspect], T]) -> None:
        self._compute = compute
        self._entry: tuple[Transcript, T] | None = None

    def get_value(self, suspect: Suspect) -> T:
        if self._entry is None or self._entry[0] is not suspect.log:
            self._entry = suspect.log, self._compute(suspect)
        return self._entry[1]
