import csv
import gzip
import io
import json

import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

import arena
from arena import Answer, InputError, KnownTrainingSet
from arena_plugins.modalities.texts import Texts
from arena_plugins.tasks.user_texts import UserTexts
from arena_plugins.user_data import text_reader
from arena_plugins.user_data.half_retrieval import split_into_halves

TEMPLATES = ['Café {}, "really"; yes', "=refund {}, now\nplease", "None {}"]
ROWS = [(TEMPLATES[index % 3].format(index), "abc"[index % 3]) for index in range(90)]


def format_csv(rows, header=("text", "label"), **options):
    buffer = io.StringIO()
    csv.writer(buffer, **options).writerows([header, *rows] if header else rows)
    return buffer.getvalue()


def format_json_lines(rows):
    return "\n".join(json.dumps({"text": text, "label": label}) for text, label in rows)


def format_parquet(rows):
    buffer, (texts, labels) = io.BytesIO(), zip(*rows, strict=True)
    parquet.write_table(pa.table({"label": labels, "text": texts}), buffer)
    return buffer.getvalue()


@pytest.fixture
def load(tmp_path):
    def load_content(content, name="a.csv", **parameters):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return UserTexts(**{"path": name, "label": "label", **parameters}).load(tmp_path, 0)

    return load_content


def list_rows(*splits):
    return sorted(
        (text, "abc"[label])
        for split in splits
        for text, label in zip(split.inputs.strings, split.labels.tolist(), strict=True)
    )


@pytest.mark.parametrize(
    ("name", "content", "parameters"),
    [
        ("a.csv", format_csv(ROWS), {}),
        ("a.csv", "Export\n\n" + format_csv(ROWS, (" Text", "LABEL"), delimiter=";"), {}),
        ("a.csv", format_csv(ROWS, lineterminator="\n").replace("\n", "\r\n").encode("cp1252"), {}),
        ("a.txt", format_csv(ROWS, delimiter="\t").encode("utf-16"), {}),
        ("a.csv", format_csv(ROWS, None), {"header": False, "text": 1, "label": 2}),
        ("a.csv", format_csv([*ROWS, (" ", "a")], ("q", "y")), {"text": "q", "label": "y"}),
        ("a.jsonl", "\ufeff" + format_json_lines([*ROWS, (None, "a")]) + "\r\n\r\n", {}),
        ("a.jsonl.gz", gzip.compress(format_json_lines(ROWS).encode(), mtime=0), {}),
        ("a.csv", format_csv(ROWS).replace("é", "e\u0301"), {}),
        ("a.parquet", format_parquet(ROWS), {}),
    ],
    ids=range(10),
)
def test_formats_give_equal_rows(load, name, content, parameters):
    data = load(content, name, **parameters)
    assert list_rows(data.owner, data.public, data.verify, data.test) == sorted(ROWS)


@pytest.mark.parametrize(
    ("name", "content", "parameters", "message"),
    [
        ("a.csv", format_csv(ROWS), {"label": "intent"}, "no columns named 'intent'. Set label"),
        ("a.csv", format_csv(ROWS), {"label": "text"}, "must be different columns"),
        ("a.csv", format_csv([*ROWS, ("x", "")]), {}, "line 122.*is not a label"),
        ("a.csv", format_csv([*ROWS, ("x", "A")]), {}, "case_sensitive"),
        ("a.csv", format_csv(ROWS) + '"stray,a\nsize 5",b\n', {}, "quotation mark"),
        ("a.csv", format_csv([("", "a")] * 9), {}, "'text' is empty"),
        ("a.jsonl", format_json_lines([*ROWS, ("x", None)]), {}, "row 91"),
        ("a.jsonl", format_json_lines([("x", ["a"])]), {}, "one class per row"),
        ("a.jsonl", format_json_lines([(["x"], "a")]), {}, "column of UTF-8 strings"),
        ("a.jsonl", b'{"text": "caf\xe9", "label": "a"}', {}, "UTF-8"),
        ("a.jsonl", b'{"text": "a", "label": "caf\xe9"}', {}, "UTF-8"),
        ("a.json", '[{"text": "x"}]', {}, "one object per line"),
        ("a.jsonl", "", {}, "JSON Lines"),
    ],
    ids=range(13),
)
def test_invalid_file_is_reported(load, name, content, parameters, message):
    with pytest.raises(InputError, match=message):
        load(content, name, **parameters)


def test_row_limit_is_enforced(load, monkeypatch):
    monkeypatch.setattr(text_reader, "MAX_ROWS", 89)
    with pytest.raises(InputError, match="has 90 texts"):
        load(format_csv(ROWS))


def test_trained_on_is_owner_and_is_removed_from_other_splits(load, tmp_path):
    seen_rows = [(text.upper() + "!", label) for text, label in ROWS[:30]]
    (tmp_path / "seen.jsonl").write_text(format_json_lines(seen_rows))
    data = load(format_csv(ROWS), trained_on="seen.jsonl")
    assert isinstance(data.modality, KnownTrainingSet)
    assert list_rows(data.owner) == sorted(seen_rows)
    assert list_rows(data.public, data.verify, data.test) == sorted(ROWS[30:])


def test_plain_text_file_has_one_text_per_line(load):
    lines = [f'"Line {index}, with;\tseparators' for index in range(100)]
    data = load("\r\n".join(lines), "a.txt", label=None)
    assert data.modality.classes == 0
    assert set(data.public.inputs.strings) < set(lines)
    assert len(data.owner) + len(data.public) + len(data.verify) + len(data.test) // 2 == 100


def test_split_into_halves_falls_back_to_characters():
    halves = split_into_halves(Texts(["a b c", "我要退款"]))
    assert halves.inputs.strings == ("a", "b c", "我要", "退款")


def test_retrieval_auc_ranges_from_chance_to_one(load):
    data = load(format_json_lines(ROWS * 2), "a.jsonl", label=None)
    text_count = len(data.test) // 2
    perfect = Answer(embedding=torch.eye(text_count).repeat_interleave(2, 0))
    constant = Answer(embedding=torch.ones(2 * text_count, 4))
    assert (data.accuracy(perfect), data.accuracy(constant), data.chance()) == (1, 0.5, 0.5)
    assert data.fidelity(perfect, perfect) == pytest.approx(1)


def test_tournaments_run_with_and_without_label_and_with_foreign_pool(corpus_data_dir):
    path = "path=banking77/train.csv"
    spec = {
        "tasks": [f"texts[{path}]", f"texts[{path},label=category]"],
        "defenses": ["none"],
        "attacks": ["distill", "knockoff[pool=stsb]"],
        "verifiers": [],
        "monitors": [],
        "seeds": [0],
        "budgets": [200],
        "training": {"epochs": 1, "min_steps": 10},
    }
    results = arena.run(spec, data_dir=corpus_data_dir, workers=0)
    assert {task["metric"] for task in results["tasks"]} == {"retrieval_auc", "accuracy"}
    assert len(results["thefts"]) == 3 and not results["failed"]
