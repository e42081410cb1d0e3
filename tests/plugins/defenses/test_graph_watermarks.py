"""Watermarks for graph classification."""

from functools import cache

import pytest
import torch

from arena import InputError, Owner, Split
from arena_plugins.defenses._entanglement import soft_nearest_neighbour_loss
from arena_plugins.defenses.backdoor_wm import BackdoorWm
from arena_plugins.defenses.imperceptible_wm import ImperceptibleWm, encode_signature
from arena_plugins.defenses.random_wm import RandomWm
from arena_plugins.defenses.survive_wm import SurviveWm


@pytest.fixture(scope="module")
def clean_model(toy_dataset, toy_trainer):
    return toy_trainer.train(toy_dataset.owner)


@pytest.fixture(scope="module")
def deploy_on_graphs(toy_dataset, toy_trainer, clean_model):
    def deploy_on_graphs(defense, data=toy_dataset.owner, steps=80):
        trainer, rng = toy_trainer.but(min_steps=steps), torch.Generator().manual_seed(0)
        return defense.deploy(
            Owner(
                modality=toy_dataset.modality,
                data=data,
                victim=clean_model,
                trainer=trainer,
                rng=rng,
            )
        )

    return deploy_on_graphs


@pytest.fixture(scope="module")
def get_deployment(deploy_on_graphs):
    """A function that deploys each watermark once."""
    return cache(deploy_on_graphs)


def compute_accuracy(model, data):
    return (model.answer(data.inputs).label == data.labels).float().mean()


@pytest.mark.parametrize(
    "watermark",
    [RandomWm(), BackdoorWm(size=0.7), SurviveWm(size=0.7), ImperceptibleWm(triggers=16)],
    ids=lambda watermark: watermark.name,
)
def test_graph_watermark_is_only_in_watermarked_model_and_preserves_accuracy(
    watermark, get_deployment, toy_dataset, clean_model
):
    deployment = get_deployment(watermark)
    assert compute_accuracy(deployment.model, deployment.key) >= 0.9
    assert compute_accuracy(clean_model, deployment.key) <= 0.75
    assert compute_accuracy(deployment.model, toy_dataset.test) >= 0.8


def test_survive_wm_weight_increases_entanglement(get_deployment, toy_dataset):
    def compute_entanglement(deployment):
        target_inputs = toy_dataset.owner.inputs[
            toy_dataset.owner.labels == deployment.key.labels[0]
        ]
        combined = toy_dataset.modality.cat([target_inputs, deployment.key.inputs])
        groups = torch.arange(len(combined)) < len(target_inputs)
        return soft_nearest_neighbour_loss(
            deployment.model.answer(combined).embedding, groups, 0.02
        )

    assert (
        compute_entanglement(get_deployment(SurviveWm(size=0.7)))
        > compute_entanglement(get_deployment(SurviveWm(size=0.7, weight=0))) + 0.1
    )


def test_imperceptible_wm_encodes_signature_in_training_graphs_within_epsilon(
    deploy_on_graphs, toy_dataset
):
    key = deploy_on_graphs(ImperceptibleWm(signature="Ada", epsilon=0.1, triggers=12), steps=20).key
    assert key.labels.tolist() == encode_signature("Ada", 12, 2) != encode_signature("Bo", 12, 2)
    originals = key.inputs.with_features((key.inputs.x > 0.5).float())
    perturbation = (key.inputs.x - originals.x).abs().amax(0) / toy_dataset.owner.inputs.x.std(0)
    assert 0.05 < perturbation.max() <= 0.1 + 1e-5
    true_labels = dict(
        zip(
            toy_dataset.modality.rows(toy_dataset.owner.inputs),
            toy_dataset.owner.labels.tolist(),
            strict=True,
        )
    )
    assert [
        1 - true_labels[row] for row in toy_dataset.modality.rows(originals)
    ] == key.labels.tolist()


def test_backdoor_wm_raises_without_eligible_carriers(deploy_on_graphs, toy_dataset):
    one_class = Split(toy_dataset.owner.inputs, torch.zeros_like(toy_dataset.owner.labels))
    with pytest.raises(InputError, match="no graph outside the target class"):
        deploy_on_graphs(BackdoorWm(), one_class)
