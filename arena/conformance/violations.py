"""The conformance rules, and the reports of their violations."""

from dataclasses import dataclass, field
from typing import Self

RULE_HINTS = {
    "loads": "Correct the import or the name; tournaments ignore a plugin that fails to load.",
    "declared": "Use sets, as in `access = {Access.PROBS}` and `modalities = {...}`.",
    "fits": "Check `modalities`, `access` and `needs_key`, or pass a compatible --task.",
    "runs": "Correct the error, or exclude this kind of task with `modalities` or `access`.",
    "seed": "Sample from the supplied generator (`generator=rng`), and keep no global state.",
    "valid": "Return the shapes and types that docs/api.md specifies.",
    "batch": "Compute each row from its own input, and statistics once from the owner's data.",
    "budget": "Call `oracle.query` at least once, with at most `oracle.remaining` inputs.",
    "access": "Declare the fields read in `access` or `optional`, and those served in `serves`.",
    "unchanged": "Modify a copy: `inputs.clone()`, `copy.deepcopy(model)`.",
    "stored": "Store tensors, modules and plain values; not open files, locks or iterators.",
    "finite": "Return one finite number: guard divisions, logarithms and variances of few values.",
    "sign": "Higher means more suspicious: negate a distance or a p-value.",
    "device": "Pass `device=rng.device` for each new tensor and layer, or use `*_like` or `new_*`.",
}
"""The default hint for fixing a violation, by rule name."""


class RuleViolationError(Exception):
    """Raised by a check when `rule` is violated. `hint` defaults to `RULE_HINTS[rule]`."""

    def __init__(self, rule: str, problem: str, hint: str | None = None) -> None:
        super().__init__(problem)
        self.rule, self.problem, self.hint = rule, problem, hint or RULE_HINTS[rule]


@dataclass(frozen=True)
class Violation:
    """A violated `rule`, the `tasks` on which `problem` occurred, and a `hint` for fixing it."""

    rule: str
    problem: str
    hint: str
    tasks: tuple[str, ...] = ()


@dataclass
class ComponentReport:
    """The check result of one component, or of a plugin that failed to load."""

    subject: str
    passed: list[str] = field(default_factory=list)
    """The tasks on which it violated no rule."""
    faults: list[Violation] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """The checks that were skipped, with the reasons."""

    def add_violation(self, error: RuleViolationError, *tasks: str) -> Self:
        """Record `error` for `tasks`, merged with any violation of the same rule and problem."""
        duplicates = [
            violation
            for violation in self.faults
            if (violation.rule, violation.problem) == (error.rule, error.problem)
        ]
        for duplicate in duplicates:
            self.faults.remove(duplicate)
            tasks = (*duplicate.tasks, *tasks)
        self.faults.append(Violation(error.rule, error.problem, error.hint, tasks))
        return self

    def __str__(self) -> str:
        passed_suffix = f": passed on {', '.join(self.passed)}" if self.passed else ""
        status = "FAIL" if self.faults else "ok" if self.passed else "skip"
        lines = [f"{status:<4} {self.subject}{passed_suffix}"]
        for violation in self.faults:
            task_suffix = f" on {', '.join(violation.tasks)}" if violation.tasks else ""
            lines.append(f"     [{violation.rule}]{task_suffix}: {violation.problem}")
            lines.append(f"     Fix: {violation.hint}")
        return "\n".join([*lines, *(f"     Not checked: {note}" for note in self.notes)])


@dataclass(frozen=True)
class Conformance:
    """The result of `arena.check`. It is truthy if no rule was violated, and prints as a report."""

    checked: list[ComponentReport]

    @property
    def faults(self) -> list[Violation]:
        """The violations of all the components."""
        return [violation for report in self.checked for violation in report.faults]

    def __bool__(self) -> bool:
        return not self.faults

    def __str__(self) -> str:
        return "\n".join(map(str, self.checked))

    __repr__ = __str__
