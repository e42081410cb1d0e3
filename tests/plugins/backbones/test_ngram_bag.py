import pytest
import torch

from arena import Split, Trainer
from arena_plugins.backbones.ngram_bag import NgramBag
from arena_plugins.backbones.word2vec import Word2Vec
from arena_plugins.modalities.texts import CLASSIFIER_RECIPE, Text, Texts


def train_classifier(backbone, modality, rows):
    recipe = CLASSIFIER_RECIPE.but(epochs=1, min_steps=80)
    return Trainer(modality, backbone, recipe, 0, torch.device("cpu")).train(rows)


@pytest.mark.parametrize("backbone", [NgramBag(buckets=1024), Word2Vec()])
def test_text_backbones_classify(backbone, banking_dataset):
    model = train_classifier(backbone, banking_dataset.modality, banking_dataset.owner)
    assert banking_dataset.accuracy(model.answer(banking_dataset.test.inputs)) > 0.9


@pytest.mark.parametrize(
    ("training_strings", "test_strings"),
    [
        (["dog bites man", "man bites dog"], ["Dog bites man", "Man bites dog"]),
        (["refunded", "transferred"], ["refunds", "transfers"]),
        (["我要退款", "我要转账"], ["请退款给我", "请转账给我"]),
        (["ok 🙂", "ok 🙁"], ["🙂", "🙁"]),
    ],
)
def test_ngram_bag_reads_order_and_characters(training_strings, test_strings):
    rows = Split(Texts(training_strings * 8), torch.tensor([0, 1] * 8))
    model = train_classifier(NgramBag(buckets=1024), Text(2), rows)
    assert model.answer(Texts(test_strings)).label.tolist() == [0, 1]


def test_ngram_bag_embeds_each_row_independently():
    texts = Texts(["", "café", "CAFE\u0301", "\ud800", ""])
    model = NgramBag().build(Text(), texts)
    embeddings = model.answer(texts).embedding
    assert not embeddings[[0, 4]].any()
    assert torch.equal(embeddings[1], embeddings[2])
    assert torch.equal(embeddings[1], model.answer(texts[1:2]).embedding[0])
