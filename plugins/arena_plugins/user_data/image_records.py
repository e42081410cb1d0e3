"""The records that the image readers return."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from numpy.typing import NDArray

from arena import InputError

MAX_IMAGE_COUNT = 1_500_000
MAX_PIXEL_BYTES = 250 * 10**9
"""The maximum size of a task's decoded images, and of a file of arrays."""
ImageContent: TypeAlias = Path | bytes | NDArray[Any]
"""An image file, encoded bytes, or unscaled pixels [height, width, channels]."""


class RowCursor:
    """Access by index to the `row_count` rows of a file. It is fast in increasing order only."""

    def __init__(self, read_rows: Callable[[], Iterable[ImageContent]], row_count: int) -> None:
        self._read_rows, self._row_count = read_rows, row_count
        self._rows: Iterator[ImageContent] = iter(())
        self._next_index = row_count

    def read_row(self, index: int) -> ImageContent:
        if index < self._next_index:
            self._rows, self._next_index = iter(self._read_rows()), 0
        for _ in range(self._next_index, index + 1):
            row = next(self._rows)
        self._next_index = index + 1
        if self._next_index == self._row_count:
            next(self._rows, None)  # Exhausting the iterator closes its file.
        return row


@dataclass(frozen=True, slots=True)
class ImageRecord:
    """A labelled image that is not yet decoded."""

    location: str
    """The file, and the row within it if any, for error messages."""
    data: Path | tuple[RowCursor, int]
    """An image file, or a row of a file of many images."""
    label: Any
    is_test: bool = False
    array_location: str | None = None
    """The file and name of the array that contains `data`, if any."""

    def read_content(self) -> ImageContent:
        """Return the image. Not thread-safe."""
        return self.data if isinstance(self.data, Path) else self.data[0].read_row(self.data[1])


@dataclass
class ImageCollection:
    """The images read from one path."""

    records: list[ImageRecord] = field(default_factory=list)
    class_directories: list[str] = field(default_factory=list)
    """The names of the class directories, including any without an image."""
    skipped_files: list[Path] = field(default_factory=list)


def validate_image_count(image_count: int, path: Path) -> None:
    """Raise `InputError` if `image_count`, the number of images in `path`, exceeds the limit."""
    if image_count > MAX_IMAGE_COUNT:
        raise InputError(f"{path} has {image_count:,} images; the limit is {MAX_IMAGE_COUNT:,}.")


def normalize_name(name: str) -> str:
    """Return `name` trimmed and in Unicode form NFC. macOS stores file names in NFD."""
    return unicodedata.normalize("NFC", name).strip()
