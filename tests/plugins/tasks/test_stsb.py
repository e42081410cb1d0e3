import shutil

import pytest
import torch

import arena
from arena import Access, Answer, InputError, Trainer
from arena_plugins.backbones.word2vec import Word2Vec
from arena_plugins.common.spearman import compute_spearman
from arena_plugins.modalities.texts import Text
from arena_plugins.tasks.stsb import Stsb, read_pairs

TEXT = Text()


def test_compute_spearman_uses_ranks_and_averages_ties():
    values = torch.tensor([1.0, 2, 3, 4])
    assert compute_spearman(values, -values.exp()) == pytest.approx(-1)
    assert compute_spearman(values, torch.tensor([0.0, 0, 1, 1])) == pytest.approx(2 / 5**0.5)
    assert compute_spearman(values, torch.ones(4)) == 0


def test_stsb_splits_are_disjoint_despite_duplicate_sentences(corpus_data_dir, tmp_path):
    directory = shutil.copytree(corpus_data_dir / "stsb", tmp_path / "stsb")
    duplicates = [
        (directory / f"stsb-en-{subset}.csv").read_text().upper() for subset in ("train", "test")
    ]
    (directory / "stsb-en-dev.csv").write_text("".join(duplicates))
    dataset = Stsb().load(tmp_path, 0)
    rows = [
        row
        for split in (dataset.owner, dataset.public, dataset.verify)
        for row in TEXT.rows(split.inputs)
    ]
    assert len(rows) == len(set(rows)) > 700
    assert not set(rows) & set(TEXT.rows(dataset.test.inputs))


@pytest.mark.parametrize("task", [Stsb(), Stsb(test=30), Stsb(protocol="paper")])
def test_stsb_keeps_pairs_aligned_with_scores(task, corpus_data_dir):
    dataset = task.load(corpus_data_dir, 1)
    topics = TEXT.encode(
        [" ".join(f"t{topic}w{word}" for word in range(14)) for topic in range(8)]
    ).hash_words()[:, :14]
    topic_embeddings = (dataset.test.inputs.hash_words()[:, 1, None, None] == topics).any(2).float()
    assert dataset.accuracy(Answer(embedding=topic_embeddings)) == pytest.approx(1)


def test_word2vec_learns_word_cooccurrence(stsb_dataset):
    trainer = Trainer(TEXT, Word2Vec(width=32), stsb_dataset.recipe, 0, torch.device("cpu"))
    untrained = trainer.build(stsb_dataset.owner.inputs).answer(stsb_dataset.test.inputs)
    trained = (
        trainer.but(min_steps=60, batch_size=64)
        .train(stsb_dataset.owner)
        .answer(stsb_dataset.test.inputs)
    )
    assert trained.fields == TEXT.fields == {Access.EMBEDDING}
    assert stsb_dataset.accuracy(untrained) < 0.3
    assert stsb_dataset.accuracy(trained) > 0.7


def test_word2vec_vocabulary_has_only_most_frequent_training_words():
    model = Word2Vec(vocabulary=2).build(TEXT, TEXT.encode(["cat dog", "dog cat eel"]))
    queries = TEXT.encode(["cat", "cat eel fox", "dog", "fox", ""])
    cat, padded, dog, unknown, empty = model.answer(queries).embedding
    assert torch.equal(cat, padded)
    assert not torch.equal(cat, dog)
    assert not unknown.any() and not empty.any()


@pytest.mark.parametrize("line", [b"one,two", b"a,b,score", b"a,b,nan", b"a,b,1,2"])
def test_stsb_reports_invalid_line_number(corpus_data_dir, tmp_path, line):
    directory = shutil.copytree(corpus_data_dir / "stsb", tmp_path / "stsb")
    (directory / "stsb-en-dev.csv").write_bytes(b"a,b,1\n" + line)
    with pytest.raises(InputError, match=r"stsb-en-dev\.csv, line 2"):
        Stsb().load(tmp_path, 0)


def test_read_pairs_rejects_stray_quote_that_spans_rows(tmp_path):
    (tmp_path / "a.csv").write_text('"a,b,1\nc",d,2\n')
    with pytest.raises(InputError, match="quotation mark is not closed in 'a,b,1"):
        read_pairs(tmp_path / "a.csv")


def test_stsb_reports_missing_files(tmp_path):
    with pytest.raises(InputError, match=r"is missing stsb-en-train\.csv"):
        Stsb().files(tmp_path)


def test_text_tournament_uses_embeddings_and_skips_components_requiring_classes(corpus_data_dir):
    spec = {
        "tasks": ["stsb[verify=200]"],
        "defenses": ["credit", "top1"],
        "attacks": ["distill", "knockoff"],
        "verifiers": ["credit"],
        "monitors": [],
        "seeds": [0],
        "alpha": 0.5,
        "training": {"min_steps": 60, "batch_size": 64},
        "null": {"calibration": 2, "held_out": 2, "twins": 0, "decoys": 0},
    }
    results = arena.run(spec, data_dir=corpus_data_dir, workers=0)
    assert results["tasks"][0]["metric"] == "spearman"
    assert max(results["scores"], key=lambda row: row["score"])["role"] == "copy"
    assert [theft["useful"] for theft in results["thefts"]] == [True]
    assert ["needs classes" in row["reason"] for row in results["skipped"]] == [True, True]
