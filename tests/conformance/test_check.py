"""How `check` and `assert_conforms` load their targets, select tasks and report."""

import pytest
import torch
from conformance.plugin_factories import (
    check_on_images,
    make_defense,
)

import arena


def test_check_reports_load_error_of_target(tmp_path):
    (tmp_path / "mine.py").write_text("import no_such_module")
    [violation] = check_on_images(tmp_path / "mine.py").faults
    assert violation.rule == "loads" and "no_such_module" in violation.problem


def test_check_reports_load_error_of_additional_plugin(tmp_path):
    (tmp_path / "mine.py").write_text("import no_such_module")
    report = arena.check("top1", plugins=[tmp_path / "mine.py"], tasks=["sample-images"])
    [violation] = report.faults
    assert violation.rule == "loads" and "no_such_module" in violation.problem
    with pytest.raises(arena.InputError, match="absent does not exist"):
        arena.check("top1", plugins=["absent"])


def test_check_covers_every_declared_modality():
    def answer_scaled_inputs(self, deployment, inputs, rng):
        return deployment.model.answer(inputs * 0.9)

    defense = make_defense(
        "scale", respond=answer_scaled_inputs, modalities={"image", "graph", "x"}
    )
    [report] = arena.check(defense).checked
    assert report.passed == ["sample-images"]
    violations = [(violation.rule, violation.tasks) for violation in report.faults]
    assert violations == [("runs", ("sample-graphs",))]
    assert report.notes == ["no sample task has the modality 'x'"]


def test_check_reports_source_line_of_pickled_plugin(tmp_path):
    path = arena.new("defense", "mine", tmp_path)
    source = path.read_text()
    path.write_text(source.replace("remainder = 1 -", "remainder = torch.ones(len(answer), 1) -"))
    [violation] = check_on_images(path).faults
    assert violation.rule == "device" and f"{path}, line 19" in violation.problem


def test_assert_conforms_raises_with_report_and_preserves_rng_state():
    defense = make_defense("unnormalized", lambda answer, rng: answer.probs * 2)
    rng_state = torch.get_rng_state()
    with pytest.raises(AssertionError, match=r"(?s)\[valid\].*Fix: Clamp"):
        arena.assert_conforms(defense, tasks=["sample-images"])
    assert torch.equal(rng_state, torch.get_rng_state())
