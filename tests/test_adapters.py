import copy
from collections import namedtuple
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from arena import InputError, Recipe, Split, Trainer, Wrapped
from arena.cache.serialization import from_bytes, to_bytes
from arena_plugins.modalities.table import Table

CPU = torch.device("cpu")
NamedOutput = namedtuple("NamedOutput", "aux_logits logits")
INPUTS = torch.randn(64, 6, generator=torch.Generator().manual_seed(0))


class Classifier(nn.Module):
    """Returns `format_output(logits, auxiliary logits, embedding, is_training)`."""

    def __init__(self, format_output=lambda logits, *_: logits, width=3):
        super().__init__()
        torch.manual_seed(0)
        self.hidden = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(0.2))
        self.head, self.auxiliary_head = nn.Linear(8, width), nn.Linear(8, width)
        self.format_output = format_output

    def forward(self, inputs):
        embedding = self.hidden(inputs)
        logits, auxiliary = self.head(embedding), self.auxiliary_head(embedding)
        return self.format_output(logits, auxiliary, embedding, self.training)


def wrap_module(module, returns="logits", **options):
    return Wrapped(module, layer="hidden", returns=returns, **options)


def train_model(model, class_count=3):
    table = Table(class_count, tuple(range(6)), mean=(0.0,) * 6, scale=(1.0,) * 6)
    trainer = Trainer(table, None, Recipe(epochs=5, min_steps=0, augment=False), 0, CPU)
    return trainer.train(Split(INPUTS, INPUTS[:, :class_count].argmax(1)), model=model)


OUTPUT_FORMATS = {
    "mapping": ("logits", lambda z, aux, h, train: {"loss": None, "aux": aux, "logits": z}),
    "attribute": ("logits", lambda z, aux, h, train: SimpleNamespace(aux=aux, logits=z)),
    "named_tuple": ("logits", lambda z, aux, h, train: NamedOutput(aux, z) if train else z),
    "one_tuple": ("logits", lambda z, aux, h, train: (z,)),
    "features_first": ("logits", lambda z, aux, h, train: (h, z)),
    "auxiliary_last": ("logits", lambda z, aux, h, train: (z, aux) if train else z),
    "auxiliary_first": ("logits", lambda z, aux, h, train: [aux, z] if train else z),
    "spatial": ("logits", lambda z, aux, h, train: z[:, :, None, None]),
    "softmax": ("probs", lambda z, aux, h, train: z.softmax(1)),
    "eval_softmax": ("probs", lambda z, aux, h, train: z if train else z.softmax(1)),
    "train_softmax": ("logits", lambda z, aux, h, train: z.softmax(1) if train else z),
    "auxiliary_and_eval_softmax": (
        "probs",
        lambda z, aux, h, train: (aux, z) if train else z.softmax(1),
    ),
}


@pytest.mark.parametrize("name", OUTPUT_FORMATS)
def test_output_format_does_not_change_trained_model(name):
    returns, format_output = OUTPUT_FORMATS[name]
    expected = train_model(wrap_module(Classifier())).answer(INPUTS).probs
    model = wrap_module(Classifier(format_output), returns, class_count=3)
    model.eval().validate_outputs(INPUTS)
    torch.testing.assert_close(train_model(model).answer(INPUTS).probs, expected, atol=5e-3, rtol=0)


def test_eval_only_sigmoid_does_not_change_trained_model():
    expected = train_model(wrap_module(Classifier(width=1)), 2).answer(INPUTS).probs
    module = Classifier(lambda z, aux, h, train: z if train else z.sigmoid(), width=1)
    assert torch.allclose(
        train_model(wrap_module(module, "probs"), 2).answer(INPUTS).probs, expected
    )


def test_ambiguous_outputs_require_output_parameter():
    module = Classifier(lambda z, aux, h, train: (aux, z)).eval()
    with pytest.raises(InputError, match=r"Set `output` to one of \[0, 1\]"):
        wrap_module(module, class_count=3).validate_outputs(INPUTS)
    with pytest.raises(InputError, match="has no output=2"):
        wrap_module(module, output=2).validate_outputs(INPUTS)
    assert torch.equal(wrap_module(module, output=1).predict(INPUTS).logits, module(INPUTS)[1])


def test_predicted_labels_are_not_accepted_as_scores():
    module = Classifier(lambda z, *_: z.argmax(1), width=2).eval()
    with pytest.raises(InputError, match=r"floating-point.*int64"):
        wrap_module(module, "probs").validate_outputs(INPUTS)


@pytest.mark.parametrize(
    ("width", "format_output"),
    [
        (1, lambda z, *_: z.squeeze()),
        (3, lambda z, *_: z.squeeze()),
        (3, lambda z, *_: z.squeeze().log_softmax(1)),
    ],
)
def test_squeezed_output_supports_single_row(width, format_output):
    model = wrap_module(Classifier(format_output, width)).eval()
    model.validate_outputs(INPUTS[:1])
    expected = [values[:1] for values in model.predict(INPUTS, torch.neg)]
    torch.testing.assert_close(list(model.predict(INPUTS[:1], torch.neg)), expected)


@pytest.mark.filterwarnings("ignore:.*(weight_norm|torch.jit)")
@pytest.mark.parametrize(
    "transform",
    [
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        parametrizations.orthogonal,
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        torch.jit.script,
    ],
)
def test_reparametrized_module_can_be_copied_stored_and_trained_again(transform):
    module = Classifier()
    module.head = transform(module.head)
    model = train_model(wrap_module(module))
    clones = [copy.deepcopy(model), from_bytes(bytes(to_bytes(model, {})), {}, CPU)]
    expected = model.predict(INPUTS).logits
    for clone in clones:
        assert torch.equal(clone.predict(INPUTS).logits, expected)
        assert not torch.equal(train_model(clone).predict(INPUTS).logits, expected)
    assert torch.equal(model.predict(INPUTS).logits, expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_scripted_layer_is_rejected():
    module = Classifier()
    module.hidden = torch.jit.script(module.hidden)
    with pytest.raises(InputError, match="'hidden' is compiled by TorchScript"):
        wrap_module(module)
