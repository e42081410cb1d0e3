"""Watermarks and monitors detect theft of a text classifier."""

import copy

import pytest
import torch

from arena import Claim, Owner, Trainer, Transcript, Watch
from arena_plugins.backbones.ngram_bag import NgramBag
from arena_plugins.defenses.backdoor import Backdoor
from arena_plugins.defenses.dawn import Dawn
from arena_plugins.defenses.ewe import Ewe
from arena_plugins.defenses.none import NoDefense
from arena_plugins.monitors.prada import Prada
from arena_plugins.monitors.vardetect import VarDetect
from arena_plugins.verifiers.dawn import Dawn as DawnVerifier
from arena_plugins.verifiers.trigger import Trigger


@pytest.fixture(scope="module")
def data(banking_dataset):
    return banking_dataset


@pytest.fixture(scope="module")
def trainer(data):
    recipe = data.recipe.but(epochs=1, min_steps=150, batch_size=32, lr=0.03)
    backbone = NgramBag(width=32, buckets=2048, dropout=0.1)
    return Trainer(data.modality, backbone, recipe, 0, torch.device("cpu"))


@pytest.fixture(scope="module")
def owner_arguments(data, trainer):
    victim = trainer.train(data.owner)
    return {"modality": data.modality, "data": data.owner, "victim": victim, "trainer": trainer}


@pytest.fixture(scope="module")
def stranger(data, trainer):
    return trainer.but(seed=1).train(data.public)


@pytest.fixture
def prepare_judge(data, trainer, suspect, rng):
    def prepare_verifier(verifier, deployment):
        arguments = {"modality": data.modality, "data": data.owner, "verify": data.verify}
        arguments |= {"deployment": deployment, "victim": suspect(deployment.model)}
        return verifier.prepare(Claim(trainer=trainer, rng=rng, **arguments))

    return prepare_verifier


@pytest.mark.parametrize("defense", [Backdoor(triggers=50), Ewe()], ids=["backdoor", "ewe"])
def test_trigger_detects_exact_copy(
    defense, data, owner_arguments, stranger, prepare_judge, suspect, rng
):
    deployment = defense.deploy(Owner(**owner_arguments, rng=rng))
    judge = prepare_judge(Trigger(), deployment)
    assert data.accuracy(deployment.model.answer(data.test.inputs)) > 0.9
    assert judge(suspect(copy.deepcopy(deployment.model))) > 0.9
    assert judge(suspect(stranger)) < 0.5


def test_dawn_detects_extracted_model(
    data, trainer, owner_arguments, stranger, prepare_judge, suspect, rng
):
    deployment = Dawn(rate=0.1).deploy(Owner(**owner_arguments, rng=rng))
    queries = data.draw(300, rng)
    log = Transcript(queries, deployment.answer(queries, rng))
    stolen = trainer.but(seed=2, min_steps=400).imitate(log.inputs, log.answer)
    judge = prepare_judge(DawnVerifier(), deployment)
    assert judge(suspect(stolen, log)) > 0.5
    assert judge(suspect(stranger, log)) < 0.1


@pytest.mark.parametrize("monitor", [Prada(), VarDetect(steps=100)], ids=["prada", "vardetect"])
def test_monitor_ranks_thief_above_benign_clients(
    monitor, data, stsb_dataset, owner_arguments, rng
):
    modality, deployment = data.modality, NoDefense().deploy(Owner(**owner_arguments, rng=rng))

    def make_transcript(inputs):
        return Transcript(inputs, deployment.answer(inputs, rng))

    benign = make_transcript(data.verify.inputs)
    judge = monitor.prepare(
        Watch(modality=modality, deployment=deployment, benign=benign, data=data.owner, rng=rng)
    )
    clients = [data.draw(300, rng) for _ in range(19)]
    clients += [modality.perturb_inputs(inputs, rng) for inputs in clients]
    seed_queries = data.draw(30, rng)
    thief_queries = {
        "prada": modality.cat([modality.perturb_inputs(seed_queries, rng) for _ in range(10)]),
        "vardetect": modality.adopt(stsb_dataset.draw(300, rng), stsb_dataset.modality),
    }[monitor.name]
    benign_scores = [judge(make_transcript(inputs)) for inputs in clients]
    assert judge(make_transcript(thief_queries)) > max(benign_scores)
