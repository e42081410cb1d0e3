"""Why a job produced no output."""

import errno
import re
import traceback
from dataclasses import dataclass
from enum import Enum, auto

from arena.contracts.errors import ExternalModelError, InputError

# torch's CPU allocator, the CUDA runtime, cuBLAS and cuDNN raise a RuntimeError without a code.
OUT_OF_MEMORY_PATTERN = re.compile(
    r"MemoryError|bad_alloc|(out of|not enough|can't allocate|Cannot allocate) memory"
    r"|ALLOC(ATION)?_FAILED"
)


class FailureKind(Enum):
    """Determines the scheduler's response to a failure."""

    ERROR = auto()
    """The job and its dependents fail."""
    MEMORY = auto()
    """The job is retried once, with no other job running."""
    CORRUPT = auto()
    """The entry `Failure.key` is rebuilt, and the job is retried."""
    DRAIN = auto()
    """The run stops once the running jobs have finished, so that no paid answer is lost."""
    FATAL = auto()
    """The run stops."""


@dataclass(frozen=True)
class Failure:
    """A job's failure. `reason` is shown to the user."""

    reason: str
    kind: FailureKind = FailureKind.ERROR
    traceback: str = ""
    key: str = ""

    @classmethod
    def from_exception(cls, error: BaseException) -> "Failure":
        """Classify `error`."""
        trace = "".join(traceback.format_exception(error))
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            reason = "the store's disk is full; `arena store prune` frees space"
            return cls(reason, FailureKind.FATAL, trace)
        if isinstance(error, ExternalModelError):
            return cls(str(error).removesuffix("."), FailureKind.DRAIN, trace)
        reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        kind = FailureKind.MEMORY if OUT_OF_MEMORY_PATTERN.search(reason) else FailureKind.ERROR
        return cls(reason, kind, trace)
