"""A structured reference to a publication."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from arena.contracts.errors import InputError

EntryType = Literal["inproceedings", "article", "techreport", "misc"]


@dataclass(frozen=True, kw_only=True)
class Citation:
    """A publication, from which reports write a BibTeX entry. Its fields are text, not LaTeX."""

    key: str
    """The BibTeX key."""
    authors: Sequence[str]
    """One name for each author, as `Given Family` or `Family, Given`. Stored as a tuple."""
    title: str
    year: int
    venue: str = ""
    """The conference, journal or institution. Only the `entry_type` `misc` may omit it."""
    entry_type: EntryType = "inproceedings"
    arxiv: str = ""
    """The arXiv identifier, such as `1812.02766`."""
    doi: str = ""
    url: str = ""

    def __post_init__(self) -> None:
        for name in ("key", "title", "venue", "arxiv", "doi", "url"):
            if not isinstance(value := getattr(self, name), str):
                raise InputError(f"A Citation's {name} must be a string, got {name}={value!r}.")
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_:./+-]*", self.key):
            raise InputError(
                f"A Citation's key must start with an ASCII letter or digit and consist of those "
                f"and _:./+-, got key={self.key!r}."
            )
        prefix = f"In the Citation '{self.key}'"
        names = self.authors if isinstance(self.authors, list | tuple) else ()
        if not names or not all(isinstance(name, str) and name.strip() for name in names):
            raise InputError(
                f"{prefix}, authors must be a list with one name for each author, "
                f"got authors={self.authors!r}."
            )
        object.__setattr__(self, "authors", tuple(names))
        if not self.title.strip():
            raise InputError(f"{prefix}, title must not be empty.")
        if type(self.year) is not int:
            raise InputError(f"{prefix}, year must be an integer, got year={self.year!r}.")
        if self.entry_type not in get_args(EntryType):
            raise InputError(
                f"{prefix}, entry_type must be one of {', '.join(get_args(EntryType))}, "
                f"got entry_type={self.entry_type!r}."
            )
        if not self.venue.strip() and self.entry_type != "misc":
            raise InputError(
                f"{prefix}, entry_type={self.entry_type!r} requires a venue. "
                "For a preprint, pass entry_type='misc'."
            )

    def __str__(self) -> str:
        """Return the full reference on one line."""
        *names, last_name = (" ".join(reversed(name.split(", ", 1))) for name in self.authors)
        sentences = [
            f"{', '.join(names)} and {last_name}" if names else last_name,
            self.title,
            f"{self.venue}, {self.year}" if self.venue else str(self.year),
            f"arXiv:{self.arxiv}" if self.arxiv else f"doi:{self.doi}" if self.doi else self.url,
        ]
        return " ".join(
            text if text.endswith((".", "?", "!")) else f"{text}." for text in sentences if text
        )
