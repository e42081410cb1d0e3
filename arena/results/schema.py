"""The pydantic model of `results.json`, which validates files and generates the JSON Schema."""

import functools
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from arena.contracts.errors import InputError
from arena.results.columns import TABLES, Table
from arena.tables.column_types import Count, Rate

FORMAT_VERSION = 2


class BaseSchema(BaseModel):
    """Accepts unknown keys and columns, which may be added without a new format version."""

    model_config = ConfigDict(strict=True, extra="allow", allow_inf_nan=False)


class SpecSchema(BaseSchema):
    """The tournament's spec with its defaults filled in. A null list means all that apply."""

    title: str | None = Field(default=None, description="The heading of the tournament's pages.")
    purpose: str | None = Field(default=None, description="What the tournament is for.")
    tasks: list[str]
    victims: list[str] | None
    thieves: list[str] | None
    defenses: list[str] | None
    attacks: list[str] | None
    verifiers: list[str] | None
    monitors: list[str] | None
    budgets: list[Count] | None
    seeds: list[Count]
    alpha: Rate
    max_accuracy_drop: Rate
    only: dict[str, list[str]]


class JobsSchema(BaseSchema):
    """The tournament's job counts and durations."""

    run: Count = Field(description="The number of jobs that ran.")
    cached: Count = Field(description="The number of jobs loaded from the store.")
    failed: Count = Field(description="The number of jobs that failed.")
    trained: Count = Field(description="The number of jobs that ran and trained a model.")
    job_seconds: float = Field(description="The total time of all jobs, including cached ones.")
    seconds: float = Field(description="The run's wall-clock time.")


class EnvironmentSchema(BaseSchema):
    """The software and hardware that the tournament ran on."""

    arena: str = Field(description="The version of Extraction Arena.")
    python: str = Field(description="The version of Python.")
    platform: str = Field(description="The torch version, device and precision.")
    machine: str = Field(description="The operating system and processor family.")
    workers: Count = Field(description="The maximum number of concurrent jobs.")
    runs: list["RunSchema"] = Field(
        default=[], description="In merged results, each run's `spec`, `environment` and `jobs`."
    )


class RunSchema(BaseSchema):
    """One run of a tournament."""

    spec: SpecSchema
    environment: EnvironmentSchema
    jobs: JobsSchema


def _build_row_model(name: str, table: Table) -> type[BaseSchema]:
    fields: dict[str, Any] = {}
    for column_name, column in table.columns.items():
        if column.required:
            field = Field(description=column.description)
        else:
            # A factory makes the column optional without publishing a default in the JSON Schema.
            field = Field(default_factory=lambda: None, description=column.description)
        fields[column_name] = (column.annotation, field)
    return create_model(name, __base__=BaseSchema, __doc__=table.description, **fields)


@functools.cache
def _build_file_model() -> type[RunSchema]:
    tables: dict[str, Any] = {
        name: (Annotated[list[_build_row_model(name, table)], Field(fail_fast=True)], ...)  # type: ignore[misc]
        for name, table in TABLES.items()
    }
    return create_model(
        "Extraction Arena results",
        __base__=RunSchema,
        __doc__="The persistent output of a tournament.",
        format=(int, Field(ge=FORMAT_VERSION, le=FORMAT_VERSION)),
        partial=(str | None, Field(None, description="Why the run ended early, if it did.")),
        **tables,
    )


def build_json_schema() -> dict[str, Any]:
    """Return the JSON Schema of `results.json`."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | _build_file_model().model_json_schema()


def validate_document(document: dict[str, Any], source: object) -> None:
    """Raise `InputError` if `document` violates the schema or a row refers to a missing row.

    `source` identifies the file in the error message.
    """
    try:
        _build_file_model().model_validate(document)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = "".join(
            f"[{part}]" if isinstance(part, int) else f".{part}" for part in first_error["loc"]
        )[1:]
        if first_error["type"] == "missing":
            raise InputError(f"{source} is invalid: it lacks {location}.") from None
        message = f"{location} = {first_error['input']!r:.60}: {first_error['msg']}"
        raise InputError(f"{source} is invalid: {message}.") from None
    for table_name, parent_name, key_columns in (
        ("deployments", "tasks", ("task",)),
        ("thefts", "deployments", ("task", "victim", "defense")),
        ("scores", "judges", ("task", "victim", "defense", "kind", "judge", "seed", "run")),
    ):
        parent_keys = {tuple(map(row.get, key_columns)) for row in document[parent_name]}
        for index, row in enumerate(document[table_name]):
            if tuple(map(row.get, key_columns)) not in parent_keys:
                raise InputError(
                    f"{source} is invalid: {table_name}[{index}] has no row in {parent_name}."
                )
