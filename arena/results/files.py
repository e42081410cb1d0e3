"""Locates, reads and compresses a results file: `results.json` or `results.json.xz`."""

import io
import lzma
import os
from pathlib import Path

from arena.contracts.errors import InputError

RESULTS_FILE_NAME = "results.json"
COMPRESSED_FILE_NAME = "results.json.xz"
RESULTS_FILE_NAMES = (RESULTS_FILE_NAME, COMPRESSED_FILE_NAME)
MAX_BYTES = 1 << 30
"""The size limit of a results file, both as stored and decompressed."""
XZ_PRESET = 6 | lzma.PRESET_EXTREME
"""The extreme variant finds the long repeated labels of rows, and saves about 15%."""


def list_results_files(directory: Path) -> list[Path]:
    """Return the results files in `directory`. A valid directory has at most one."""
    return [directory / name for name in RESULTS_FILE_NAMES if os.path.lexists(directory / name)]


def find_results_file(directory: Path) -> Path:
    """Return the results file of `directory`, or the path of `results.json` if it has none."""
    paths = list_results_files(directory)
    if len(paths) > 1:
        raise InputError(
            f"{directory} has both {RESULTS_FILE_NAME} and {COMPRESSED_FILE_NAME}, which may "
            "differ. Move or delete one of them."
        )
    return paths[0] if paths else directory / RESULTS_FILE_NAME


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".xz"


def read_stored_bytes(path: Path) -> bytes:
    """Return the content of the results file `path`, without decompressing it."""
    try:
        if (byte_count := path.stat().st_size) > MAX_BYTES:
            raise InputError(f"{path} has {byte_count:,} bytes; the limit is {MAX_BYTES:,}.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def decode_json_bytes(content: bytes, path: Path) -> bytes:
    """Return the JSON in `content`, the stored bytes of the results file `path`."""
    if not is_compressed(path):
        return content
    try:
        with lzma.open(io.BytesIO(content), format=lzma.FORMAT_XZ) as stream:
            # Seeking discards what it decompresses, so the size is checked in constant memory.
            if stream.seek(MAX_BYTES + 1) > MAX_BYTES:
                raise InputError(f"{path} exceeds the limit of {MAX_BYTES:,} bytes, decompressed.")
            stream.seek(0)
            return stream.read()
    except (lzma.LZMAError, EOFError) as error:
        raise InputError(f"{path} is truncated, corrupt or not an xz file: {error}.") from None


def compress_json(text: str, archive: bytes | None = None) -> bytes:
    """Return `text` as an xz file: `archive` if that decompresses to it, which is much faster."""
    content = text.encode()
    if archive is not None and decode_json_bytes(archive, Path(COMPRESSED_FILE_NAME)) == content:
        return archive
    return lzma.compress(content, preset=XZ_PRESET)
