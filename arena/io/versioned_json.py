"""Parses a JSON document that has a format number."""

from pathlib import Path
from typing import Any

from pydantic_core import from_json

from arena.contracts.errors import InputError


def parse_versioned_json(
    content: bytes, path: Path, description: str, max_format: int
) -> dict[str, Any]:
    """Return the object in `content`, which was read from `path` and is `description`."""
    try:
        document = from_json(content, allow_inf_nan=False)
    except ValueError as error:
        raise InputError(f"{path} is truncated or is not JSON: {error}.") from None
    if not isinstance(document, dict) or type(document.get("format")) is not int:
        raise InputError(f"{path} is not {description}.")
    if document["format"] > max_format:
        raise InputError(
            f"{path} has format {document['format']}, which is newer than the format "
            f"{max_format} that this version reads: upgrade extraction-arena."
        )
    return document
