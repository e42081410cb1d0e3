"""Plans and runs a tournament from Python. `arena run` is a thin layer on this module."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from arena.external.model import ExternalBackbone
from arena.planning.named_jobs import AnswerFile, NamedJobGraph
from arena.planning.spec import make_spec, read_spec
from arena.registry.registry import Registry
from arena.registry.resolver import KIND_BY_SPEC_KEY, ComponentResolver
from arena.results.board import make_match_lookup, validate_joinable
from arena.results.results import Results
from arena.tables.spec_keys import DESCRIPTION_KEYS
from arena.tournament import Tournament
from arena.workspace import Plugins, Workspace, load_registry

DEFAULT_PRESET = "quick"


def plan(
    spec: str | Path | Mapping[str, Any] | None = None,
    *,
    store: str | Path | None = None,
    data_dir: str | Path | None = None,
    plugins: Plugins = (),
    device: str = "auto",
    scheduler: str | None = None,
    download: bool = True,
    join: str | Path | Results | None = None,
    answers: str | Path | None = None,
    **keys: Any,
) -> Tournament:
    """Validate a spec, load its data and build its job graph. See `run` for the arguments."""
    resolver = ComponentResolver(load_registry(plugins))
    board = Results.load(join) if isinstance(join, str | Path) else join
    spec_keys = {} if board and spec is None else load_spec_keys(spec, resolver.registry)
    # A spec's title and purpose may describe any of these lists.
    if any(keys.get(key) is not None for key in ("tasks", "victims", "thieves", "budgets")):
        spec_keys = {key: value for key, value in spec_keys.items() if key not in DESCRIPTION_KEYS}
    spec_keys |= {key: value for key, value in keys.items() if value is not None}
    if board:
        validate_joinable(board, version("extraction-arena"))
        only = {"only": {**board.spec["only"], **spec_keys.get("only", {})}}
        spec_keys = board.get_resolved_spec() | spec_keys | only
    validated_spec = make_spec(convert_to_selectors(spec_keys, resolver))
    answer_file = None if answers is None else AnswerFile(Path(answers).expanduser())
    workspace = Workspace.from_options(resolver, store, data_dir, device, scheduler)
    graph = NamedJobGraph(workspace.platform, answers=answer_file) if answer_file else None
    job_plan = workspace.create_plan(validated_spec, graph)
    if board:
        job_plan.has_board_match = make_match_lookup(board, validated_spec.model_dump())
    return Tournament(workspace.populate_plan(job_plan, download=download), workspace, board)


def run(
    spec: str | Path | Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    workers: int | None = None,
    timeout: float | None = None,
    **options: Any,
) -> Results:
    """Run a tournament.

    Args:
        spec: A preset's name, a TOML file or a mapping of its keys; by default `quick`.
        out: A directory for `results.json` and the boards; by default nothing is written.
        workers: The number of processes; by default one per core. 0 runs jobs in this process.
        timeout: Seconds after which a job is stopped and counts as failed.
        store: The cache directory; by default `ARENA_STORE`, or one in the user's cache.
        data_dir: The datasets' directory; by default `ARENA_DATA`, or one in the user's cache.
        plugins: Python files and component classes to add to the installed ones.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        scheduler: The address of a Dask scheduler, whose workers then run the jobs.
        download: If false, raise `DownloadRequiredError` instead of downloading data or weights.
        join: Results, or their path, whose spec is the default. Only the matches that they lack
            are run, and are merged into them.
        answers: A file from `arena answers`, whose recorded answers replace every model.
        **keys: Any key of a spec, which replaces the spec's own. Lists take selectors, component
            classes and instances, and for an attack with evasions a tuple of them.
    """
    return plan(spec, **options).play(out=out, workers=workers, timeout=timeout)


def convert_to_selectors(keys: Mapping[str, Any], resolver: ComponentResolver) -> dict[str, Any]:
    """Return the spec `keys` with a selector in place of each component class and instance."""
    converted = dict(keys)
    for key, kind in KIND_BY_SPEC_KEY.items():
        if isinstance(keys.get(key), list | tuple):
            items = (
                item.capture_state() if isinstance(item, ExternalBackbone) else item
                for item in keys[key]
            )
            converted[key] = [resolver.to_selector(kind, item) for item in items]
    return converted


def load_spec_keys(
    spec: str | Path | Mapping[str, Any] | None, registry: Registry
) -> dict[str, Any]:
    """Return the unvalidated keys of `spec`, which is as in `run`."""
    if isinstance(spec, Mapping):
        return dict(spec)
    name = str(spec or DEFAULT_PRESET)
    is_file = name.lower().endswith(".toml") or Path(name).is_file()
    if is_file and (isinstance(spec, Path) or name not in registry.classes["preset"]):
        return read_spec(Path(name))
    return dict(registry.create_component("preset", name).spec)
