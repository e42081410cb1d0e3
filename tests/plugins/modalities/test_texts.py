import dataclasses
import pickle

import pytest
import torch

from arena import InputError, Output
from arena_plugins.modalities.images import Images
from arena_plugins.modalities.texts import MAX_WORDS, Text, Texts, get_duplicate_keys, split_words

TEXT = Text()


def test_texts_selects_rows_by_slice_indices_and_mask():
    texts = TEXT.encode(["a", "b", "c"])
    assert texts[1:].strings == ("b", "c")
    assert texts[torch.tensor([2, 0, 2])].strings == ("c", "a", "c")
    assert texts[torch.tensor([True, False, True])].strings == ("a", "c")
    assert TEXT.cat([texts[2:], texts[:0], texts[:1]]).strings == ("c", "a")
    assert texts[:0].hash_words().shape == (0, MAX_WORDS)


def test_texts_is_immutable_and_keeps_its_device():
    texts = Texts(["a b"])
    texts.hash_words().zero_()
    assert texts.hash_words().count_nonzero() == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        texts.strings = ()
    restored = pickle.loads(pickle.dumps(texts.to("meta")))
    assert (restored.strings, restored[:1].device.type) == (("a b",), "meta")


def test_texts_rejects_a_single_string():
    with pytest.raises(TypeError, match="a sequence of strings"):
        Texts("A sentence.")


def test_hash_words_ignores_case_and_punctuation_and_truncates():
    strings = ["Él corre, ya!", "él CORRE ya", "ya él", "?", "ya " * 100]
    punctuated, plain, padded, empty, truncated = Texts(strings).hash_words()
    assert torch.equal(punctuated, plain)
    assert padded[:3].tolist() == [punctuated[2], punctuated[0], 0]
    assert not empty.any()
    assert (truncated == punctuated[2]).all()


def test_rows_distinguish_strings_that_duplicate_keys_equate():
    texts = Texts(["Café, now", "CAFE\u0301  now!", "🙂", "🙁"])
    assert len(set(TEXT.rows(texts))) == 4
    assert get_duplicate_keys(texts) == ["café now", "café now", "🙂", "🙁"]


def test_abstract_returns_new_strings_with_equal_word_counts(stsb_dataset, rng):
    inputs = stsb_dataset.owner.inputs
    assert TEXT.unpack(TEXT.pack(inputs)) == inputs
    triggers = TEXT.abstract(inputs, rng)
    assert (TEXT.features(triggers).sum(1) == 6).all()
    assert not set(get_duplicate_keys(triggers)) & set(get_duplicate_keys(inputs))
    assert TEXT.abstract(Texts(["?"]), rng).strings == ("",)


def test_perturb_inputs_drops_a_tenth_of_words_and_keeps_case(rng):
    perturbed = TEXT.perturb_inputs(Texts(["First" + " word" * 10 + "?"] * 500), rng)
    assert all(string.startswith("First") and string.endswith("?") for string in perturbed.strings)
    word_count = sum(string.count(" word") for string in perturbed.strings)
    assert word_count == pytest.approx(4500, abs=150)


def test_adopt_accepts_only_texts():
    assert Text(3).adopt(Texts(["a"]), TEXT).strings == ("a",)
    with pytest.raises(InputError, match="cannot use the inputs"):
        TEXT.adopt(torch.zeros(1, 1, 2, 2), Images(2, channels=1, height=2, width=2))


def test_loss_without_classes_passes_complementary_strings(stsb_dataset):
    inputs, batches = stsb_dataset.owner.inputs[:50], []

    def record_batch(batch):
        batches.append(batch)
        return Output(TEXT.features(batch), torch.empty(len(batch), 0))

    TEXT.loss(record_batch, inputs, torch.zeros(50))
    (batch,) = batches
    assert torch.equal(batch.hash_words(), Texts(batch.strings).hash_words())
    for index, string in enumerate(inputs.strings):
        words = split_words(f"{batch.strings[index]} {batch.strings[50 + index]}")
        assert sorted(words) == sorted(split_words(string))
