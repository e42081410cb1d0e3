"""Conformance checks for a backbone."""

import dataclasses

import torch

from arena.conformance.checks.answers import assert_valid_model
from arena.conformance.fixtures import TaskFixture
from arena.conformance.snapshots import assert_unchanged
from arena.conformance.violations import RuleViolationError
from arena.contracts.backbone import Backbone


def check_backbone(backbone: Backbone, fixture: TaskFixture) -> object:
    trainer = dataclasses.replace(fixture.make_trainer(0), backbone=backbone)
    with assert_unchanged("build()", {"the data": fixture.data}):
        model = trainer.build(fixture.data.owner.inputs)
    answer = assert_valid_model(model, fixture, "the built model")
    embedding, logits = model.predict(fixture.data.test.inputs[:2], torch.zeros_like)
    if embedding.shape[1] and (
        embedding.any() or not torch.allclose(logits[0], logits[1], atol=1e-5)
    ):
        problem = "forward() ignores `edit`, which defenses use to add noise."
        hint = "Return `Network(body, head)`, or apply `edit` to the embedding before the head."
        raise RuleViolationError("valid", problem, hint)
    return answer
