"""Plans parts of finished results again, which finds their jobs in the store."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from arena.api import convert_to_selectors, load_spec_keys
from arena.contracts.errors import InputError
from arena.planning.spec import Spec, make_spec
from arena.registry.resolver import KIND_BY_SPEC_KEY, ComponentResolver
from arena.results.redaction import make_path_restorer
from arena.results.results import Results
from arena.workspace import Plugins, Workspace, load_registry


class Replanner:
    """The workspace of `results`. See `Artifacts` for the arguments."""

    def __init__(
        self,
        results: Results,
        *,
        spec: str | Path | Mapping[str, Any] | None = None,
        store: str | Path | None = None,
        data_dir: str | Path | None = None,
        plugins: Plugins = (),
        device: str | None = None,
    ) -> None:
        self.results = results
        origin: Workspace | None
        source_spec: Mapping[str, Any]
        origin, source_spec = results.origin or (None, {})
        resolver = origin.resolver if origin and not plugins else None
        resolver = resolver or ComponentResolver(load_registry(plugins))
        if spec is not None:
            source_spec = convert_to_selectors(load_spec_keys(spec, resolver.registry), resolver)
        if origin:
            store, data_dir = store or origin.store.root, data_dir or origin.data_directory
            device = device or str(origin.local_device or "auto")
        self.workspace = Workspace.from_options(resolver, store, data_dir, device or "auto")
        # The order of the keys determines how paths that end alike were numbered.
        self.restore_paths = make_path_restorer(
            {key: source_spec.get(key) for key in Spec.model_fields}
        )

    def make_spec(self, run_index: int | None = None, **keys: Any) -> Spec:
        """Return the spec of one merged run, or of all, with `keys` and with its full paths."""
        results = self.results
        spec = results.get_resolved_spec() if run_index is None else results.runs[run_index]["spec"]
        spec = spec | keys
        for key in KIND_BY_SPEC_KEY:
            spec[key] = spec.get(key) and list(map(self.restore_paths, spec[key]))
        return make_spec(spec)


def find_single_row(
    rows: list[dict[str, Any]], key_columns: tuple[str, ...], query: Mapping[str, Any], table: str
) -> dict[str, Any]:
    """Return the one of `rows` that agrees with `query` in each of `key_columns` that it sets."""
    conditions = {column: query[column] for column in key_columns if query.get(column) is not None}
    matches = rows
    for column, value in conditions.items():
        candidates, matches = matches, [row for row in matches if row.get(column, 0) == value]
        if not matches:
            raise InputError(
                f"No row of `{table}` has {column}={value!r} with the other columns given. "
                f"Its values there: {_format_values(candidates, column)}."
            )
    if not matches:
        raise InputError(f"The results have no row in `{table}`.")
    ambiguous = [
        f"{column}= one of {_format_values(matches, column)}"
        for column in key_columns
        if column != "run" and len({row.get(column) for row in matches}) > 1
    ]
    if ambiguous:
        raise InputError(f"{len(matches)} rows of `{table}` match. Pass {'; '.join(ambiguous)}.")
    return matches[0]


def _format_values(rows: list[dict[str, Any]], column: str) -> str:
    values = list(dict.fromkeys(row.get(column, 0) for row in rows))
    return ", ".join(map(repr, values[:12])) + (", ..." if len(values) > 12 else "")
