"""Watermarks and fingerprints on several image shapes and class counts."""

import cloudpickle
import pytest
import torch

from arena import Access, Answer, Recipe, Split, Suspect, Trainer, Transcript
from arena_plugins.backbones.small_cnn import SmallCnn
from arena_plugins.defenses.backdoor import Backdoor
from arena_plugins.defenses.dawn import Dawn
from arena_plugins.defenses.ewe import Ewe
from arena_plugins.defenses.none import NoDefense
from arena_plugins.modalities.images import Images
from arena_plugins.verifiers import dawn
from arena_plugins.verifiers.ipguard import IpGuard
from arena_plugins.verifiers.misentry import MiSentry
from arena_plugins.verifiers.trigger import Trigger
from arena_plugins.verifiers.uap import Uap

ROW_COUNT = 129  # The last training batch and the last prediction chunk have one row.
DEFENSE_VERIFIER_PAIRS = {
    "backdoor": (Backdoor(triggers=ROW_COUNT), Trigger()),
    "ewe": (Ewe(triggers=ROW_COUNT, rounds=1), Trigger()),
    "dawn": (Dawn(rate=0.3), dawn.Dawn()),
    "ipguard": (NoDefense(), IpGuard(points=ROW_COUNT, steps=3)),
    "uap": (NoDefense(), Uap(steps=2, clusters=43, neighbours=3, encoder_steps=2)),
    "misentry": (NoDefense(), MiSentry(points=ROW_COUNT, zoo=3, rounds=1)),
}


@pytest.fixture(scope="module", params=[(2, 1, 13, 9), (10, 3, 12, 20), (100, 3, 7, 7)], ids=str)
def image_task(request):
    classes, channels, height, width = request.param
    modality = Images(classes=classes, channels=channels, height=height, width=width, shift=1)
    images = torch.rand(
        ROW_COUNT, channels, height, width, generator=torch.Generator().manual_seed(0)
    )
    data = Split(images, torch.arange(ROW_COUNT) % classes)
    backbone = SmallCnn(channels=4, width=16)
    trainer = Trainer(modality, backbone, Recipe(epochs=3, min_steps=0), 0, torch.device("cpu"))
    victim, stranger = (trainer.but(seed=seed).train(data) for seed in (0, 1))
    return {"modality": modality, "data": data, "trainer": trainer}, victim, stranger


@pytest.mark.parametrize("name", DEFENSE_VERIFIER_PAIRS)
def test_unpickled_judge_scores_matching_suspect_as_one(
    name, image_task, deploy, claim, suspect, rng
):
    arguments, victim, stranger = image_task
    (defense, verifier), inputs = DEFENSE_VERIFIER_PAIRS[name], arguments["data"].inputs
    deployment = deploy(defense, victim=victim, **arguments)
    judge = verifier.prepare(
        claim(deployment, verify=arguments["data"], strangers=[suspect(stranger)], **arguments)
    )
    judge = cloudpickle.loads(cloudpickle.dumps(judge))
    matching_suspect = suspect(deployment.model)
    if name == "dawn":
        transcript = Transcript(inputs, deployment.answer(inputs, rng))
        matching_suspect = Suspect(
            lambda queries: deployment.answer(queries, rng), [Access.LABEL], transcript
        )
    elif defense.trains:
        # Three steps are too few to learn a watermark, so a stub returns the key's labels.
        key = deployment.key
        assert key.inputs.shape == inputs.shape and 0 <= key.inputs.min() <= key.inputs.max() <= 1
        assert key.labels.max() < arguments["modality"].classes
        assert not torch.equal(deployment.model.head.weight, victim.head.weight)
        matching_suspect = Suspect(lambda _: Answer(label=key.labels), [Access.LABEL])
    assert judge(matching_suspect) == pytest.approx(1)
