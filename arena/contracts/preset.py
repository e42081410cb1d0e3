"""Named, predefined specs."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from arena.contracts.component import Component


class Preset(Component):
    """A spec that can be run by name: `arena run NAME`."""

    kind = "preset"
    spec: ClassVar[Mapping[str, Any]]

    @classmethod
    def get_summary(cls) -> str:
        """Return the spec's `purpose` on one line, or else the first line of the docstring."""
        purpose = getattr(cls, "spec", {}).get("purpose") or ""
        return " ".join(str(purpose).split()) or super().get_summary()

    @staticmethod
    def from_file(path: Path) -> "type[Preset]":
        """Create a preset from the TOML file `path`, named by its stem.

        The summary is the spec's `purpose`, or else the file's first line, a comment.
        """
        return _make_preset_class(path.stem, path.read_text(encoding="utf-8"))


@cache
def _make_preset_class(name: str, text: str) -> type[Preset]:
    summary = text.partition("\n")[0].removeprefix("#").strip()
    namespace = {"name": name, "spec": tomllib.loads(text), "__doc__": summary}
    return type("FilePreset", (Preset,), {"__module__": __name__, **namespace})
