"""Outputs are matched to the task's classes, or rejected with the parameter that resolves it."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from arena import OutputFormat

CLASSES = ("no", "yes")
PROBS = np.array([[0.9, 0.1], [0.25, 0.75]])
REVERSED_PROBS = PROBS[:, ::-1]


def decode_output(output, kinds=("probs",), labels=CLASSES, stated_names=None, **keys):
    output_format = OutputFormat(kinds, labels, **keys)
    encoded = output_format.encode_output(output, 2, stated_names, is_first=True)
    return output_format.decode_answer(encoded)


@pytest.mark.parametrize(
    ("output", "keys"),
    [
        (PROBS, {"labels": ("0", "1")}),
        (REVERSED_PROBS, {"labels": ("1", "0"), "column_names": ("0", "1")}),
        (REVERSED_PROBS.tolist(), {"column_names": ("yes", "no")}),
        (REVERSED_PROBS, {"stated_names": np.array(["Yes", "No"])}),
        (REVERSED_PROBS, {"labels": ("2", "1"), "stated_names": np.array([1.0, 2.0])}),
        (PROBS[:, 1], {"column_names": CLASSES}),
        (PROBS[:, :1], {"column_names": ("yes", "no")}),
        (pd.DataFrame(REVERSED_PROBS, columns=["yes", "no"]), {}),
        ([{"yes": 0.1, "no": 0.9}, {"no": 0.25, "yes": 0.75}], {}),
        (
            [[{"label": "YES", "score": p}, {"label": "NO", "score": 1 - p}] for p in (0.1, 0.75)],
            {},
        ),
        ({"ids": [1, 2], "scores": PROBS}, {"key": "scores", "column_names": CLASSES}),
        (
            SimpleNamespace(logits=torch.tensor(PROBS, requires_grad=True).log()),
            {"kinds": ("logits",), "column_names": CLASSES},
        ),
        (np.log([1 / 9, 3]), {"kinds": ("logits",), "column_names": CLASSES}),
        ((np.ones((2, 3)), PROBS), {"kinds": ("embedding", "probs"), "column_names": CLASSES}),
    ],
)
def test_equivalent_outputs_give_the_same_probabilities(output, keys):
    np.testing.assert_allclose(decode_output(output, **keys).probs, PROBS, atol=1e-6)


@pytest.mark.parametrize(
    "output",
    [["no", "yes"], np.array([["No"], ["Yes"]]), [{"label": c, "score": 1} for c in CLASSES]],
)
def test_labels_are_matched_by_name_and_reveal_no_probabilities(output):
    answer = decode_output(output, ("label",))
    assert answer.label.tolist() == [0, 1] and answer.fields == {"label"}


@pytest.mark.parametrize(
    ("output", "keys", "message"),
    [
        (PROBS, {}, "does not name its columns. Set classes="),
        (PROBS, {"labels": ("1", "0")}, "does not name its columns"),
        (PROBS, {"stated_names": [0, 1]}, "'0' is not one of .no,yes.. Set labels="),
        (PROBS, {"stated_names": CLASSES, "column_names": ("yes", "no")}, "contradicts"),
        (PROBS, {"column_names": ("no", "no")}, "must occur once"),
        (PROBS, {"kinds": ("logits",)}, "Set returns=probs"),
        (np.log(PROBS), {}, "set returns=logits"),
        (np.array([0, 1]), {}, "set returns=label"),
        (PROBS, {"kinds": ("label",)}, "one label for each input"),
        ([0, 1], {"kinds": ("label",)}, "Set labels="),
        (PROBS[:1], {}, "expected 2 rows"),
        (np.full((2, 3), 1 / 3), {}, "3 column.*2 classes"),
        (PROBS * np.nan, {}, "NaN"),
        (None, {}, "got a NoneType"),
        (["no", "yes"], {}, "expected numbers"),
        ([{"label": name, "score": 0.9} for name in CLASSES], {}, "top_k=None"),
        ({"a": PROBS, "b": PROBS}, {}, "output=NAME"),
    ],
)
def test_invalid_or_ambiguous_output_is_rejected(output, keys, message):
    with pytest.raises(ValueError, match=message):
        decode_output(output, **keys)
