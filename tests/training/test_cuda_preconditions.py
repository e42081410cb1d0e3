"""What CUDA kernels require and CPU kernels do not check, asserted on the CPU."""

import ast
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

import arena
import arena_plugins
from arena.conformance.device_tracking import track_default_device_tensors
from arena.training import trainer as trainer_module
from arena.workspace import load_registry
from arena_plugins.backbones.own import Own
from arena_plugins.verifiers.ipguard import IpGuard

CPU = torch.device("cpu")
OPTIMIZERS = ["adamw", "adam", "sgd", "muon"]
TORCHVISION_NAMES = ["resnet18", "resnet34", "resnet50", "vgg16", "densenet121", "googlenet"]
SMALL_BACKBONES = {
    "mlp[hidden=8,width=8]": "sample-images",
    "small-cnn[channels=4]": "sample-images",
    "small-resnet[channels=4]": "sample-images",
    "airbench[channels=4]": "sample-images",
    "own": "sample-images",
    "pretrained": "sample-images",
    **dict.fromkeys(["gcn", "gat", "graphsage", "ssgc"], "sample-graphs"),
    "word2vec[width=8]": "sample-text",
    "ngram-bag[width=8,buckets=64]": "sample-labelled-text",
}


def make_convolutional_module(num_classes, in_channels):
    convolutions = nn.Conv2d(in_channels, 4, 3), nn.ReLU(), nn.Conv2d(4, 8, 3)
    return nn.Sequential(*convolutions, nn.Flatten(), nn.LazyLinear(num_classes))


@contextmanager
def assert_equal_layouts():
    """Assert that each weight, its gradient and its state agree in strides, dtype and device.

    Fused CUDA optimizers require this, except for the strides of dimensions of size 1.
    """
    layout_sets = []

    def record_layouts(optimizer, *_):
        for weight, state in optimizer.state.items():
            if weight.grad is not None:
                tensors = [weight, weight.grad, *(state[key] for key in state if key != "step")]
                assert len(tensors) > 2
                layout_sets.append({(t.squeeze().stride(), t.dtype, t.device) for t in tensors})

    with register_optimizer_step_post_hook(record_layouts):
        yield
    assert layout_sets and [layouts for layouts in layout_sets if len(layouts) > 1] == []


def train_one_step(backbone, task, optimizer):
    data = load_registry().create_component("task", task).load(Path(), 0)
    recipe = backbone.adapt(data.recipe).but(optimizer=optimizer, batch_size=2)
    trainer = arena.Trainer(data.modality, backbone, recipe, 0, CPU).with_step_count(1)
    with assert_equal_layouts(), track_default_device_tensors() as source_locations:
        trainer.train(data.owner)
    assert source_locations == []


def test_every_trainable_backbone_is_listed():
    listed_names = {selector.partition("[")[0] for selector in SMALL_BACKBONES}
    names = {row["name"] for row in arena.components("backbone")}
    assert names - listed_names - set(TORCHVISION_NAMES) == {"blackbox"}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(("selector", "task"), SMALL_BACKBONES.items())
def test_step_under_autocast_has_equal_layouts(selector, task, optimizer, monkeypatch, request):
    # On a GPU, every recipe but `bf16="never"` trains under autocast.
    monkeypatch.setattr(trainer_module, "is_bf16_enabled", lambda recipe, _: recipe.bf16 != "never")
    if selector == "pretrained":
        selector = f"pretrained[model={request.getfixturevalue('timm_model_directory')}]"
    if selector == "own":
        backbone = Own(factory=make_convolutional_module, layer="3", returns="logits")
    else:
        backbone = load_registry().create_component("backbone", selector)
    train_one_step(backbone, task, optimizer)


@pytest.mark.parametrize("name", TORCHVISION_NAMES)
def test_torchvision_step_has_equal_layouts(name):
    """Every optimizer allocates its state with `zeros_like`, so one optimizer suffices."""
    train_one_step(load_registry().create_component("backbone", name), "sample-images", "sgd")


def test_ipguard_step_on_channels_last_images_has_equal_layouts(rng):
    images = torch.rand(4, 3, 5, 5, generator=rng).to(memory_format=torch.channels_last)
    model = arena.Network(nn.Flatten(), nn.Linear(75, 3))
    with assert_equal_layouts():
        IpGuard(steps=1).optimize_points(model, images, torch.tensor([[0, 1]] * 4))


def test_weights_receive_gradients_after_no_grad_pass_under_autocast(digits, trainer, monkeypatch):
    def pseudo_label_loss(model, batch, indices):
        with torch.no_grad():
            labels = model(batch).logits.argmax(1)
        return nn.functional.cross_entropy(model(batch).logits, labels)

    monkeypatch.setattr(trainer_module, "is_bf16_enabled", lambda *_: True)
    inputs = digits.owner.inputs
    model = trainer.with_step_count(1).fit(inputs, pseudo_label_loss)
    assert not torch.equal(model.head.weight, trainer.build(inputs).head.weight)


def test_only_cpu_code_creates_generator_without_device():
    """A CPU generator cannot sample a CUDA tensor. Tasks and `arena verify` run on the CPU."""
    files = [
        file
        for package in (arena, arena_plugins)
        for file in Path(package.__file__).parent.rglob("*.py")
        if file.parent.name not in ("tasks", "user_data", "ownership") and file.name != "splits.py"
        if "torch.Generator(" in file.read_text()
    ]
    calls = [
        (file.name, ast.unparse(node))
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "torch.Generator"
    ]
    assert calls and [call for call in calls if call[1] == "torch.Generator()"] == []
