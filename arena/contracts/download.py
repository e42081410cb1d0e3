"""Describes the files that a run would download."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from arena.contracts.errors import InputError


@dataclass(frozen=True)
class Download:
    """A download that has not been made."""

    source: str
    """The URL."""
    destination: Path
    """The file or directory that it creates."""
    byte_count: int | None = None
    """The approximate size of the transfer, if known."""

    def __str__(self) -> str:
        size = "size unknown"
        if self.byte_count is not None:
            size = f"about {max(self.byte_count / 1e6, 1):,.0f} MB"
        return f"{self.source} ({size}) to {self.destination}"


class DownloadRequiredError(InputError):
    """With `download=False`, a tournament needs the files in `downloads`."""

    def __init__(self, downloads: Sequence[Download]) -> None:
        super().__init__(downloads)
        self.downloads = tuple(downloads)

    def __str__(self) -> str:
        return "\n  ".join(["A run would download:", *map(str, self.downloads)])
