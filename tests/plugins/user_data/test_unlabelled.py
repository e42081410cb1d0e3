"""`unlabelled` adds inputs to the public split, and nothing trains on their missing labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import arena
from arena import InputError
from arena.tables.raw import SkipReason
from arena_plugins.tasks.user_images import UserImages
from arena_plugins.tasks.user_table import UserTable
from arena_plugins.tasks.user_texts import UserTexts


def assert_pool_is_appended(task, path, row_count):
    """Assert that `path` adds `row_count` rows to the end of `public`, and changes no other row."""
    plain, data = task.load(Path(), 0), task.model_copy(update={"unlabelled": path}).load(Path(), 0)
    assert (data.unlabelled_count, data.labelled_public_count) == (row_count, len(plain.public))
    for name in ("owner", "public", "verify", "test"):
        expected, actual = getattr(plain, name), getattr(data, name)
        assert data.modality.rows(actual.inputs[: len(expected)]) == data.modality.rows(
            expected.inputs
        )
        assert torch.equal(actual.labels[: len(expected)], expected.labels)
    return data


@pytest.mark.parametrize("variant", ["plain", "reordered", "empty label", "parquet", "no header"])
def test_table_traffic_is_matched_by_column(patient_files, variant):
    traffic, path, options = patient_files[500:], Path("traffic.csv"), {}
    if variant == "reordered":
        traffic.assign(time="noon")[["time", "Dose", "Age"]].to_csv(path, sep=";", index=False)
    elif variant == "empty label":
        traffic.assign(label="").to_csv(path, index=False)
    elif variant == "parquet":
        traffic.drop(columns="label").to_parquet(path := Path("traffic.parquet"))
    elif variant == "no header":
        patient_files[100:500][["label", "Age", "Dose"]].to_csv(
            "patients.csv", header=False, index=False
        )
        traffic[["Age", "Dose"]].to_csv(path, header=False, index=False)
        options = {"header": False, "label": "1"}
    data = assert_pool_is_appended(
        UserTable(path="patients.csv", linearity=0, **options), path, 200
    )
    ages = data.modality.columns[0].decode_values(data.public.inputs[-200:, 0].numpy())
    assert ages.tolist() == traffic["Age"].tolist()


def test_traffic_excludes_rows_of_other_splits_and_requires_every_column(patient_files):
    task = UserTable(path="patients.csv", unlabelled="patients.csv", linearity=0)
    data = task.load(Path(), 0)
    assert data.unlabelled_count == data.labelled_public_count == 140
    patient_files[["Age"]].to_csv("ages.csv", index=False)
    with pytest.raises(InputError, match="must have one column 'dose'"):
        task.model_copy(update={"unlabelled": Path("ages.csv")}).load(Path(), 0)
    assert Path("ages.csv") in UserTable(path="seen.csv", unlabelled="ages.csv").files(Path())


@pytest.mark.parametrize(("name", "header"), [("log.txt", ""), ("log.csv", "review\n")])
def test_text_traffic_is_appended(tmp_path, name, header):
    rows = (f"text number {index},{'ab'[index % 2]}" for index in range(100))
    (path := tmp_path / "reviews.csv").write_text("\n".join(["review,label", *rows]))
    (tmp_path / name).write_text(header + "first query\nsecond query\n")
    task = UserTexts(path=path, text="review", label="label")
    data = assert_pool_is_appended(task, tmp_path / name, 2)
    assert data.public.inputs.strings[-2:] == ("first query", "second query")


@pytest.mark.parametrize("name", ["log", "log.npy", "log.npz", "log.parquet"])
def test_image_traffic_is_appended(tmp_path, name):
    pixels = np.random.default_rng(0).integers(256, size=(104, 8, 8), dtype=np.uint8)
    np.savez(tmp_path / "images.npz", x=pixels[:100], y=np.arange(100) % 2)
    np.save(tmp_path / "log.npy", pixels[100:])
    np.savez(tmp_path / "log.npz", x=pixels[100:])
    (tmp_path / "log" / "monday").mkdir(parents=True)
    files = [tmp_path / "log" / file for file in ("0.png", "1.png", "2.png", "monday/3.png")]
    for file, image in zip(files, pixels[100:], strict=True):
        Image.fromarray(image).save(file)
    pd.DataFrame({"image": [file.read_bytes() for file in files]}).to_parquet(
        tmp_path / "log.parquet"
    )
    data = assert_pool_is_appended(UserImages(path=tmp_path / "images.npz"), tmp_path / name, 4)
    np.testing.assert_allclose(data.public.inputs[-4:, 0] * 255, pixels[100:], atol=1e-3)


class LabelChecker(arena.Attack):
    """Fails unless its true labels follow the data's rule."""

    name = "label-checker"
    access = {arena.Access.LABEL}

    def true_labels(self):
        return 140

    def steal(self, oracle, thief):
        labelled = thief.labelled
        assert ((labelled.inputs.sum(1) > 0) == labelled.labels).float().mean() > 0.9
        assert len(thief.pool) == 340
        oracle.query(thief.draw(oracle.budget))
        return thief.trainer.train(labelled)


def test_only_labelled_rows_supply_true_labels(plan_blackbox):
    results = plan_blackbox(
        "mlp",
        tasks=["table[path=patients.csv,unlabelled=traffic.csv,linearity=0]"],
        attacks=[LabelChecker, "copycat+fine-tune[labels=141]"],
        verifiers=["agreement"],
        monitors=["prada"],
        budgets=[300],
        training={"epochs": 1, "min_steps": 40},
    ).play(workers=0)
    assert not results["failed"] and len(results["thefts"]) == 1
    assert [row["reason_code"] for row in results["skipped"]] == [SkipReason.TOO_FEW_LABELS]
    assert min(row["accuracy"] for row in results["innocents"]) > 0.85
