"""Lists the installed components, with metadata read from their classes."""

from typing import TypedDict

from pydantic.fields import FieldInfo

from arena.contracts.component import Component
from arena.contracts.errors import make_unknown_name_error
from arena.contracts.task import SampleTask
from arena.registry.registry import KINDS
from arena.report.formats.markdown import escape_markdown
from arena.workspace import Plugins, load_registry


class ParameterRow(TypedDict):
    """One parameter of a component."""

    name: str
    required: bool
    default: bool | int | float | str | None
    """None if the parameter is required. A default of any other type is converted to a string."""
    description: str


class ComponentRow(TypedDict):
    """One component, as `arena list --json` prints it."""

    kind: str
    name: str
    summary: str
    citation: str
    needs: list[str]
    """Its requirements: modalities, answer fields, a key, reference models, the query log."""
    parameters: list[ParameterRow]
    departures: str
    origin: str
    """The package, plugin file or program that registered it."""
    sample: bool
    """Whether it is a `SampleTask`."""


def components(kind: str | None = None, plugins: Plugins = ()) -> list[ComponentRow]:
    """Return one row per component of `kind` (singular or plural), or of every kind if None."""
    if kind is not None and kind.removesuffix("s") not in KINDS:
        raise make_unknown_name_error("kind", kind, KINDS)
    registry = load_registry(plugins)
    return [
        ComponentRow(
            kind=cls.kind,
            name=name,
            summary=cls.get_summary(),
            citation=cls.format_citation(),
            needs=_list_requirements(cls),
            parameters=[_describe_parameter(key, field) for key, field in cls.model_fields.items()],
            departures=cls.get_departures(),
            origin=registry.origins[cls],
            sample=issubclass(cls, SampleTask),
        )
        for selected_kind in ([kind.removesuffix("s")] if kind else KINDS)
        for name, cls in sorted(registry.classes[selected_kind].items())
    ]


def render_methods_page(rows: list[ComponentRow]) -> str:
    """Return `rows` as a Markdown page, without the sample tasks, which no leaderboard uses."""
    lines = [
        "# Methods",
        "",
        "Written by `arena list --markdown`. `arena list KIND` explains each parameter.",
        "",
        "| Kind | Name | What it is | Paper | Needs | Parameters | Departures |",
        "|---|---|---|---|---|---|---|",
    ]
    for row in rows:
        if row["sample"]:
            continue
        parameters = ", ".join(map(_format_parameter, row["parameters"]))
        cells = [row["kind"], row["name"], row["summary"], row["citation"]]
        cells += [", ".join(row["needs"]), parameters, row["departures"]]
        lines.append(f"| {' | '.join(map(escape_markdown, cells))} |")
    return "\n".join(lines) + "\n"


def _format_parameter(parameter: ParameterRow) -> str:
    if parameter["required"]:
        return parameter["name"]
    return f"{parameter['name']}={parameter['default']}"


def _list_requirements(cls: type[Component]) -> list[str]:
    requirements = []
    if cls.modalities:
        requirements.append(f"{' or '.join(sorted(cls.modalities))} tasks")
    requirements += [str(field) for field in sorted(getattr(cls, "access", ()))]
    if key_kind := getattr(cls, "needs_key", None):
        requirements.append(f"a '{key_kind}' key")
    if getattr(cls, "references", False):
        requirements.append("reference models")
    if getattr(cls, "reads_log", False):
        requirements.append("the service's log")
    return requirements


def _describe_parameter(attribute: str, field: FieldInfo) -> ParameterRow:
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    return ParameterRow(
        name=field.alias or attribute,
        required=field.is_required(),
        default=default if isinstance(default, bool | int | float | None) else str(default),
        description=field.description or "",
    )
