import pytest
import torch
from torch import nn

import arena
from arena import InputError


class Classifier(nn.Module):
    def __init__(self, class_count=3):
        super().__init__()
        self.hidden = nn.Linear(6, 8)
        self.head = nn.Linear(8, class_count)

    def forward(self, inputs):
        return self.head(self.hidden(inputs / 255))


class InPlaceClassifier(Classifier):
    def forward(self, inputs):
        inputs /= 255
        return self.head(self.hidden(inputs))


class BufferReusingClassifier(Classifier):
    def forward(self, inputs):
        self.buffer = getattr(self, "buffer", torch.empty(len(inputs), self.head.out_features))
        return self.buffer[: len(inputs)].copy_(super().forward(inputs))


class SqueezingClassifier(Classifier):
    def forward(self, inputs):
        return super().forward(inputs).squeeze()


class MappingClassifier(Classifier):
    def forward(self, inputs):
        return {"inputs": inputs, "logits": super().forward(inputs)}


def get_scores(module_class, inputs, class_count=3, **options):
    torch.manual_seed(0)
    owner, *suspects = (module_class(class_count) for _ in range(3))
    verdicts = arena.verify(owner, suspects, inputs=inputs, **options)
    return [row["score"] for row in verdicts.suspects]


@pytest.mark.parametrize("module_class", [InPlaceClassifier, BufferReusingClassifier])
@pytest.mark.parametrize("options", [{}, {"layer": "hidden"}])
def test_in_place_operations_change_neither_scores_nor_inputs(module_class, options, rng):
    inputs = 255 * torch.rand(200, 6, generator=rng)
    original_inputs = inputs.clone()
    expected_scores = get_scores(Classifier, inputs, **options)
    assert get_scores(module_class, inputs, **options) == expected_scores
    assert get_scores(module_class, inputs.numpy(), **options) == expected_scores
    assert torch.equal(inputs, original_inputs)


def test_output_validation_does_not_normalize_inputs_in_place(rng):
    inputs = 255 * torch.randn(200, 6, generator=rng)
    options = {"layer": "hidden", "kind": "logits"}
    expected_scores = get_scores(Classifier, inputs, **options)
    assert get_scores(InPlaceClassifier, inputs, **options) == expected_scores


@pytest.mark.parametrize(
    ("class_count", "kind", "layer"),
    [(1, "logits", None), (3, None, None), (1, "logits", "hidden"), (3, "logits", "hidden")],
)
def test_squeezed_output_of_last_single_row_batch_is_scored(class_count, kind, layer, rng):
    inputs = 2550 * torch.randn(arena.Model.chunk + 1, 6, generator=rng)
    options = {"class_count": class_count, "layer": layer, "kind": kind}
    expected_scores = get_scores(Classifier, inputs, **options)
    assert get_scores(SqueezingClassifier, inputs, **options) == expected_scores


def test_output_without_batch_dimension_is_rejected():
    with pytest.raises(InputError, match=r"owner.*shape \[180\] for 30 inputs"):
        arena.verify(nn.Flatten(0), nn.Identity(), inputs=torch.ones(30, 6))


@pytest.mark.parametrize("kind", [None, "logits"])
def test_logits_field_is_read_as_the_output(kind, rng):
    inputs = 2550 * torch.randn(50, 6, generator=rng)
    expected_scores = get_scores(Classifier, inputs, kind=kind)
    assert get_scores(MappingClassifier, inputs, kind=kind) == expected_scores
