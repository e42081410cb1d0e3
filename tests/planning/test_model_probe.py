import threading

import pytest
import torch
from torch import nn

import arena
from arena import InputError, Network
from arena.tables.raw import SkipReason
from arena_plugins.backbones.mlp import Mlp
from arena_plugins.backbones.own import Own

SPEC = {
    "tasks": ["digits"],
    "defenses": ["none"],
    "attacks": [],
    "verifiers": [],
    "monitors": [],
    "seeds": [0],
}
GRADIENT_VERIFIERS = ["ipguard", "uap", "misentry"]


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.head = nn.Linear(64, 16), nn.Linear(16, 10)

    def embed(self, inputs):
        return self.hidden(inputs)

    def forward(self, inputs):
        return self.head(self.embed(inputs.flatten(1)))


class NoGradTrunk(Classifier):
    @torch.no_grad()
    def embed(self, inputs):
        return self.hidden(inputs)


class NumpyPreprocessing(Classifier):
    def embed(self, inputs):
        return self.hidden(torch.from_numpy(inputs.numpy()))


class QuantizedInputs(Classifier):
    def embed(self, inputs):
        return self.hidden((inputs * 255).round() / 255)


class NoGradForward(Classifier):
    forward = torch.no_grad()(Classifier.forward)


class RequiresLabels(Classifier):
    def forward(self, inputs, labels=None):
        if self.training and labels is None:
            raise ValueError("labels are required")
        return super().forward(inputs)


class ZeroInitializedHead(arena.Backbone):
    name = "zero-head"

    def build(self, modality, inputs):
        head = nn.Linear(64, 10)
        nn.init.zeros_(head.weight)
        return Network(nn.Flatten(), head)


class Supplied(Mlp):
    name = "supplied"

    def trained(self, modality, inputs):
        return self.build(modality, inputs).requires_grad_(False)


class Declared(Supplied):
    name = "declared"

    def excludes_evaluation_rows(self):
        return True


def make_frozen_trunk():
    module = Classifier()
    module.hidden.requires_grad_(False)
    return module


def make_frozen_module():
    return Classifier().requires_grad_(False)


def make_compiled_module():
    return torch.compile(Classifier(), backend="eager")


def make_scripted_module():
    return torch.jit.script(Classifier())


def make_unpicklable_module():
    module = Classifier()
    module.lock = threading.Lock()
    return module


def make_own(factory, **parameters):
    return Own(factory=factory, layer="hidden", returns="logits", **parameters)


def get_skip_codes(**spec):
    """Return the reason code of each skipped component, by its label."""
    rows = arena.plan(SPEC, **spec)._plan.skipped.values()
    columns = ("verifier", "attack", "defense", "thief", "victim")
    return {next(filter(None, map(row.get, columns))): row["reason_code"] for row in rows}


@pytest.mark.parametrize("factory", [NoGradTrunk, NumpyPreprocessing, QuantizedInputs])
def test_victim_without_input_gradients_skips_only_components_that_need_them(factory):
    codes = get_skip_codes(
        victims=[make_own(factory)],
        defenses=["backdoor", "mad", "ewe"],
        attacks=["jbda"],
        verifiers=["agreement", *GRADIENT_VERIFIERS],
    )
    assert codes == dict.fromkeys(["ewe", *GRADIENT_VERIFIERS], SkipReason.NO_INPUT_GRADIENTS)


def test_thief_without_input_gradients_skips_jbda():
    codes = get_skip_codes(thieves=[make_own(NoGradTrunk)], attacks=["jbda", "knockoff"])
    assert codes == {"jbda": SkipReason.NO_INPUT_GRADIENTS}


@pytest.mark.parametrize(
    "backbone", [make_own(make_frozen_trunk), make_own(make_compiled_module), ZeroInitializedHead()]
)
def test_differentiable_model_skips_nothing(backbone):
    spec = {"defenses": ["ewe"], "attacks": ["jbda"], "verifiers": ["ipguard"]}
    assert get_skip_codes(victims=[backbone], thieves=[backbone], **spec) == {}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (make_frozen_module, "none of its weights receives a gradient"),
        (NoGradForward, "none of its weights receives a gradient"),
        (RequiresLabels, "labels are required"),
        (make_scripted_module, "compiled by TorchScript"),
    ],
)
def test_untrainable_backbone_is_skipped_with_reason(factory, message):
    (row,) = arena.plan(SPEC, victims=["mlp", make_own(factory)])._plan.skipped.values()
    assert message in row["reason"]
    with pytest.raises(InputError, match=f"No thief backbone.*{message}"):
        arena.plan(SPEC, thieves=[make_own(factory)])


def test_unpicklable_model_is_rejected_before_training():
    with pytest.raises(InputError, match=r"cannot be pickled.*lock"):
        arena.plan(SPEC, victims=[make_own(make_unpicklable_module)])


def test_frozen_victim_is_extracted_and_skips_components_that_train_it(tmp_path):
    torch.save(Classifier().state_dict(), path := tmp_path / "victim.pt")
    spec = SPEC | {"victims": [make_own(make_frozen_module, weights=path, unseen=True)]}
    results = arena.run(
        spec,
        defenses=["none", "backdoor"],
        attacks=["knockoff"],
        verifiers=["agreement"],
        alpha=0.5,
        null={"calibration": 1, "held_out": 1, "decoys": 0},
        workers=0,
    )
    assert len(results["thefts"]) == 1 and not results["failed"]
    assert {
        (row["defense"], row["verifier"], row["reason_code"]) for row in results["skipped"]
    } == {("backdoor", None, SkipReason.NOT_TRAINABLE)}
    roles = {row["role"] for row in results["scores"]}
    assert "stolen" in roles and not any("twin" in role for role in roles)
    with pytest.raises(InputError, match=r"No defense.*backdoor needs to train"):
        arena.plan(spec, defenses=["backdoor"])


def test_plugin_victim_requires_declared_training_rows():
    with pytest.raises(InputError, match=r"not declared.*Supplied\.excludes_evaluation_rows"):
        arena.plan(SPEC, victims=[Supplied()])
    assert get_skip_codes(thieves=[Supplied()], attacks=["knockoff"]) == {}
    codes = get_skip_codes(victims=[Declared()], defenses=["none", "ewe"], verifiers=["ipguard"])
    assert codes == {"ewe": SkipReason.NOT_TRAINABLE}
