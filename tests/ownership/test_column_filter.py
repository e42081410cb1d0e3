import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

import arena
from arena import InputError
from arena.cli.main import main

RNG = np.random.default_rng(0)
ROW_COUNT = 60
TRUE_LOGITS = 2 * RNG.normal(size=(ROW_COUNT, 4))
LOGITS = list(TRUE_LOGITS + RNG.normal(size=(3, ROW_COUNT, 4)))
"""The logits of the owner's model, a suspect and an independent model."""
OUTPUTS = {
    "embedding": LOGITS,
    "probs": [torch.tensor(logits).softmax(1).numpy() for logits in LOGITS],
    "label": [logits.argmax(1) for logits in LOGITS],
    "text": [np.array(["cat", "dog", "owl", "horse"])[logits.argmax(1)] for logits in LOGITS],
}
IMAGE_IDS = RNG.choice(50_000, ROW_COUNT, replace=False)
IDENTIFIERS = {
    "integers": IMAGE_IDS,
    "shuffled-index": RNG.permutation(ROW_COUNT),
    "offset-index": np.arange(ROW_COUNT) + 1000,
    "file-names": np.array([f"images/{image_id}.png" for image_id in IMAGE_IDS]),
}


def make_frame(outputs, **extra_columns):
    return pd.DataFrame(outputs).add_prefix("output").assign(**extra_columns)


def save_frames(directory, frames, **options):
    paths = [directory / f"model{index}.csv" for index in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        frame.to_csv(path, **options)
    return paths


def assert_same_scores(models, expected_models, **options):
    assert_same_verdicts(arena.verify(*models, **options), arena.verify(*expected_models))


def assert_same_verdicts(actual, expected):
    assert actual.fields == expected.fields
    assert [row["score"] for row in (*actual.suspects, *actual.independent)] == pytest.approx(
        [row["score"] for row in (*expected.suspects, *expected.independent)]
    )


@pytest.mark.parametrize("kind", OUTPUTS)
@pytest.mark.parametrize("identifier", IDENTIFIERS)
def test_identifier_column_does_not_change_scores(tmp_path, kind, identifier):
    frames = [make_frame(outputs, anything=IDENTIFIERS[identifier]) for outputs in OUTPUTS[kind]]
    expected = arena.verify(*OUTPUTS[kind])
    for models in (frames, save_frames(tmp_path, frames)):
        verdicts = arena.verify(*models)
        assert_same_verdicts(verdicts, expected)
        assert "'anything'" in str(verdicts)


def test_identifier_column_is_removed_from_arrays_and_headerless_files(tmp_path):
    matrices = [np.column_stack([IMAGE_IDS, logits]) for logits in LOGITS]
    assert_same_scores(matrices, LOGITS)
    assert_same_scores([LOGITS[0], {"embedding": matrices[1]}, LOGITS[2]], LOGITS)
    paths = save_frames(tmp_path, list(map(pd.DataFrame, matrices)), header=False, index=False)
    assert_same_scores(paths, LOGITS)


@pytest.mark.parametrize("identifier", IDENTIFIERS)
def test_identifiers_in_different_order_are_rejected(identifier):
    frames = [make_frame(logits, key=IDENTIFIERS[identifier]) for logits in LOGITS]
    with pytest.raises(InputError, match="suspect: the identifier column 'key' has"):
        arena.verify(frames[0], frames[1][::-1])


def test_row_numbers_out_of_order_in_one_file_are_rejected(tmp_path):
    paths = save_frames(tmp_path, [make_frame(LOGITS[0]), make_frame(LOGITS[1])[::-1]])
    with pytest.raises(InputError, match=r"model1.csv: column '1' contains row numbers out of"):
        arena.verify(*paths)


@pytest.mark.parametrize(
    ("kind", "values", "reason"),
    [
        ("embedding", IMAGE_IDS // 5000, "only integers"),
        ("probs", TRUE_LOGITS[:, 0] > 0, "only integers"),
        ("probs", 40, "only integers"),
        ("embedding", 1.7e9 + IMAGE_IDS / 7, "times the scale"),
        ("embedding", IMAGE_IDS / 50_000, "equals a column of"),
        ("embedding", "validation", "text such as 'validation'"),
        ("label", TRUE_LOGITS.argmax(1), "equals a column of"),
    ],
)
def test_ambiguous_column_is_rejected_until_ignored(tmp_path, kind, values, reason):
    frames = [make_frame(outputs, Extra=values * 1) for outputs in OUTPUTS[kind]]
    for models in (frames, save_frames(tmp_path, frames, index=False)):
        with pytest.raises(InputError, match=f"column 'extra' .*{reason}.*--ignore-column"):
            arena.verify(*models)
        assert_same_scores(models, OUTPUTS[kind], ignore_columns="Extra")


def test_dominant_shared_column_of_arrays_is_rejected_until_ignored():
    matrices = [np.column_stack([logits, IMAGE_IDS / 7]) for logits in LOGITS]
    with pytest.raises(InputError, match="column '5' equals a column of owner"):
        arena.verify(*matrices)
    assert_same_scores(matrices, LOGITS, ignore_columns=[5])


@pytest.mark.parametrize(
    "matrices",
    [
        [(1000 * logits).round() for logits in LOGITS],
        [np.maximum(logits - [0, 0, 0, 99], 0) for logits in LOGITS],
        [LOGITS[0], LOGITS[0] * [1, 1, 0, 0], LOGITS[2]],
        [np.eye(4)[logits.argmax(1)] for logits in LOGITS],
    ],
    ids=["quantized", "inactive-unit", "pruned-copy", "one-hot"],
)
def test_unusual_output_columns_are_kept(matrices):
    kind = "probs" if matrices[0].max() == 1 else "embedding"
    verdicts = arena.verify(*map(make_frame, matrices))
    # Columns are not filtered in an array with more than two dimensions.
    expected = arena.verify(*(matrix[:, :, None] for matrix in matrices), kind=kind)
    assert verdicts.suspects == expected.suspects


def test_command_ignores_named_column_and_rejects_unknown_name(tmp_path):
    frames = [make_frame(logits, comment=["", *["ok"] * 59]) for logits in LOGITS[:2]]
    owner_path, suspect_path = map(str, save_frames(tmp_path, frames))
    args = ["verify", "--owner", owner_path, "--suspect", suspect_path]
    result = CliRunner().invoke(main, args)
    assert result.exit_code == 2 and "line 2, column 'comment'" in result.stderr
    args += ["--ignore-column", "comment"]
    expected_score = arena.verify(*LOGITS[:2]).suspects[0]["score"]
    assert f"score {expected_score:.4f}" in CliRunner().invoke(main, args).stdout
    result = CliRunner().invoke(main, [*args, "--ignore-column", "missing"])
    assert result.exit_code == 2 and "No model has the column 'missing'" in result.stderr


def test_identifier_column_without_outputs_is_not_read_as_labels():
    with pytest.raises(InputError, match=r"suspect .* identifiers and no labels"):
        arena.verify(OUTPUTS["label"][0], IMAGE_IDS)


@pytest.mark.parametrize(
    ("kind", "identifier"),
    [("embedding", "integers"), ("embedding", "file-names"), ("label", "integers")],
)
@pytest.mark.parametrize("has_index", [True, False])
def test_header_of_column_numbers_and_identifier_is_not_data(tmp_path, kind, identifier, has_index):
    frames = [
        pd.DataFrame(outputs).assign(key=IDENTIFIERS[identifier]) for outputs in OUTPUTS[kind]
    ]
    assert_same_scores(save_frames(tmp_path, frames, index=has_index), OUTPUTS[kind])


def test_first_row_of_headerless_text_table_is_data(tmp_path):
    frames = [make_frame(labels, key=IDENTIFIERS["file-names"]) for labels in OUTPUTS["text"]]
    assert_same_scores(save_frames(tmp_path, frames, index=False, header=False), OUTPUTS["text"])
