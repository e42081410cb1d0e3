from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from arena import InputError, Trainer
from arena_plugins.backbones.mlp import Mlp
from arena_plugins.tasks.user_table import UserTable

SPLITS = ("owner", "public", "verify", "test")


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "Weight": rng.permutation(100) + 0.5,
            "town": rng.choice(["Oslo", "Bern", "Évry"], 100),
            "label": np.repeat([10, 2], 50),
        }
    )


def load_table(path, frame=None, **params):
    if frame is not None:
        if path.suffix == ".parquet":
            frame.to_parquet(path)
        elif path.suffix == ".xlsx":
            frame.to_excel(path, index=False)
        else:
            frame.to_csv(path, index=False)
    return UserTable(path=path, **{"linearity": 0, **params}).load(Path(), 0)


def get_raw_weights(dataset, split):
    values = (
        getattr(dataset, split).inputs[:, 0] * dataset.modality.scale[0] + dataset.modality.mean[0]
    )
    return values.mul(2).round().div(2).tolist()


def test_load_assigns_each_row_to_one_split_with_values_and_label(tmp_path, frame):
    dataset = load_table(tmp_path / "t.csv", frame)
    actual_rows = [
        (weight, ["Bern", "Oslo", "Évry"][row[1:].argmax()], [2, 10][label])
        for name in SPLITS
        for weight, row, label in zip(
            get_raw_weights(dataset, name),
            getattr(dataset, name).inputs,
            getattr(dataset, name).labels,
            strict=True,
        )
    ]
    assert sorted(actual_rows) == sorted(frame.itertuples(index=False, name=None))
    owner_weights = dataset.owner.inputs[:, 0]
    assert (owner_weights.mean(), owner_weights.std(correction=0)) == pytest.approx(
        (0, 1), abs=1e-5
    )


def test_load_reads_parquet_and_spreadsheet_csv_identically(tmp_path, frame):
    expected = load_table(tmp_path / "t.csv", frame)
    export_frame = frame.rename(columns=str.upper).assign(NOTE=[f"n{i}" for i in range(100)])
    export_frame.loc[::3, "TOWN"] = export_frame["TOWN"].str.upper()
    text = "\ufeffOur table;;\r\n\r\n" + export_frame.to_csv(
        sep=";", decimal=",", lineterminator="\r\n"
    )
    (tmp_path / "export.csv").write_bytes(text.encode())
    exported = load_table(tmp_path / "export.csv", case_sensitive=False)
    assert exported.notes[-1].startswith("Excluded") and exported.notes[-1].endswith(
        "column 1, note."
    )
    for dataset in (
        exported,
        load_table(tmp_path / "t.xlsx", frame),
        load_table(tmp_path / "t.csv.gz", frame),
        load_table(tmp_path / "t.parquet", frame.astype({"town": "category"})),
    ):
        assert torch.equal(dataset.public.inputs, expected.public.inputs)
        assert torch.equal(dataset.public.labels, expected.public.labels)


def test_load_applies_classes_categorical_and_drop(tmp_path, frame):
    frame.assign(zip=[1, 2] * 50).to_csv(tmp_path / "t.csv", index=False)
    dataset = load_table(tmp_path / "t.csv", classes=["10", "2"], categorical="ZIP", drop="town")
    first_class_weights = frame["Weight"][frame["label"] == 10]
    assert [weight in set(first_class_weights) for weight in get_raw_weights(dataset, "test")] == (
        dataset.test.labels == 0
    ).tolist()
    assert dataset.modality.source_columns == (0, 1, 1)


def test_load_imputes_missing_values_with_owner_mean_and_adds_note(tmp_path, frame):
    frame.loc[:9, "Weight"] = np.nan
    dataset = load_table(tmp_path / "t.csv", frame)
    assert sum(int((getattr(dataset, split).inputs[:, 0] == 0).sum()) for split in SPLITS) == 10
    assert "Missing values replaced by the mean: weight." in dataset.notes


@pytest.mark.parametrize("overlap", [0, 25])
def test_trained_on_rows_appear_only_in_owner_split(tmp_path, frame, overlap):
    frame[::4].to_csv(tmp_path / "seen.csv", index=False)
    main_frame = frame if overlap else frame.drop(frame.index[::4])
    dataset = load_table(tmp_path / "t.csv", main_frame, trained_on=tmp_path / "seen.csv")
    assert any(note.startswith("Left out 25 rows") for note in dataset.notes) == bool(overlap)
    assert sorted(get_raw_weights(dataset, "owner")) == sorted(frame["Weight"][::4])
    assert sorted(
        weight for split in SPLITS for weight in get_raw_weights(dataset, split)
    ) == sorted(frame["Weight"])


@pytest.mark.parametrize("copy_count", [1, 2])
def test_trained_on_rejects_file_against_itself(tmp_path, frame, copy_count):
    path = tmp_path / "t.csv"
    with pytest.raises(InputError, match=rf"{100 * copy_count} rows of .* are also in"):
        load_table(path, pd.concat([frame] * copy_count), trained_on=path)


def test_abstract_returns_new_rows_with_valid_one_hot_columns(tmp_path, frame, rng):
    dataset = load_table(tmp_path / "t.csv", frame)
    triggers = dataset.modality.abstract(dataset.owner.inputs, rng)
    assert (triggers[:, 1:].sum(1) == 1).all()
    assert set(dataset.modality.rows(triggers)) - set(dataset.modality.rows(dataset.owner.inputs))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("Weight", "12 kg", "line 5, column 'Weight': '12 kg' is not a plain number"),
        ("Weight", "inf", "line 5"),
        ("label", "", "line 5, column 'label': '' is not a label"),
        ("label", 7, "class '7' has 1 example"),
    ],
)
def test_load_reports_invalid_cell(tmp_path, frame, column, value, message):
    frame = frame.astype(object)
    frame.loc[3, column] = value
    with pytest.raises(InputError, match=message):
        load_table(tmp_path / "t.csv", frame)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (
            lambda frame: frame.assign(Weight=frame["Weight"].map("${}".format)),
            "not a plain number",
        ),
        (lambda frame: frame.assign(label=1), "one class"),
        (lambda frame: frame.assign(TOWN=1), "two columns named 'town'"),
        (lambda frame: frame[["label"]], "no feature column"),
        (lambda frame: frame[::4], "too few"),
    ],
)
def test_load_rejects_unusable_table(tmp_path, frame, transform, message):
    with pytest.raises(InputError, match=message):
        load_table(tmp_path / "t.csv", transform(frame))


def count_rows(dataset):
    return sum(len(getattr(dataset, split)) for split in SPLITS)


@pytest.mark.parametrize("label", ["3", 3, "column 3"])
def test_load_numbers_columns_of_file_without_header(tmp_path, frame, label):
    frame.to_csv(path := tmp_path / "t.csv", index=False, header=False)
    with pytest.raises(InputError, match="no header"):
        load_table(path, label=label)
    dataset = load_table(path, label=label, header="false", delimiter="comma")
    assert torch.equal(dataset.test.inputs, load_table(path, frame).test.inputs)


@pytest.mark.parametrize("header", [0, "0", -1])
def test_header_rejects_line_number_below_one(header):
    with pytest.raises(ValueError, match="header"):
        UserTable(path="t.csv", header=header)


@pytest.mark.parametrize(
    "classes",
    [["a", "b", "NA"], ["a", "b", "None"], ["a", "b", "-"], [0, 1, -1], [1, 2, -999], [0, 1, "?"]],
)
def test_load_requires_missing_marker_to_be_declared_as_class(tmp_path, frame, classes):
    frame["label"] = np.resize(classes, 100)
    with pytest.raises(InputError, match=r"33 row.*missing label.*classes=\["):
        load_table(tmp_path / "t.csv", frame)
    assert load_table(tmp_path / "t.csv", classes=classes).modality.classes == 3


@pytest.mark.parametrize("classes", [[-1, 1], ["+", "-"], ["none", "mild"], [-2, -1, 0]])
def test_load_accepts_unambiguous_signs_as_classes(tmp_path, frame, classes):
    frame["label"] = np.resize(classes, 100)
    assert load_table(tmp_path / "t.csv", frame).modality.classes == len(classes)


@pytest.mark.parametrize(
    ("column", "get_count"),
    [
        ("label", lambda modality: modality.classes),
        ("town", lambda modality: modality.source_columns.count(1)),
    ],
)
def test_case_sensitive_decides_whether_values_merge(tmp_path, frame, column, get_count):
    frame[column], path = np.resize(["A", "a", "b"], 100), tmp_path / "t.csv"
    with pytest.raises(InputError, match=r"both 'A' and 'a'\. Set case_sensitive"):
        load_table(path, frame)
    assert get_count(load_table(path, case_sensitive=True).modality) == 3
    assert get_count(load_table(path, case_sensitive=False).modality) == 2


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("PatientID", np.arange(100) * 7),
        ("row", np.arange(100)[::-1]),
        ("row", np.random.default_rng(0).permutation(100)),
        ("", np.arange(100) % 50),
        ("ticket", [f"{'' if i % 4 else 'A/5 '}{1000 + i % 80}" for i in range(100)]),
    ],
)
def test_load_excludes_identifier_column(tmp_path, frame, name, values):
    frame.insert(0, name, values)
    dataset = load_table(tmp_path / "t.csv", frame)
    assert dataset.modality.source_columns == (0, 1, 1, 1)
    assert dataset.notes[-1].endswith(f": {name.lower() or 'column 1'}.")


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize(
    ("values", "role"),
    [
        (np.arange(100) ** 2, "numeric"),
        (-(np.arange(100) // 3), "numeric"),
        ([f"P{i // 5}" for i in range(100)], "categorical"),
    ],
)
def test_load_rejects_possible_identifier_that_leaks(tmp_path, frame, values, role, is_shuffled):
    frame["code"] = values
    frame = frame.sample(frac=1, random_state=0) if is_shuffled else frame
    with pytest.raises(InputError, match=f"drop=code or, if it is a feature, {role}=code"):
        load_table(tmp_path / "t.csv", frame)
    assert load_table(tmp_path / "t.csv", **{role: "code"}).modality.source_columns[-1] == 2


def test_load_rejects_timestamp_of_file_sorted_by_class(tmp_path, frame):
    with pytest.raises(InputError, match="'time' may be an identifier"):
        load_table(tmp_path / "t.csv", frame.assign(time=np.arange(100) * 0.37))


def test_load_keeps_predictive_features_of_file_sorted_by_class(tmp_path, frame):
    rng = np.random.default_rng(0)
    frame["income"] = rng.normal(5000 * frame["label"], 20_000).round()
    frame["length"] = frame["label"] + rng.random(100)
    assert load_table(tmp_path / "t.csv", frame).modality.source_columns[-1] == 3


def test_load_groups_duplicates_that_differ_in_identifier_or_precision(tmp_path, frame):
    copy = frame.assign(Weight=frame["Weight"] * (1 + 1e-14))
    dataset = load_table(tmp_path / "t.csv", pd.concat([frame, copy]).assign(id=range(200)))
    assert count_rows(dataset) == 200
    assert sum(len(set(get_raw_weights(dataset, split))) for split in SPLITS) == 100


def test_independent_duplicates_allow_table_with_few_distinct_rows(tmp_path, frame):
    towns, path = frame.drop(columns="Weight"), tmp_path / "t.csv"
    with pytest.raises(InputError, match=r"3 distinct input.*duplicates=independent"):
        load_table(path, towns)
    towns[::4].to_csv(seen_path := tmp_path / "seen.csv", index=False)
    assert count_rows(load_table(path, duplicates="independent", trained_on=seen_path)) == 125


@pytest.mark.parametrize(
    ("dtype", "float_format"),
    [("float32", None), (float, "%.15g"), ("float32", "%g"), (float, "%.3f")],
)
def test_trained_on_matches_rows_at_lower_precision(tmp_path, frame, dtype, float_format):
    frame["Weight"] = np.random.default_rng(0).normal(size=100) * np.logspace(-1, 9, 100)
    frame["height"] = np.where(frame.index % 3, frame.index % 10 / 7, np.nan)
    seen_frame = frame[::4].astype({"Weight": dtype, "height": dtype})
    seen_frame.to_csv(tmp_path / "seen.csv", float_format=float_format)
    dataset = load_table(tmp_path / "t.parquet", frame, trained_on=tmp_path / "seen.csv")
    assert (len(dataset.owner), count_rows(dataset)) == (25, 100)


@pytest.mark.parametrize(
    ("is_linear", "optimizers"), [(True, ["adamw", "sgd"]), (False, ["adamw"])]
)
def test_default_victim_matches_linear_model_and_learns_interactions(
    tmp_path, is_linear, optimizers
):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2500, 20 if is_linear else 4))
    scores = features[:, :3].sum(1) if is_linear else 20 * features[:, 0] * features[:, 1]
    frame = pd.DataFrame(features).assign(label=scores + rng.logistic(size=2500) > 0)
    dataset = load_table(tmp_path / "t.csv", frame, linearity=None, owner=300, test=1500)
    trainer = Trainer(dataset.modality, Mlp(), dataset.recipe, 0, torch.device("cpu"))
    linear_model = LogisticRegression().fit(dataset.owner.inputs, dataset.owner.labels)
    linear_accuracy = linear_model.score(dataset.test.inputs, dataset.test.labels)
    for optimizer in optimizers:
        victim = trainer.but(optimizer=optimizer).train(dataset.owner)
        accuracy = dataset.accuracy(victim.answer(dataset.test.inputs))
        assert accuracy > (linear_accuracy - 0.02 if is_linear else 0.85)
