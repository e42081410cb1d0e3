"""Read the methods and the parameters in an entrant's label."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

from arena.contracts.errors import InputError
from arena.registry.selectors import split_selector

LABEL_COLUMNS = ("task", "victim", "defense", "verifier", "monitor", "judge", "attack", "thief")
"""The key columns that hold a selector."""


class Stage(NamedTuple):
    """A method in a label, with the text of each parameter as written."""

    method: str
    parameters: Mapping[str, str]

    def __str__(self) -> str:
        arguments = ",".join(f"{name}={value}" for name, value in self.parameters.items())
        return f"{self.method}[{arguments}]" if arguments else self.method


class Parameter(NamedTuple):
    """A parameter of a method whose labels are in the key column `column`."""

    column: str
    method: str
    name: str

    def list_names(self) -> list[str]:
        """Return the names that select it, from the shortest to the fully qualified one."""
        prefixes = ("", f"{self.method}.", f"{self.column}.", f"{self.column}.{self.method}.")
        return [prefix + self.name for prefix in prefixes]


@functools.lru_cache(maxsize=1 << 14)
def parse_label(label: str) -> tuple[Stage, ...]:
    """Return the stages of `label`. Text that is no selector is one method without parameters."""
    stages = []
    try:
        for text in split_selector(label, "+"):
            method, bracket, arguments = text.partition("[")
            items = [item.partition("=") for item in split_selector(arguments[:-1], ",") if item]
            if not method or (bracket and not text.endswith("]")) or not all(i[1] for i in items):
                return (Stage(label, {}),)
            parameters = {name.strip(): value.strip() for name, _, value in items}
            stages.append(Stage(method.strip(), parameters))
    except InputError:
        return (Stage(label, {}),)
    return tuple(stages)


def format_methods(label: str) -> str:
    """Return `label` without its parameters."""
    return "+".join(stage.method for stage in parse_label(label))


def list_parameters(column: str, label: str) -> list[Parameter]:
    return [
        Parameter(column, stage.method, name)
        for stage in parse_label(label)
        for name in stage.parameters
    ]


def extract_parameter(label: str, parameter: Parameter) -> tuple[str, str]:
    """Return `label` without `parameter`, which it must have, and the parameter's value."""
    stages, values = [], []
    for method, parameters in parse_label(label):
        remaining = dict(parameters)
        if method == parameter.method and parameter.name in remaining:
            values.append(remaining.pop(parameter.name))
        stages.append(Stage(method, remaining))
    # An evasion may be applied twice.
    return "+".join(map(str, stages)), ", ".join(values)


def rename_label(label: str, names: Mapping[str, str]) -> str:
    """Return the display name of `label`, or else `label` with each of its methods renamed."""
    if label in names:
        return names[label]
    stages = parse_label(label)
    if names.keys().isdisjoint(text for stage in stages for text in (str(stage), stage.method)):
        return label
    return "+".join(
        names.get(str(stage), str(stage._replace(method=names.get(stage.method, stage.method))))
        for stage in stages
    )
