"""The spec: a tournament's components, budgets, seeds and scoring parameters."""

import math
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictInt, ValidationError

from arena.contracts.errors import InputError, make_validation_error, validate_names
from arena.contracts.recipe import Recipe
from arena.registry.resolver import KIND_BY_SPEC_KEY
from arena.registry.sweeps import expand_only_table, expand_sweeps

MAX_BUDGET = 30_000_000
MAX_SPEC_BYTES = 1 << 20
DEFAULT_KEY_COUNT = 1000
PoolSize = Annotated[StrictInt, Field(ge=0, le=10_000)]
MAX_TITLE_LENGTH = 80
MAX_PURPOSE_LENGTH = 300


def compute_min_pool_size(alpha: float) -> int:
    """Return the fewest null scores with which a p-value can reach `alpha`."""
    return math.ceil(1 / alpha - 1 - 1e-9)


def _collapse_whitespace(text: str) -> str:
    """Return `text` on one line, so that a multi-line TOML string equals a single-line one."""
    if not text.strip():
        raise ValueError("The text is blank; omit the key instead")
    return " ".join(text.split())


SingleLineText = Annotated[str, AfterValidator(_collapse_whitespace)]


class NullPoolSizes(BaseModel):
    """The spec's `[null]` table: the number of innocent models and clients in each role."""

    model_config = ConfigDict(extra="forbid")

    deployments: PoolSize | None = Field(
        default=None, description="Deployments in the control test: the seeds and the controls."
    )
    keys: PoolSize | None = Field(
        default=None, description="Keys in the control test, where other keys are the controls."
    )
    calibration: PoolSize = Field(
        default=19,
        description="Strangers, twins and decoys, of each, where controls are impossible.",
    )
    held_out: PoolSize = Field(default=20, ge=1, description="Strangers that measure `fpr`.")
    reference: PoolSize = Field(default=8, description="Strangers that a verifier may learn from.")
    twins: PoolSize = Field(default=5, description="Twins that measure `twin_fpr`.")
    calibration_twins: PoolSize = Field(
        default=0, description="Calibration twins, if more than `calibration`."
    )
    reference_twins: PoolSize = Field(
        default=8, description="Twins that a verifier may learn from."
    )
    decoys: PoolSize = Field(default=5, description="Copies of strangers, for `decoy_fpr`.")
    decoy_queries: StrictInt = Field(default=5000, ge=2, description="A decoy's query budget.")
    calibration_clients: PoolSize = Field(
        default=19, description="Calibration clients of each kind."
    )
    held_out_clients: PoolSize = Field(
        default=20, ge=1, description="Held-out clients of all kinds."
    )


class Spec(BaseModel):
    """An omitted list means the task's default backbones and budgets, or all that apply."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    title: SingleLineText | None = Field(default=None, max_length=MAX_TITLE_LENGTH)
    purpose: SingleLineText | None = Field(default=None, max_length=MAX_PURPOSE_LENGTH)
    tasks: list[str] = Field(min_length=1)
    victims: list[str] | None = Field(default=None, min_length=1)
    thieves: list[str] | None = Field(default=None, min_length=1)
    strangers: list[str] | None = Field(default=None, min_length=1)
    defenses: list[str] | None = Field(default=None, min_length=1)
    attacks: list[str] | None = None
    verifiers: list[str] | None = None
    monitors: list[str] | None = None
    budgets: list[Annotated[StrictInt, Field(ge=1, le=MAX_BUDGET)]] | None = Field(
        default=None, min_length=1
    )
    seeds: list[Annotated[StrictInt, Field(ge=0)]] = Field(default=[0, 1, 2], min_length=1)
    data_seed: StrictInt = Field(default=0, ge=0, lt=2**63)
    alpha: float = Field(default=0.05, ge=1e-4, lt=1)
    min_utility: float | None = Field(default=None, ge=0, le=1)
    max_accuracy_drop: float = Field(default=0.05, ge=0, le=1)
    label_budget: StrictInt | None = Field(default=None, ge=0)
    null: NullPoolSizes = NullPoolSizes()
    training: dict[str, Any] = {}
    only: dict[str, list[str]] = {}

    @property
    def min_pool_size(self) -> int:
        return compute_min_pool_size(self.alpha)

    @property
    def deployment_count(self) -> int:
        """The number of exchangeable deployments in the control test."""
        return self.null.deployments or max(len(set(self.seeds)), self.min_pool_size + 1)

    @property
    def key_count(self) -> int:
        """The number of exchangeable keys in the control test, the deployed one included."""
        return self.null.keys or max(DEFAULT_KEY_COUNT, self.min_pool_size + 1)

    def validate_pool_size(self, key: str, min_size: int) -> None:
        """Raise `InputError` if `null.KEY` is set below `min_size`."""
        size = getattr(self.null, key)
        if size is not None and size < min_size:
            raise InputError(
                f"In the spec: null.{key} = {size} can never give p ≤ alpha = {self.alpha:g}; "
                f"that needs at least {min_size}."
            )


def read_spec(path: Path) -> dict[str, Any]:
    """Return the keys of the TOML file `path`, unvalidated."""
    try:
        if (size := path.stat().st_size) > MAX_SPEC_BYTES:
            raise ValueError(f"it has {size:,} bytes, and the limit is {MAX_SPEC_BYTES:,}")
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"The spec {path} is not UTF-8 text: save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"Cannot read the spec {path}: {error}{_describe_syntax_error(text, error)}"
        ) from None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read the spec {path}: {error}") from None


def _describe_syntax_error(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Quote the invalid line, with a hint for a non-ASCII character or a backslash in a path."""
    position = re.search(r"at line (\d+), column (\d+)", str(error))
    if position is None:
        return ""
    line = text.split("\n")[int(position[1]) - 1]
    character, hint = line[int(position[2]) - 1 :][:1], ""
    if not character.isascii():
        hint = f" Replace the {unicodedata.name(character, 'character').lower()} with plain ASCII."
    elif "\\" in line:
        hint = " Write paths with / or in 'single quotes'."
    return f": {line[:120]!r}.{hint}"


def make_spec(keys: Mapping[str, Any]) -> Spec:
    """Validate `keys` and return the spec, with sweeps expanded and seeds and budgets sorted."""
    tables: list[tuple[str, Any, type[BaseModel]]] = [
        ("spec key", keys, Spec),
        ("[null] key", keys.get("null"), NullPoolSizes),
        ("[training] key", keys.get("training"), Recipe),
    ]
    for description, table, model in tables:
        if isinstance(table, Mapping):
            validate_names(description, table, model.model_fields)
    try:
        spec = Spec.model_validate(keys)
    except ValidationError as error:
        raise make_validation_error("In the spec", error) from None
    try:
        Recipe.model_validate(spec.training)
    except ValidationError as error:
        raise make_validation_error("In the spec's [training]", error) from None
    for key in KIND_BY_SPEC_KEY:
        if (selectors := getattr(spec, key)) is not None:
            setattr(spec, key, expand_sweeps(selectors))
    spec.only = expand_only_table(spec.only)
    spec.seeds = sorted(set(spec.seeds))
    if spec.budgets is not None:
        spec.budgets = sorted(set(spec.budgets))
    if spec.verifiers != []:
        spec.validate_pool_size("deployments", spec.min_pool_size + 1)
        spec.validate_pool_size("keys", spec.min_pool_size + 1)
        if spec.deployment_count < len(spec.seeds):
            raise InputError(
                f"In the spec: null.deployments = {spec.deployment_count} includes the seeds, so "
                f"it must be at least {len(spec.seeds)}."
            )
    if spec.monitors != []:
        spec.validate_pool_size("calibration_clients", spec.min_pool_size)
    return spec
