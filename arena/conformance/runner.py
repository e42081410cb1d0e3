"""Runs one check on one task, and attributes each failure to a conformance rule."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from arena.cache.value_snapshot import take_snapshot
from arena.conformance.device_tracking import track_default_device_tensors
from arena.conformance.fixtures import TaskFixture
from arena.conformance.violations import RuleViolationError
from arena.contracts.errors import AccessError, BudgetError
from arena.jobs.isolation import isolate_global_state
from arena.jobs.validation import InvalidOutputError
from arena.registry.registry import format_plugin_error

RULE_BY_ERROR_TYPE: dict[type, str] = {AccessError: "access", BudgetError: "budget"}


@contextmanager
def isolate_check() -> Iterator[None]:
    """Run the block under a job's global state, converting errors to `RuleViolationError`."""
    try:
        with isolate_global_state(seed=0), warnings.catch_warnings(action="ignore"):
            yield
    except RuleViolationError:
        raise
    except InvalidOutputError as error:
        raise RuleViolationError("valid", error.problem, error.hint) from None
    except (Exception, SystemExit) as error:
        rule = RULE_BY_ERROR_TYPE.get(type(error), "runs")
        problem = " ".join([format_plugin_error(error), *getattr(error, "__notes__", ())])
        raise RuleViolationError(rule, problem) from error


def run_check(check: Callable[[TaskFixture], object], fixture: TaskFixture) -> None:
    """Raise `RuleViolationError` unless `check` passes on `fixture` and is reproducible.

    Its output must be the same in a second run, which has a different default device.
    """

    def snapshot_output() -> object:
        fixture.reset_data()
        with isolate_check():
            return take_snapshot(check(fixture))

    expected = snapshot_output()
    with track_default_device_tensors() as source_locations:
        try:
            is_reproduced = snapshot_output() == expected
        except RuleViolationError:
            is_reproduced = False
    # Equal output under a different default device satisfies both `seed` and `device`.
    if is_reproduced:
        return
    if snapshot_output() != expected or not source_locations:
        raise RuleViolationError("seed", "Two runs with the same seed returned different results.")
    locations = "; ".join(list(dict.fromkeys(source_locations))[:3])
    problem = f"A tensor is created on the default device, not the data's device ({locations})."
    raise RuleViolationError("device", problem)
