"""The harness's exception types, and constructors for common input errors."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

from pydantic import ValidationError


class InputError(ValueError):
    """A spec, file or option is invalid. The CLI prints the message and exits with status 2."""


class ExternalModelError(InputError):
    """An external victim failed, answered invalidly or reached `max_calls`. The run stops."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason.removesuffix('.')}.")


class AccessError(RuntimeError):
    """A component read a field or log that it did not declare, or that is not served."""


class BudgetError(RuntimeError):
    """An attack exceeded its query budget, or made no query."""


def make_unknown_name_error(category: str, name: str, known_names: Iterable[str]) -> InputError:
    """Return the error for an unknown `name`, suggesting the closest match in `known_names`."""
    sorted_names = sorted(known_names)
    close_matches = get_close_matches(name.lower(), sorted_names, n=1, cutoff=0.5)
    hint = f" Did you mean '{close_matches[0]}'?" if close_matches else ""
    listing = ", ".join(sorted_names) or "none"
    return InputError(f"Unknown {category} '{name}'.{hint} Known: {listing}.")


def validate_names(category: str, names: Iterable[str], known_names: Collection[str]) -> None:
    """Raise the error of `make_unknown_name_error` for the first of `names` that is unknown."""
    for name in names:
        if name not in known_names:
            raise make_unknown_name_error(category, name, known_names)


def make_validation_error(location: str, error: ValidationError) -> InputError:
    """Convert `error` to one line per invalid key and value, each prefixed with `location`."""
    lines = []
    for details in error.errors():
        key = ".".join(str(part) for part in details["loc"])
        message = details["msg"].removeprefix("Value error, ")
        if details["type"] == "missing":
            lines.append(f"{location}: '{key}' is required.")
        elif key:
            lines.append(f"{location}: {key} = {details['input']!r}: {message}.")
        else:
            lines.append(f"{location}: {message}.")
    return InputError("\n".join(lines))
