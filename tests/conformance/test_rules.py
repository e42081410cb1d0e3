"""For each conformance rule, `check` reports a plugin that violates it, with a hint for a fix."""

import pytest
from conformance.plugin_factories import (
    check_on_images,
)
from conformance.violating_plugins import VIOLATIONS_BY_RULE

from arena.conformance.violations import RULE_HINTS


@pytest.mark.parametrize(
    ("rule", "plugin", "message"),
    [
        pytest.param(rule, plugin, message, id=f"{rule}-{plugin.kind}-{plugin.name}")
        for rule, cases in VIOLATIONS_BY_RULE.items()
        for plugin, message in cases
    ],
)
def test_check_reports_violation_with_hint(rule, plugin, message):
    report = check_on_images(plugin)
    [violation] = report.faults
    assert (violation.rule, message in violation.problem) == (rule, True), str(report)
    assert not report
    assert f"[{rule}]" in str(report) and f"Fix: {violation.hint}" in str(report)


def test_every_rule_has_a_violating_plugin():
    # `loads` requires a plugin file, and is covered by test_check.py.
    assert {"loads", *VIOLATIONS_BY_RULE} == set(RULE_HINTS)
