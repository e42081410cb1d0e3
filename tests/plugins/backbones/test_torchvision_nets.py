"""torchvision's networks as backbones."""

import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

import arena
from arena.planning.job_graph import derive_seed
from arena_plugins.attacks.knockoff import Knockoff
from arena_plugins.backbones.torchvision_nets import (
    Densenet121,
    Googlenet,
    Resnet18,
    Resnet50,
    Vgg16,
)
from arena_plugins.modalities.images import Images

BACKBONES = [Resnet18, Resnet50, Vgg16, Densenet121, Googlenet]
TRAINING_ROW_COUNT = 16
GREYSCALE_BUILD_ARGS = Images(10, 1, 8, 8), torch.zeros(2, 1, 8, 8)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_backbone_trains_and_is_extracted(backbone, digits, rng):
    owner, public, test = (
        split[split.labels < 2] for split in (digits.owner, digits.public, digits.test)
    )
    modality = Images(2, 1, 8, 8)
    recipe = backbone().adapt(arena.Recipe(epochs=10, min_steps=0, lr=2e-3))

    class LastBatchStatistics(backbone):
        def build(self, modality, inputs):
            # Ten steps are too few for batch norm's moving average at the default momentum.
            model = super().build(modality, inputs)
            for layer in model.modules():
                if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                    layer.momentum = 1.0
            return model

    trainer = arena.Trainer(modality, LastBatchStatistics(), recipe, 0, rng.device)
    victim = trainer.train(owner[:TRAINING_ROW_COUNT])
    thief = arena.Thief(
        modality=modality,
        pool=public.inputs,
        draw=lambda n: public.inputs[:n],
        trainer=trainer.but(seed=1),
        rng=rng,
        labelled=public[:0],
    )
    stolen_model = Knockoff().steal(
        arena.Oracle(victim.answer, modality, Knockoff.access, TRAINING_ROW_COUNT), thief
    )
    for model in (victim, stolen_model):
        answer = model.answer(test.inputs)
        assert answer.embedding.shape == (len(test), 1024)
        print("ACC", (answer.label == test.labels).float().mean())
        assert (answer.label == test.labels).float().mean() > 0.7  # chance is 0.5 ± 0.06


@pytest.mark.parametrize(
    ("backbone", "classes", "shape", "map_height"),
    [(backbone, 100, (3, 28, 32), 4) for backbone in BACKBONES]
    + [(Googlenet, 2, (3, 5, 9), 1), (Resnet18, 10, (1, 96, 64), 6)],
)
def test_build_preserves_resolution_of_small_images(backbone, classes, shape, map_height):
    # The meta device computes shapes without running the kernels.
    images = torch.rand(1, *shape)
    with torch.device("meta"):
        model = backbone().build(Images(classes, *shape), images).to("meta").eval()
    feature_maps = []
    model.body[0][1].register_forward_hook(lambda _, __, output: feature_maps.append(output))
    assert model(images.to("meta")).logits.shape == (1, classes)
    assert feature_maps[0].shape[2] == (-(-shape[1] // 32) if backbone is Vgg16 else map_height)


@pytest.mark.parametrize("backbone", [Resnet18, Densenet121, Googlenet])
def test_weights_file_reproduces_torchvision_features(backbone, tmp_path, rng):
    options = {"init_weights": False, "transform_input": True} if backbone is Googlenet else {}
    original = torchvision.models.get_model(backbone.model_name, **options)
    images = torch.rand(2, 3, 128, 128, generator=rng)
    normalize = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    original.fc = original.classifier = nn.Identity()
    for layer in original.modules():
        layer.momentum = 1.0  # one forward pass then sets usable batch norm statistics
    with torch.no_grad():
        original(normalize(images))
        expected = original.eval()(normalize(images))
        save_file(original.state_dict(), file := tmp_path / "weights.safetensors")
        warm_start = backbone(weights=file)
        features = warm_start.build(Images(10, 3, 128, 128), images).eval().body[0](images)
    torch.testing.assert_close(features, expected, atol=5e-3, rtol=1e-2)
    assert warm_start.files() == (file,)


def test_vgg16_loads_torchvision_vgg16_bn_state(tmp_path):
    with torch.device("meta"):
        reference_state = torchvision.models.vgg16_bn().features.state_dict(prefix="features.")
    state = {
        key: torch.full(value.shape, 3, dtype=value.dtype) for key, value in reference_state.items()
    }
    save_file(state, file := tmp_path / "vgg.safetensors")
    trunk = Vgg16(weights=file).build(*GREYSCALE_BUILD_ARGS).body[0][1]
    assert all((value == 3).all() for value in trunk.state_dict().values())


def test_resnet18_loads_lightning_checkpoint_and_rejects_resnet34(tmp_path):
    state = torchvision.models.resnet18().state_dict(prefix="model.")
    torch.save({"state_dict": state, "epoch": 1}, file := tmp_path / "last.ckpt")
    trunk = Resnet18(weights=file).build(*GREYSCALE_BUILD_ARGS).body[0][1]
    assert torch.equal(trunk.layer4[1].conv2.weight, state["model.layer4.1.conv2.weight"])
    torch.save(state | {"model.layer1.2.conv1.weight": torch.zeros(64, 64, 3, 3)}, file)
    with pytest.raises(arena.InputError, match=r"unexpected keys layer1\.2"):
        Resnet18(weights=file).build(*GREYSCALE_BUILD_ARGS)


def test_derive_seed_ignores_weights_path():
    original, moved = (
        Resnet18(weights=f"{directory}/net.safetensors") for directory in ("old", "new")
    )
    assert derive_seed(original) == derive_seed(moved)


def test_plan_includes_strangers_for_each_backbone_initialization(tmp_path):
    save_file({"any": torch.zeros(1)}, file := tmp_path / "net.safetensors")
    options = {"victims": [f"resnet18[weights={file}]"], "thieves": ["resnet18"], "store": tmp_path}
    plan = arena.plan({"tasks": ["digits"]}, **options, defenses=["none"], verifiers=["agreement"])
    rows = [pending.key for pending in plan._plan.innocents.values()]
    backbones = {row["backbone"] for row in rows if row["role"] == "held-out"}
    assert backbones == {*options["victims"], *options["thieves"]}


def test_build_keeps_pretrained_stem_filters_for_small_images(monkeypatch):
    original = torchvision.models.resnet18()
    weights = torchvision.models.ResNet18_Weights
    monkeypatch.setattr(weights, "get_state_dict", lambda *_, **__: original.state_dict())
    stem = Resnet18(pretrained=True).build(*GREYSCALE_BUILD_ARGS).body[0][1].conv1
    assert stem.stride == (1, 1) and torch.equal(stem.weight, original.conv1.weight)


def test_backbone_rejects_invalid_weights_and_channel_count(tmp_path):
    file = tmp_path / "weights.safetensors"
    with pytest.raises(arena.InputError, match=r"weights=.* is not a file"):
        Resnet18(weights=file).files()
    torch.save({}, file)
    with pytest.raises(arena.InputError, match="contains no state dict"):
        Resnet18(weights=file).build(*GREYSCALE_BUILD_ARGS)
    save_file({"conv1.weight": torch.zeros(3)}, file)
    with pytest.raises(arena.InputError, match=r"size mismatch for conv1\.weight"):
        Resnet18(weights=file).build(*GREYSCALE_BUILD_ARGS)
    with pytest.raises(ValueError, match="not both"):
        Resnet18(weights=file, pretrained=True)
    with pytest.raises(arena.InputError, match="1 or 3 channels"):
        Resnet18().build(Images(10, 4, 8, 8), torch.zeros(2, 4, 8, 8))
