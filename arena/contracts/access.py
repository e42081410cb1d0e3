"""The output fields that a service can expose."""

from enum import StrEnum


class Access(StrEnum):
    """The name of a field of an `Answer`."""

    LABEL = "label"
    PROBS = "probs"
    EMBEDDING = "embedding"
