"""Reads and writes `results.json`, the persistent output of a tournament."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import arena
from arena.contracts.errors import make_unknown_name_error
from arena.io.versioned_json import parse_versioned_json
from arena.results import files
from arena.results.columns import TABLES
from arena.results.migrations import migrate_format_1
from arena.results.schema import FORMAT_VERSION, validate_document
from arena.tables.derived import ResultTables
from arena.tables.rows import Row, Tables

if TYPE_CHECKING:
    from arena.inspection.artifacts import Artifacts

ENTRANT_COLUMNS = {
    "defenses": "defense",
    "attacks": "attack",
    "verifiers": "verifier",
    "monitors": "monitor",
}
"""For each of the spec's entrant lists, the column that holds an entrant's label."""


@dataclass(frozen=True)
class Results:
    """A tournament's results. `results["thefts"]` is a list of rows for `pandas.DataFrame`."""

    spec: dict[str, Any]
    environment: dict[str, Any]
    jobs: dict[str, Any]
    tables: Tables
    partial: str | None = None
    """Why the run ended early, if it did."""
    origin: Any = field(default=None, compare=False, kw_only=True)
    """The workspace and the unredacted spec of a run in this process, for `open_artifacts`."""
    archive: bytes | None = field(default=None, compare=False, kw_only=True)
    """The content of the xz file that these results were loaded from, if any."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"origin": None}

    def __getitem__(self, table: str) -> list[Row]:
        if table not in self.tables:
            raise make_unknown_name_error("table", table, self.tables)
        return self.tables[table]

    def __repr__(self) -> str:
        row_counts = ", ".join(f"{name}: {len(rows)}" for name, rows in self.tables.items())
        return f"Results({row_counts})"

    @property
    def typed_tables(self) -> ResultTables:
        """`tables`, with the static type of each table's rows."""
        return cast(ResultTables, self.tables)

    @property
    def runs(self) -> list[Row]:
        """The `spec`, `environment` and `jobs` of each merged run, or of the only run."""
        run = {"spec": self.spec, "environment": self.environment, "jobs": self.jobs}
        return self.environment.get("runs") or [run]

    def list_entrants(self, kind: str) -> list[str]:
        """Return the sorted labels of the entrants of `kind` that were not always skipped."""
        labels = {row.get(kind) for row in self["deployments"] + self["thefts"] + self["failed"]}
        labels |= {row["judge"] for row in self["judges"] if row["kind"] == kind}
        return sorted(filter(None, labels))

    def get_resolved_spec(self) -> dict[str, Any]:
        """Return the spec, with each null entrant list replaced by the evaluated entrants."""
        null_lists = {key: kind for key, kind in ENTRANT_COLUMNS.items() if self.spec[key] is None}
        return self.spec | {key: self.list_entrants(kind) for key, kind in null_lists.items()}

    def open_artifacts(self, **options: Any) -> "Artifacts":
        """Return `Artifacts(self, **options)`, which loads the models behind the rows."""
        return arena.Artifacts(self, **options)  # Imported on first use, because it needs torch.

    def to_json(self) -> str:
        """Return the text of `results.json`, with one row on each line for readable diffs."""
        header = {"format": FORMAT_VERSION, "partial": self.partial, "spec": self.spec}
        header |= {"environment": self.environment, "jobs": self.jobs}
        members = [
            f"{_to_compact_json(key)}:{_to_compact_json(value)}" for key, value in header.items()
        ]
        for name in TABLES:
            rows = ",\n".join(map(_to_compact_json, self.tables[name]))
            members.append(f"{_to_compact_json(name)}:[\n{rows}]")
        return "{" + ",\n".join(members) + "}\n"

    def to_file(self, *, compress: bool) -> tuple[str, str | bytes]:
        """Return the name and content of `results.json.xz` if `compress`, else `results.json`."""
        if compress:
            return files.COMPRESSED_FILE_NAME, files.compress_json(self.to_json(), self.archive)
        return files.RESULTS_FILE_NAME, self.to_json()

    @classmethod
    def load(cls, path: str | Path) -> "Results":
        """Load and validate the results file `path`, or the one in the directory `path`.

        A file whose name ends in `.xz` is decompressed.
        """
        file = files.find_results_file(Path(path)) if Path(path).is_dir() else Path(path)
        stored_bytes = files.read_stored_bytes(file)
        content = files.decode_json_bytes(stored_bytes, file)
        description = "a results file of Extraction Arena"
        document = parse_versioned_json(content, file, description, FORMAT_VERSION)
        if document["format"] == 1:
            migrate_format_1(document, file)
        else:
            validate_document(document, file)
        tables = {name: document[name] for name in TABLES}
        return cls(
            document["spec"],
            document["environment"],
            document["jobs"],
            tables,
            document.get("partial"),
            archive=stored_bytes if files.is_compressed(file) else None,
        )


def _to_compact_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)
