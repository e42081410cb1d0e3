"""Image watermarks that are trained into the victim: `backdoor` and `ewe`."""

from statistics import mean

import pytest
import torch

from arena import Access, Owner
from arena_plugins.defenses._entanglement import soft_nearest_neighbour_loss
from arena_plugins.defenses.backdoor import Backdoor
from arena_plugins.defenses.ewe import Ewe, capture_activations
from arena_plugins.verifiers.trigger import Trigger


@pytest.fixture(scope="module")
def deployments(deploy):
    defenses = {"backdoor": Backdoor(), "ewe": Ewe(), "zero_kappa": Ewe(kappa=0)}
    defenses["high_temperature"] = Ewe(kappa=500, temperature=100)
    return {name: deploy(defense) for name, defense in defenses.items()}


@pytest.mark.parametrize("name", ["backdoor", "ewe", "high_temperature"])
def test_watermark_is_only_in_watermarked_model_and_preserves_accuracy(
    name, deployments, claim, suspect, strangers, digits, victim
):
    deployment = deployments[name]
    judge = Trigger().prepare(claim(deployment))
    assert judge(suspect(deployment.model)) >= 0.95
    assert mean(judge(suspect(model)) for model in strangers) < 0.2
    watermarked_accuracy, clean_accuracy = (
        digits.accuracy(model.answer(digits.test.inputs)) for model in (deployment.model, victim)
    )
    assert watermarked_accuracy > clean_accuracy - 0.03


def compute_entanglement(deployment, data):
    """Return the loss between triggers of the most frequent label and `data` of that class."""
    label = deployment.key.labels.mode().values
    groups = [split.inputs[split.labels == label][:12] for split in (deployment.key, data)]
    embedding = deployment.model.predict(torch.cat(groups)).embedding
    return soft_nearest_neighbour_loss(
        embedding, torch.arange(len(embedding)) < len(groups[0]), 0.1
    )


def test_ewe_entanglement_exceeds_backdoor_and_zero_kappa(deployments, digits):
    entanglements = {
        name: compute_entanglement(deployment, digits.verify)
        for name, deployment in deployments.items()
    }
    assert entanglements["ewe"] > 1.5 * max(entanglements["backdoor"], entanglements["zero_kappa"])


def test_ewe_transfers_to_stolen_model_better_than_backdoor(
    deployments, claim, suspect, strangers, digits, trainer
):
    def compute_score_margin(deployment):
        judge, queries = Trigger().prepare(claim(deployment)), digits.public.inputs
        answer = deployment.model.answer(queries).only([Access.PROBS])
        stolen_model = trainer.but(seed=50).imitate(queries, answer)
        return judge(suspect(stolen_model)) - mean(judge(suspect(model)) for model in strangers)

    assert (
        compute_score_margin(deployments["ewe"])
        > compute_score_margin(deployments["backdoor"]) + 0.1
    )


@pytest.mark.parametrize("seed", range(4))
def test_ewe_optimization_lowers_clean_model_target_rate_to_chance(seed, digits, victim, trainer):
    def compute_target_rate(ewe):
        rng = torch.Generator().manual_seed(seed)
        arguments = {"modality": digits.modality, "data": digits.owner, "trainer": trainer}
        key = ewe.make_key(Owner(victim=victim, rng=rng, **arguments))
        return (victim.answer(key.inputs).label == key.labels).float().mean()

    assert compute_target_rate(Ewe()) < 0.1 < compute_target_rate(Ewe(rounds=0))


def test_ewe_takes_triggers_from_source_task(deploy, digits, trainer):
    auxiliary = 1 - digits.public.inputs
    ewe = Ewe(source="other", triggers=20, rounds=0)
    key = deploy(ewe, auxiliary=auxiliary, trainer=trainer.but(epochs=1, min_steps=0)).key
    assert ewe.auxiliary_task(digits.modality) == "other"
    assert Ewe().auxiliary_task(digits.modality) is None
    assert len(set(digits.modality.rows(key.inputs)) & set(digits.modality.rows(auxiliary))) == 20


def test_capture_activations_returns_hidden_layers_and_removes_hooks(victim, digits):
    inputs = digits.verify.inputs[:3]
    activations, _ = capture_activations(victim, inputs, 9)
    assert [activation.shape[1] for activation in activations] == [128, 64]
    assert torch.equal(activations[-1], victim(inputs).embedding)
    assert not any(module._forward_pre_hooks for module in victim.modules())
