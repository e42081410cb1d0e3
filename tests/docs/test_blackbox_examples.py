"""Each example of docs/blackbox.md has at most 10 lines and writes a leaderboard."""

import re
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import arena
from arena.cli.main import main

PAGE = Path(__file__).parents[2] / "docs" / "blackbox.md"
FOREST, ONNX, TEXT, HTTP = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
FAST_KEYS = {
    "workers": 0,
    "seeds": [0],
    "defenses": ["none"],
    "attacks": ["knockoff"],
    "verifiers": [],
    "monitors": [],
    "training": {"epochs": 2, "min_steps": 30},
}


@pytest.fixture
def run_example(patient_files, monkeypatch):
    """A function that runs an example, and returns the victim's accuracy on its leaderboard."""
    monkeypatch.setattr(arena, "run", partial(arena.run, **FAST_KEYS))
    namespace = {"__name__": "__main__"}

    def run_code(code):
        assert len(code.splitlines()) <= 10
        exec(code, namespace)
        board = Path("board/README.md").read_text("utf-8")
        assert "knockoff" in board and not arena.Results.load("board")["failed"]
        return float(re.search(r"Victim accuracy (\d\.\d+)", board)[1])

    return run_code


def test_forest_and_its_onnx_export_have_equal_accuracy(run_example):
    accuracy = run_example(FOREST)
    assert accuracy > 0.9 and run_example(ONNX) == accuracy
    assert "forest.onnx" in Path("board/README.md").read_text("utf-8")


def test_text_classifier_example_matches_classes_by_name(run_example):
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "plot", "cast"]
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    rng, labels = np.random.default_rng(0), torch.arange(200) % 2
    texts = [" ".join([words[5 + label], *rng.choice(words[7:], 6)]) for label in labels]
    config = transformers.DistilBertConfig(
        vocab_size=10, dim=16, hidden_dim=16, n_layers=1, n_heads=1
    )
    config.id2label = {0: "POSITIVE", 1: "NEGATIVE"}  # The reverse of the task's order.
    torch.manual_seed(0)
    model = transformers.DistilBertForSequenceClassification(config)
    optimizer, batch = torch.optim.Adam(model.parameters(), 0.01), tokenizer(texts)["input_ids"]
    for _ in range(40):
        optimizer.zero_grad()
        model(torch.tensor(batch), labels=labels).loss.backward()
        optimizer.step()
    # A directory takes precedence over the hub's model of the same name.
    directory = re.search(r'name = "(.*)"', TEXT)[1]
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    rows = [f"{t},{('positive', 'negative')[y]}" for t, y in zip(texts, labels, strict=True)]
    Path("reviews.csv").write_text("\n".join(["text,label", *rows]))
    assert run_example(TEXT) > 0.95


def test_endpoint_example_retries_errors_and_slow_replies(patient_files, endpoint):
    command = re.search(r"```sh\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1]
    assert len((HTTP + command).splitlines()) <= 10
    Path("service.py").write_text(HTTP.replace("timeout=10", "timeout=1"))
    endpoint.faults = {0: 503, 2: 429, 4: "slow"}
    options = "--workers 0 --seed 0 --defense none --attack knockoff --verifier= --monitor="
    arguments = shlex.split(command.replace("\\\n", "") + options)[1:]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert "knockoff" in result.stdout and "200 unlabelled rows" in " ".join(result.stdout.split())
    assert float(re.search(r"Victim accuracy (\d\.\d+)", result.stdout)[1]) > 0.85
    assert all(endpoint.batches[i] == endpoint.batches[i + 1] for i in endpoint.faults)
