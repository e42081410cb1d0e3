from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import arena
from arena import InputError
from arena.registry.plugin_loader import unload_plugin_files
from arena_plugins.backbones.own import Own
from arena_plugins.modalities.table import Table

SOURCE = """
import torch
from torch import nn
from own_sizes import WIDTH

class Net(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.conv, self.relu = nn.Conv2d(1, 8, 3), nn.ReLU(inplace=True)
        self.hidden, self.head = nn.Linear(288, WIDTH), nn.Linear(WIDTH, num_classes)
        self.unused_branch = nn.Identity()

    def forward(self, x):
        x = self.relu(self.conv(self.unused_branch(x).detach() * 0 + x))
        return self.head(self.relu(self.hidden(x.view(len(x), -1))))

def make_softmax_net(num_classes):
    return nn.Sequential(Net(num_classes), nn.Softmax(1))

def make_three_class_net():
    return Net(3)

def make_seeded_net():
    torch.manual_seed(1)
    return Net(10)

def make_linear_net():
    return nn.Sequential(nn.Linear(5, 10))
"""
NET_PARAMS = "factory=own_net:Net,layer=hidden,returns=logits"
SPEC = {"tasks": ["digits"], "attacks": [], "verifiers": [], "monitors": [], "seeds": [0]}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own_net.py").write_text(SOURCE)
    Path("own_sizes.py").write_text("WIDTH = 32")
    yield
    unload_plugin_files()


def plan_own_victim(params, defenses=("none",)):
    return arena.plan(SPEC, victims=[f"own[{params}]"], defenses=list(defenses))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ("factory=own_net:Net,layer=hidden,returns=probs", "set returns=logits"),
        ("factory=own_net:make_softmax_net,layer=0.hidden,returns=logits", "Set returns=probs"),
        ("factory=own_net:Net,layer=hidden", "'returns' is required"),
        ("factory=own_net:Net,layer=hiden,returns=logits", "Did you mean 'hidden'"),
        ("factory=own_net:Net,layer=relu,returns=logits", "runs 2 times"),
        ("factory=own_net:Net,layer=unused_branch,returns=logits", "does not depend on its layer"),
        ("factory=own_net:make_three_class_net,layer=hidden,returns=logits", "outputs 3 classes"),
        (
            "factory=own_net:make_seeded_net,layer=hidden,returns=logits",
            "same weights on every call",
        ),
        ("factory=own_net:make_linear_net,layer=0,returns=logits", r"inputs of shape \[1, 8, 8\]"),
        ("factory=own_net.py:absent,layer=0,returns=logits", "defines no 'absent'"),
        ("factory=no_such_net:make,layer=0,returns=logits", "failed to import"),
        (f"{NET_PARAMS},weights=absent.pt", "absent.pt"),
    ],
)
def test_plan_rejects_invalid_own_parameters(params, message):
    with pytest.raises(InputError, match=message):
        plan_own_victim(params)


@pytest.mark.parametrize("returns", ["logits", "probs"])
def test_own_maps_single_output_to_class_one_and_passes_raw_table_units(returns):
    def make_module():
        activation = nn.Sigmoid() if returns == "probs" else nn.Identity()
        layers = nn.Sequential(nn.Linear(2, 4), nn.Linear(4, 1), activation, nn.Flatten(0))
        # All logits are between 0 and 1, so they resemble probabilities.
        layers[1].weight.data *= 0.01
        layers[1].bias.data.fill_(0.5)
        return layers

    table, inputs = Table(2, (0, 1), mean=(5.0, 0.0), scale=(2.0, 1.0)), torch.randn(9, 2)
    backbone = Own(factory=make_module, layer="0", returns=returns)
    assert backbone.unfit(table) is None
    model = backbone.build(table, inputs)
    raw_inputs = inputs * torch.tensor(table.scale) + torch.tensor(table.mean)
    assert torch.allclose(
        model.answer(inputs).probs[:, 1], model.module[:2](raw_inputs).sigmoid()[:, 0]
    )
    assert torch.allclose(model.answer(inputs).embedding, model.module[0](raw_inputs))
    with pytest.raises(InputError, match="is declared to return"):
        wrong_returns = "probs" if returns == "logits" else "logits"
        Own(factory=make_module, layer="0", returns=wrong_returns).unfit(table)


def test_own_propagates_embedding_edit_to_logits(digits):
    backbone = Own(factory="own_net:Net", layer="hidden", returns="logits")
    inputs = digits.test.inputs.clone(memory_format=torch.channels_last)
    model = backbone.build(digits.modality, inputs)
    output = model.predict(inputs, lambda embedding: embedding - 0.1)
    assert output.embedding.min() < 0
    assert torch.allclose(output.logits, model.module.head(output.embedding.relu()), atol=1e-6)


def test_pretrained_victim_is_served_unchanged_and_copied_for_fine_tuning(digits, trainer):
    backbone = Own(factory="own_net:Net", layer="hidden", returns="logits")
    own_trainer = arena.Trainer(digits.modality, backbone, digits.recipe, 7, trainer.device)
    model = own_trainer.train(digits.owner)
    accuracy, state = digits.accuracy(model.answer(digits.test.inputs)), model.module.state_dict()
    save_file(state, "a.safetensors")
    torch.save(
        {"epoch": 3, "state_dict": {f"module.{key}": value for key, value in state.items()}}, "b.pt"
    )
    assert accuracy > 0.9
    for file in ("a.safetensors", "b.pt"):
        results = plan_own_victim(
            f"{NET_PARAMS},weights={file},unseen=true", ["none", "backdoor"]
        ).play(workers=0, out="out")
        rows = {row["defense"]: row for row in results["deployments"]}
        assert rows["none"]["accuracy"] == accuracy and not rows["none"]["fine_tuned"]
        assert rows["backdoor"]["fine_tuned"] and rows["backdoor"]["accuracy_drop"] < 0.05
    assert "fine-tune a copy of the supplied victim: backdoor" in Path("out/README.md").read_text()
    stranger = backbone.model_copy(update={"weights": Path("b.pt")}).build(
        digits.modality, digits.owner.inputs
    )
    assert digits.accuracy(stranger.answer(digits.test.inputs)) < 0.3


def test_pretrained_victim_requires_declared_training_rows(digits):
    torch.save(arena.Factory.from_value("own_net:Net").make(10).state_dict(), "a.pt")
    for name in ("owner", "public"):
        split = getattr(digits, name)
        np.savez(f"{name}.npz", x=split.inputs[:, 0], y=split.labels)
    victims = [f"own[{NET_PARAMS},weights=a.pt]"]
    for task in ("digits", "images[path=public.npz]"):
        with pytest.raises(
            InputError,
            match=r"training data of the victim own.* is not declared.*trained_on=.*unseen=",
        ):
            arena.plan(SPEC, tasks=[task], victims=victims)
    declared_tasks = ["images[path=public.npz,trained_on=owner.npz]"]
    assert arena.plan(SPEC, tasks=declared_tasks, victims=victims, defenses=["none"]).count()[
        "jobs"
    ]


def test_own_rejects_pickled_module_and_mismatched_weights():
    torch.save(nn.Linear(2, 2), "whole.pt")
    torch.save(nn.Linear(2, 2).state_dict(), "other.pt")
    torch.save(
        arena.Factory.from_value("own_net:make_three_class_net").make().state_dict(), "three.pt"
    )
    expected_messages = {
        "whole": "no state dict, but the objects torch.nn.modules.linear.Linear",
        "other": "missing keys conv.weight",
        "three": "size mismatch",
    }
    for name, message in expected_messages.items():
        with pytest.raises(InputError, match=message):
            plan_own_victim(f"{NET_PARAMS},weights={name}.pt")


def test_factory_or_helper_edit_invalidates_cache():
    assert not plan_own_victim(NET_PARAMS).play(workers=0)["failed"]
    Path("own_net.py").write_text(SOURCE + "# A comment changes nothing.\n")
    assert plan_own_victim(NET_PARAMS).count()["to_run"] == 0
    Path("own_sizes.py").write_text("WIDTH = 160")
    assert plan_own_victim(NET_PARAMS).count()["to_train"] == 1
    Path("own_sizes.py").write_text("WIDTH = 32")
    Path("own_net.py").write_text(SOURCE.replace("ReLU", "ELU"))
    assert plan_own_victim(NET_PARAMS).count()["to_train"] == 1
