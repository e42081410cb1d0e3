"""A prediction function receives the inputs that it was fitted on."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from arena import InputError
from arena_plugins.backbones.blackbox import Blackbox
from arena_plugins.tasks.user_table import UserTable


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "Net Amount": np.where(rng.random(200) < 0.3, 0, rng.lognormal(8, 3, 200)),
            "Visits": rng.integers(9, size=200),
            "Flag": rng.choice([1, np.nan], 200),
            "City": rng.choice(np.array(["New York", "Zürich", None]), 200),
            "Member": rng.random(200) < 0.5,
            "Zone": rng.choice([10, 9, 200], 200),
            "Score": rng.normal(size=200),
            "label": rng.choice(["Yes", "No"], 200),
        }
    )


def load_table(frame, path):
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_parquet(path)
    return UserTable(path=path, categorical="zone", linearity=0).load(Path(), 0)


def answer_inputs(data, inputs, /, **parameters):
    victim = Blackbox(**{"returns": "probs"} | parameters)
    assert victim.unfit(data.modality) is None
    return victim.trained(data.modality, inputs).answer(inputs)


def record_batches(data, inputs, /, **parameters):
    """Return what a prediction function receives for `inputs`."""
    batches, classes = [], data.modality.class_names or ["0"]

    def predict(batch):
        batches.append(batch)
        return [classes[0]] * len(batch)

    # The version separates the caches of this process, which has no store.
    answer_inputs(data, inputs, predict=predict, returns="label", version=id(data), **parameters)
    return batches


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_table_rows_arrive_as_pandas_reads_them(frame, tmp_path, suffix):
    data = load_table(frame, tmp_path / f"rows{suffix}")
    splits = data.owner, data.public, data.verify, data.test
    batches = record_batches(data, torch.cat([split.inputs for split in splits]))
    received, expected = (
        rows.sort_values("Score", ignore_index=True)
        for rows in (pd.concat(batches), frame.drop(columns="label"))
    )
    pd.testing.assert_frame_equal(received, expected, check_exact=True)


def test_perturbed_table_rows_keep_their_types(frame, tmp_path, rng):
    data = load_table(frame, tmp_path / "rows.csv")
    (batch,) = record_batches(data, data.modality.perturb_inputs(data.test.inputs, rng))
    assert batch.dtypes.equals(frame.dtypes.drop("label")) and set(batch["Zone"]) == {9, 10, 200}


def test_pipeline_and_its_onnx_export_select_columns_by_name(frame, tmp_path):
    frame["City"] = frame["City"].fillna("Oslo")
    features, data = frame[["Score", "City", "Net Amount"]], load_table(frame, tmp_path / "a.csv")
    transformer = make_column_transformer(
        (OneHotEncoder(), ["City"]), (StandardScaler(), ["Score", "Net Amount"])
    )
    pipeline = make_pipeline(transformer, LogisticRegression()).fit(features, frame["label"])
    (path := tmp_path / "a.onnx").write_bytes(to_onnx(pipeline, features).SerializeToString())
    expected = pipeline.predict_proba(pd.concat(record_batches(data, data.test.inputs)))
    for parameters in ({"predict": pipeline.predict_proba}, {"onnx": path}):
        answer = answer_inputs(data, data.test.inputs, **parameters)
        np.testing.assert_allclose(answer.probs, expected, atol=1e-5)
    labels = answer_inputs(data, data.test.inputs, onnx=path, returns="label").label
    assert labels.tolist() == expected.argmax(1).tolist()


def test_estimator_that_does_not_fit_is_rejected_without_a_call(frame, tmp_path):
    data = load_table(frame, tmp_path / "rows.csv")
    for features, labels, message in [
        (frame[["Score"]].rename(columns={"Score": "id"}), frame["label"], "column 'id'"),
        (frame[["Score"]].to_numpy(), frame["label"], "fitted on 1 features"),
        (frame[["Score"]], frame["Visits"], "'0' is not one of"),
    ]:
        predict = LogisticRegression().fit(features, labels).predict_proba
        with pytest.raises(InputError, match=message):
            Blackbox(predict=predict, returns="probs").unfit(data.modality)


@pytest.mark.parametrize(
    ("parameters", "shape", "max_value"),
    [
        ({}, (5, 1, 8, 8), 1),
        ({"inputs": "nhwc", "mean": 0.5, "std": 0.25}, (5, 8, 8, 1), 2),
        ({"inputs": "flat", "std": 1 / 16}, (5, 64), 16),
        ({"inputs": "uint8"}, (5, 8, 8, 1), 255),
        ({"inputs": "pil"}, (5, 8, 8), 255),
    ],
)
def test_images_arrive_in_the_declared_format(digits, parameters, shape, max_value):
    batch = np.array(record_batches(digits, digits.test.inputs[:5], **parameters)[0])
    assert (batch.shape, batch.max()) == (shape, max_value)


def test_onnx_graph_with_fixed_batch_size_and_external_weights(digits, tmp_path):
    import onnx
    from onnx import helper, numpy_helper

    def save_model(weights):
        graph = helper.make_graph(
            [helper.make_node("MatMul", ["x", "w"], ["y"])],
            "linear",
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [2, 64])],
            [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [2, 10])],
            [numpy_helper.from_array(weights.numpy(), "w")],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(model, path, save_as_external_data=True, location="weights")

    path, inputs = tmp_path / "linear.onnx", digits.test.inputs[:5]
    for weights in torch.randn(2, 64, 10):
        save_model(weights)
        answer = answer_inputs(digits, inputs, onnx=path, returns="logits", inputs="flat")
        torch.testing.assert_close(answer.probs, (inputs.flatten(1) @ weights).softmax(1))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("returns=probs", "exactly one of predict and onnx"),
        ("predict=math:exp", "'returns' is required"),
        ("predict=math:pi,returns=probs", "expected a function"),
        ("predict=absent:predict,returns=probs", "failed to import"),
        ("predict=math:exp,returns=[probs,logits]", "one of label, probs and logits"),
        ("predict=math:exp,returns=probs,inputs=pil", "frame or array"),
        ("predict=math:exp,returns=probs,labels=a", "a distinct name for each"),
        ("predict=math:exp,returns=probs", "raised TypeError"),
        ("onnx=absent.onnx,returns=probs", "Cannot read absent.onnx"),
        ("onnx=seen.csv,returns=probs", "as an ONNX model"),
    ],
)
def test_invalid_victim_raises_before_any_job(plan_blackbox, parameters, message):
    with pytest.raises(InputError, match=message):
        plan_blackbox(f"blackbox[{parameters}]").play(workers=0)


def test_missing_onnx_extra_is_named(plan_blackbox, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match=r"pip install '\.\[onnx\]'"):
        plan_blackbox("blackbox[onnx=seen.csv,returns=probs]")
