"""`check` passes plugins that resemble a violation but satisfy every rule."""

import copy

import pytest
import torch
from conformance.plugin_factories import (
    add_noise,
    check_on_images,
    compute_agreement,
    compute_unique_fraction,
    make_attack,
    make_defense,
    make_deploy_defense,
    make_distance_monitor,
    make_monitor,
    make_verifier,
    prune_in_place,
    sample_noise,
    steal_model,
)


def steal_with_custom_optimizer(oracle, thief):
    model = steal_model(oracle, thief)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.as_tensor(thief.pool)).logits.sum().backward()
    optimizer.step()
    return model


def perturb_uncertain_rows(answer, rng):
    probs, is_uncertain = answer.probs.clone(), answer.probs.amax(1) < 0.7
    for _ in range(2):
        shape = probs[is_uncertain].shape
        probs[is_uncertain] += torch.rand(shape, generator=rng, device=rng.device)
    return probs / probs.sum(1, keepdim=True)


@pytest.mark.parametrize(
    "plugin",
    [
        make_defense("noise", lambda answer, rng: add_noise(answer, sample_noise(answer, rng))),
        make_defense("variable-sample-count", perturb_uncertain_rows),
        make_deploy_defense("copy", lambda owner: [prune_in_place(copy.deepcopy(owner.victim))]),
        make_attack("optimizer", steal_with_custom_optimizer),
        make_verifier("fidelity", compute_agreement),
        make_distance_monitor(sign=1),
        make_monitor("repeats", lambda log: 1 - compute_unique_fraction(log)),
    ],
    ids=lambda plugin: plugin.name,
)
def test_check_passes_conforming_variant(plugin):
    [report] = check_on_images(plugin).checked
    assert (report.passed, report.faults) == (["sample-images"], [])
