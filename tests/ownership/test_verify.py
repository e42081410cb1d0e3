import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import save_file
from torch import nn

import arena
from arena import InputError
from arena.cli.main import main
from arena_plugins.common.cka import compute_linear_cka

RNG = np.random.default_rng(0)
TRUE_LOGITS = 2 * RNG.normal(size=(120, 4))
OWNER, INNOCENT, *INDEPENDENT = TRUE_LOGITS + RNG.normal(size=(29, 120, 4))
COPY = OWNER + 0.2 * RNG.normal(size=OWNER.shape)


def compute_softmax(logits):
    return torch.tensor(logits).softmax(1).numpy()


def get_suspect_scores(verdicts):
    return [row["score"] for row in verdicts.suspects]


@pytest.mark.parametrize(
    ("verifier", "kind"),
    [
        ("credit", None),
        ("cka", None),
        ("agreement", "logits"),
        ("residual", "logits"),
        ("residual", "embedding"),
    ],
)
def test_verify_accuses_copy_but_not_innocent_suspect(verifier, kind):
    verdicts = arena.verify(OWNER, [COPY, INNOCENT], INDEPENDENT, verifier=verifier, kind=kind)
    copy_row, innocent_row = verdicts.suspects
    assert copy_row["accused"] and not innocent_row["accused"]
    null_scores = [row["score"] for row in verdicts.independent]
    exceedance_count = sum(score >= innocent_row["score"] for score in null_scores)
    assert innocent_row["p_value"] == (1 + exceedance_count) / (len(null_scores) + 1)


def test_verify_reports_raw_verifier_scores():
    cka = float(compute_linear_cka(torch.tensor(OWNER), torch.tensor(COPY)))
    verdicts = arena.verify(OWNER, COPY, verifier="cka")
    assert get_suspect_scores(verdicts) == pytest.approx([cka], abs=1e-5)
    agreement = (OWNER.argmax(1) == COPY.argmax(1)).mean()
    verdicts = arena.verify(OWNER, COPY, kind="logits")
    assert get_suspect_scores(verdicts) == pytest.approx([agreement])


def test_verify_supports_third_party_verifier_that_only_queries_probes():
    class NegativeDistance(arena.Verifier):
        name = "negative-distance"
        access = {arena.Access.EMBEDDING}

        def prepare(self, claim):
            probe = claim.probe()
            owner_embedding = claim.victim.query(probe).embedding
            return lambda suspect: -(suspect.query(probe).embedding - owner_embedding).norm()

    verdicts = arena.verify(OWNER, COPY, INDEPENDENT, verifier=NegativeDistance)
    assert get_suspect_scores(verdicts) == pytest.approx([-np.linalg.norm(OWNER - COPY)], rel=1e-5)


@pytest.mark.parametrize(
    ("verifier", "requirement"), [("trigger", "key"), ("dawn", "log"), ("ipguard", "")]
)
def test_verify_rejects_verifier_that_needs_more_than_outputs(verifier, requirement):
    with pytest.raises(InputError, match=f"{requirement}, so it cannot score saved outputs"):
        arena.verify(OWNER, COPY, INDEPENDENT, verifier=verifier, kind="logits")


@pytest.mark.parametrize(
    ("verifier", "independent_count", "missing_count"), [("cka", 0, 19), ("cka", 18, 1)]
)
def test_verify_gives_no_verdict_with_too_few_independent_models(
    verifier, independent_count, missing_count
):
    verdicts = arena.verify(OWNER, OWNER.copy(), INDEPENDENT[:independent_count], verifier=verifier)
    (row,) = verdicts.suspects
    assert row["score"] == pytest.approx(1) and not row["accused"] and row["p_value"] is None
    assert verdicts.more_needed == missing_count and f"needs {missing_count} more" in row["verdict"]


def test_verify_holds_out_references_independently_of_model_order():
    models_by_name = {f"m{index}": model for index, model in enumerate(INDEPENDENT)}
    forward_order, reverse_order = (
        arena.verify(OWNER, COPY, dict(list(models_by_name.items())[::step]), kind="logits")
        for step in (1, -1)
    )
    calibration_names = {row["model"] for row in forward_order.independent}
    assert forward_order.verifier == "residual"
    assert (len(calibration_names), len(forward_order.references)) == (19, 8)
    assert calibration_names.isdisjoint(forward_order.references)
    assert forward_order.suspects == reverse_order.suspects
    assert arena.verify(OWNER, COPY, INDEPENDENT[:19], verifier="residual").more_needed == 1
    assert arena.verify(OWNER, COPY, INDEPENDENT[:19]).verifier == "cka"
    with pytest.raises(InputError, match="same as independent"):
        arena.verify(OWNER, COPY, INDEPENDENT, references=INDEPENDENT[0].copy())


def test_verify_leave_one_out_false_positive_rate_equals_alpha():
    independent = INDEPENDENT[:10]
    verdicts = [
        arena.verify(
            OWNER,
            independent[index],
            independent[:index] + independent[index + 1 :],
            alpha=0.2,
            verifier="cka",
        )
        for index in range(10)
    ]
    assert sum(verdict.suspects[0]["accused"] for verdict in verdicts) == 2


def test_verify_calibrates_label_only_suspect_on_labels():
    from_probs, from_labels = (
        arena.verify(
            compute_softmax(OWNER),
            COPY.argmax(1),
            list(map(transform, INDEPENDENT)),
            verifier="agreement",
        )
        for transform in (compute_softmax, lambda logits: logits.argmax(1))
    )
    assert from_probs.independent == from_labels.independent
    verdicts = arena.verify(
        compute_softmax(OWNER), COPY.argmax(1), map(compute_softmax, INDEPENDENT)
    )
    assert verdicts.fields == ["label"] and verdicts.suspects[0]["accused"]


def test_verify_reports_inferred_kind_and_rejects_ambiguous_kind():
    assert "compared as embeddings" in str(arena.verify(OWNER, COPY))
    with pytest.raises(InputError, match=r"reads label.*read as embedding.*--kind"):
        arena.verify(OWNER, COPY, verifier="agreement")
    with pytest.raises(InputError, match="a logit or a probability"):
        arena.verify(OWNER[:, 0], COPY[:, 0])
    binary_verdicts = arena.verify(
        {"logits": OWNER[:, 0]}, {"probs": 1 / (1 + np.exp(-COPY[:, 0]))}
    )
    assert get_suspect_scores(binary_verdicts) == pytest.approx(
        [((OWNER[:, 0] > 0) == (COPY[:, 0] > 0)).mean()]
    )


def make_corrupt_copy(value):
    array = COPY.copy()
    array[7, 1] = value
    return array


@pytest.mark.parametrize(
    ("owner", "suspect", "message"),
    [
        (OWNER, COPY[:100], "suspect has 100 rows and owner has 120"),
        (OWNER[:5], COPY[:5], "too few rows"),
        (OWNER, make_corrupt_copy(np.nan), "suspect has NaN.*row index 7"),
        (OWNER, make_corrupt_copy(1e300), "infinite"),
        (OWNER, COPY.astype(complex), "dtype complex128, expected real numbers"),
        (OWNER * 0, COPY, "All rows of owner are identical"),
        (compute_softmax(OWNER), COPY, "read as embedding"),
        (compute_softmax(OWNER), compute_softmax(COPY[:, :3]), "different numbers of classes"),
        ({"logits": compute_softmax(OWNER)}, COPY, "it contains probabilities"),
        ({"probs": OWNER}, COPY, "declared as probabilities"),
        (OWNER.argmax(1), COPY.argmax(1) + 1, "index its classes from 1"),
        (OWNER.argmax(1), np.array(list("abcd"))[COPY.argmax(1)], "name their classes differently"),
        (compute_softmax(OWNER), COPY.argmax(1) * 5, "classes 0 to 3"),
    ],
)
def test_verify_reports_cause_of_invalid_outputs(owner, suspect, message):
    with pytest.raises(InputError, match=message):
        arena.verify(owner, suspect)


CLASS_NAMES = np.array(["cat", "car", "dog", "horse"], "U12")


def make_text_labels(logits, row_7_label=None):
    labels = CLASS_NAMES[logits.argmax(1)]
    if row_7_label is not None:
        labels[7] = row_7_label
    return labels


@pytest.mark.parametrize(
    ("typo", "intended_label"),
    [("dgo", "dog"), ("hors", "horse"), ("dogs", "dog"), ("h0rse", "horse")],
)
def test_verify_rejects_misspelled_label_of_owner_or_suspect(tmp_path, typo, intended_label):
    (tmp_path / "a.csv").write_text("\n".join(["label", *make_text_labels(COPY, typo)]))
    for models in (
        [make_text_labels(OWNER), tmp_path / "a.csv"],
        [tmp_path / "a.csv", make_text_labels(OWNER)],
    ):
        with pytest.raises(
            InputError, match=f"a.csv has the label '{typo}'.* row index 7,.*'{intended_label}'"
        ):
            arena.verify(*models)


def test_verify_rejects_class_renamed_by_independent_models():
    independent = [
        np.where(labels == "car", "automobile", labels)
        for labels in map(make_text_labels, INDEPENDENT)
    ]
    with pytest.raises(InputError, match=r"'automobile'.*denote the class 'car'"):
        arena.verify(make_text_labels(OWNER), make_text_labels(INNOCENT), independent)


def test_verify_scores_text_labels_like_integers_and_reports_unshared_labels():
    integer_scores = get_suspect_scores(arena.verify(OWNER.argmax(1), COPY.argmax(1)))
    owner_labels = make_text_labels(OWNER)
    verdicts = arena.verify(owner_labels, np.char.upper(make_text_labels(COPY)))
    assert get_suspect_scores(verdicts) == integer_scores
    assert "such as 'owl'" in arena.verify(owner_labels, make_text_labels(COPY, "owl")).notes[-1]
    numbered_labels = [
        [f"class{index}" for index in labels] for labels in (OWNER.argmax(1), COPY.argmax(1))
    ]
    numbered_labels[1][7] = "class10"
    assert "such as 'class10'" in arena.verify(*map(np.array, numbered_labels)).notes[-1]


def test_verify_ignores_text_labels_if_a_model_has_only_an_embedding():
    owner = {"embedding": OWNER, "label": make_text_labels(OWNER)}
    assert get_suspect_scores(arena.verify(owner, COPY)) == get_suspect_scores(
        arena.verify(OWNER, COPY)
    )


def test_verify_does_not_read_true_labels_as_predictions():
    label_arrays = {"predictions": COPY.argmax(1), "labels": TRUE_LOGITS.argmax(1)}
    with pytest.raises(InputError, match="contains predictions and labels"):
        arena.verify(OWNER.argmax(1), label_arrays)
    assert arena.verify(OWNER.argmax(1), label_arrays | {"logits": COPY}).fields == ["label"]


def test_verify_rejects_duplicate_models_and_warns_of_misaligned_rows():
    for independent in (
        [INDEPENDENT[0]] * 19,
        [*INDEPENDENT, OWNER.copy()],
        [*INDEPENDENT, COPY.copy()],
    ):
        with pytest.raises(InputError, match="different model"):
            arena.verify(OWNER, COPY, independent)
    verdicts = arena.verify(OWNER, INNOCENT, [model[::-1] for model in INDEPENDENT], kind="logits")
    assert "check the order of their rows" in " ".join(verdicts.notes)


WRITERS = {
    "a.npy": np.save,
    "big-endian.npy": lambda path, array: np.save(path, np.asfortranarray(array.astype(">f8"))),
    "a.npz": np.savez_compressed,
    "named.npz": lambda path, array: np.savez(
        path, logits=array, labels=TRUE_LOGITS.argmax(1), ids=array[:3]
    ),
    "a.safetensors": lambda path, array: save_file({"out": torch.tensor(array)}, path),
    "a.txt": np.savetxt,
    "pandas.csv": lambda path, array: pd.DataFrame(array).to_csv(path),
    "plain.CSV": lambda path, array: pd.DataFrame(array).to_csv(path, index=False),
    "a.csv.gz": lambda path, array: pd.DataFrame(array).to_csv(path),
    "utf16.tsv": lambda path, array: pd.DataFrame(array).to_csv(path, sep="\t", encoding="utf-16"),
    "excel.csv": lambda path, array: pd.DataFrame(array, columns=list("abcd")).to_csv(
        path, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n", index_label="ID"
    ),
}


@pytest.mark.parametrize("file_name", WRITERS)
def test_verify_scores_every_file_format_like_the_array(tmp_path, file_name):
    WRITERS[file_name](tmp_path / file_name, COPY)
    options = {"references": INDEPENDENT[:3], "verifier": "residual"}
    from_file = arena.verify(
        {"logits": OWNER}, f"logits:{tmp_path / file_name}", kind="logits", **options
    )
    assert get_suspect_scores(from_file) == get_suspect_scores(
        arena.verify(OWNER, COPY, kind="logits", **options)
    )


def test_verify_command_resolves_ambiguous_table_with_table_option(tmp_path):
    embeddings = [(10 + model).round(3) for model in (OWNER, COPY)]
    args = ["verify", "--json"]
    for role, embedding in zip(("owner", "suspect"), embeddings, strict=True):
        np.savetxt(tmp_path / f"{role}.csv", embedding, fmt="%.3f", delimiter=";")
        args += [f"--{role}", str(tmp_path / f"{role}.csv")]
    result = CliRunner().invoke(main, args)
    assert result.exit_code == 2
    assert "decimal=point" in result.stderr and "--table-option" in result.stderr
    report = json.loads(CliRunner().invoke(main, [*args, "--table-option", "decimal=point"]).stdout)
    assert [report["suspects"][0]["score"]] == get_suspect_scores(arena.verify(*embeddings))
    result = CliRunner().invoke(main, [*args, "--table-option", "decimal=dot"])
    assert result.exit_code == 2 and "decimal" in result.stderr


def test_verify_rejects_reordered_class_columns(tmp_path):
    frame = pd.DataFrame(compute_softmax(OWNER), columns=list("abcd"))
    frame.to_csv(tmp_path / "a.csv")
    frame[list("dcba")].to_csv(tmp_path / "b.csv")
    with pytest.raises(InputError, match="order their columns differently"):
        arena.verify(tmp_path / "a.csv", tmp_path / "b.csv")


def test_verify_rejects_pickles_without_unpickling(tmp_path):
    class UnpickleDetector:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    (tmp_path / "a.pkl").write_bytes(pickle.dumps(UnpickleDetector()))
    np.save(tmp_path / "b.npy", np.array([UnpickleDetector()]))
    np.savez(tmp_path / "c.npz", embedding=np.array([UnpickleDetector()]))
    torch.save(UnpickleDetector(), tmp_path / "d.pt")
    for file in sorted(tmp_path.iterdir()):
        with pytest.raises(InputError, match=f"{file.name}.*pickle"):
            arena.verify(OWNER, file)
    assert not (tmp_path / "unpickled").exists()


def test_verify_scores_module_outputs_without_modifying_modules():
    torch.manual_seed(0)
    owner_module, suspect_module = (
        nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Linear(8, 3))
        for _ in range(2)
    )
    inputs = torch.tensor(TRUE_LOGITS).float()
    original_state = copy.deepcopy(owner_module.state_dict())
    by_layer = arena.verify(
        owner_module,
        arena.Wrapped(suspect_module, layer="1"),
        inputs=pd.DataFrame(TRUE_LOGITS),
        layer="1",
    )
    by_output = arena.verify(owner_module, suspect_module, inputs=inputs, kind="logits")
    assert owner_module.training
    assert all(map(torch.equal, original_state.values(), owner_module.state_dict().values()))
    embeddings = [model.eval()[:2](inputs) for model in (owner_module, suspect_module)]
    assert get_suspect_scores(by_layer) == pytest.approx(
        get_suspect_scores(arena.verify(*embeddings))
    )
    assert get_suspect_scores(by_output) == get_suspect_scores(
        arena.verify(owner_module(inputs), suspect_module(inputs), kind="logits")
    )
    with pytest.raises(InputError, match="`inputs` is required"):
        arena.verify(owner_module, suspect_module)


def test_verify_command_accepts_multiple_files_per_option(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        f"{index}.npy": array
        for index, array in enumerate([OWNER, COPY, INNOCENT, *INDEPENDENT[:19]])
    }
    for name, array in files.items():
        np.save(name, array)
    owner_file, copy_file, innocent_file, *independent_files = files
    args = [
        "verify",
        "--independent",
        *independent_files,
        f"--suspect={copy_file}",
        innocent_file,
        "--owner",
        owner_file,
    ]
    report = json.loads(CliRunner().invoke(main, [*args, "--json"]).stdout)
    assert {row["suspect"]: row["accused"] for row in report["suspects"]} == {
        copy_file: True,
        innocent_file: False,
    }
    text_result = CliRunner().invoke(main, args)
    assert text_result.exit_code == 0
    assert "p = 0.05" in text_result.stdout and "assumes" in text_result.stdout
    error_result = CliRunner().invoke(main, [*args, "--suspect", "missing.npy"])
    assert error_result.exit_code == 2 and "missing.npy" in error_result.stderr
