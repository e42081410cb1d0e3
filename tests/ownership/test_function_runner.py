"""`arena verify` runs prediction functions and ONNX files."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier

import arena
from arena.cli.main import main
from arena.io.sheet_options import SheetOptions
from arena.ownership.function_runner import read_inputs


@pytest.fixture
def forests(patient_files):
    features, labels = (
        patient_files[["Age", "Dose"]],
        np.random.default_rng(0).integers(3, size=700),
    )
    return [
        RandomForestClassifier(3, max_depth=4, random_state=seed).fit(features, labels)
        for seed in range(6)
    ]


def test_callables_are_run_and_named_classes_are_aligned(forests, patient_files):
    owner, rival, *others = (forest.predict_proba for forest in forests)

    def predict_reversed(rows):
        return [dict(zip("210", row[::-1], strict=True)) for row in owner(rows[["Age", "Dose"]])]

    suspects = {"copy": predict_reversed, "rival": rival}
    verdicts = arena.verify(owner, suspects, others, inputs=patient_files, alpha=0.2)
    assert verdicts.suspects[0]["score"] == 1 > verdicts.suspects[1]["score"]
    with pytest.raises(arena.InputError, match=r"`inputs`.*is required"):
        arena.verify(owner, [rival], others)
    with pytest.raises(arena.InputError, match="raised ZeroDivisionError"):
        arena.verify(owner, [lambda rows: 1 / 0], others, inputs=patient_files)


def test_command_runs_onnx_files_and_module_functions(forests, patient_files):
    Path("others").mkdir()
    paths = ["owner.onnx", *(f"others/{index}.onnx" for index in range(5))]
    for path, forest in zip(paths, forests, strict=True):
        model = to_onnx(forest, np.zeros((1, 2), "float32"))
        Path(path).write_bytes(model.SerializeToString())
    np.save("labels.npy", forests[0].predict(patient_files[["Age", "Dose"]][500:]))
    Path("stolen.py").write_text(
        "import numpy\ndef predict(rows): return numpy.load('labels.npy')[rows.index]"
    )
    arguments = (
        "verify --inputs traffic.csv --owner owner.onnx --suspect label:stolen:predict "
        "--independent others --alpha 0.2 --json"
    )
    result = CliRunner().invoke(main, arguments.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    (row,) = json.loads(result.stdout)["suspects"]
    assert row["score"] == 1 and row["p_value"] < 0.2


def test_inputs_file_is_read_with_its_types(tmp_path):
    (table := tmp_path / "a.csv").write_text("Age;Dose;City\n30;1,5;Oslo\n40;;Rome\n")
    frame = read_inputs(table, SheetOptions())
    assert frame.iloc[0].tolist() == [30, 1.5, "Oslo"] and np.isnan(frame["Dose"][1])
    (texts := tmp_path / "a.txt").write_text('one, two\n"three\nNA\n')
    assert read_inputs(texts, SheetOptions()) == ["one, two", '"three', "NA"]
    table.write_text("1,2\n3,4\n")
    with pytest.raises(arena.InputError, match="header=false"):
        read_inputs(table, SheetOptions())
