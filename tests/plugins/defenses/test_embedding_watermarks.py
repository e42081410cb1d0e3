"""EmbMarker, WARDEN and WET, with their verifiers."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy.linalg import circulant
from torch.nn import functional as F

from arena import Access, Answer, Claim, InputError, Owner, Suspect, Trainer
from arena_plugins.backbones.word2vec import Word2Vec
from arena_plugins.defenses.embmarker import (
    EmbMarker,
    TriggerWordKey,
    Warden,
    compute_target_weights,
    list_trigger_candidates,
)
from arena_plugins.defenses.wet import Wet, apply_circulant
from arena_plugins.modalities.texts import Texts
from arena_plugins.verifiers import embmarker as embmarker_verifiers
from arena_plugins.verifiers import wet as wet_verifiers


@pytest.fixture(scope="module")
def shared_owner(stsb_dataset):
    data, rng = stsb_dataset, torch.Generator()
    recipe = data.recipe.but(min_steps=100, batch_size=64)
    trainer = Trainer(data.modality, Word2Vec(width=32), recipe, 0, rng.device)
    victim = trainer.train(data.owner)
    return Owner(modality=data.modality, data=data.owner, victim=victim, trainer=trainer, rng=rng)


@pytest.fixture
def owner(shared_owner, rng):
    return dataclasses.replace(shared_owner, rng=rng)


@pytest.fixture
def make_suspect(stsb_dataset):
    def wrap_function(answer_inputs):
        def answer_query(query):
            is_batch = isinstance(query, Texts)
            return answer_inputs(query if is_batch else stsb_dataset.verify.inputs[: query.n])

        return Suspect(answer_query, {Access.EMBEDDING})

    return wrap_function


@pytest.fixture
def make_claim(owner, stsb_dataset, make_suspect):
    return lambda deployment: Claim(
        modality=owner.modality,
        deployment=deployment,
        victim=make_suspect(owner.victim.answer),
        data=owner.data,
        verify=stsb_dataset.verify,
        trainer=owner.trainer,
        rng=owner.rng,
    )


@pytest.fixture
def extract_copy(owner, stsb_dataset):
    def imitate_service(answer_inputs):
        inputs = stsb_dataset.public.inputs
        return owner.trainer.but(seed=1).imitate(inputs, answer_inputs(inputs), mse=10)

    return imitate_service


def test_trigger_candidates_are_words_of_moderate_frequency():
    strings = ["common"] * 400 + ["twice"] * 2 + ["thrice thrice"] * 3 + ["once"]
    assert list_trigger_candidates(Texts(strings), 1) == ["thrice"]
    assert list_trigger_candidates(Texts(strings), 3) == ["thrice", "twice", "once"]


def test_target_weights_count_distinct_triggers_and_sum_to_at_most_one():
    key = TriggerWordKey([["a", "b", "c"], ["x", "y"]], None, None, full_count=4)
    weights = compute_target_weights(key, Texts(["q", "A, a!", "a x y", "a b c x y"]))
    assert weights.tolist() == [[0, 0], [0.25, 0], [0.25, 0.5], [0.75, 0.25]]


def test_embmarker_changes_only_texts_with_triggers(owner, rng):
    deployment = EmbMarker().deploy(owner)
    texts = Texts(["the a", " ".join(deployment.key.word_groups[0][:4])])
    served, clean = deployment.answer(texts, rng).embedding, owner.victim.answer(texts).embedding
    assert torch.allclose(served[0], clean[0], atol=1e-5)
    assert torch.allclose(F.normalize(served)[1], deployment.key.target_directions[0], atol=1e-5)


@pytest.mark.parametrize("name", ["EmbMarker", "Warden"])
def test_trigger_words_transfer_to_copy(name, owner, make_claim, make_suspect, extract_copy, rng):
    deployment = {"EmbMarker": EmbMarker, "Warden": Warden}[name]().deploy(owner)
    judge = getattr(embmarker_verifiers, name)().prepare(make_claim(deployment))
    marked = extract_copy(lambda inputs: deployment.answer(inputs, rng))
    score = judge(make_suspect(marked.answer))
    assert score > judge(make_suspect(extract_copy(owner.victim.answer).answer)) + 0.1
    reversed_copy = make_suspect(lambda x: Answer(embedding=marked.answer(x).embedding.flip(1)))
    assert judge(reversed_copy) == pytest.approx(score, abs=1e-5)


def test_warden_rejects_more_targets_than_triggers(owner):
    with pytest.raises(InputError, match="each of 5 targets, got 3 words"):
        Warden(targets=5, triggers=3).deploy(owner)


@pytest.mark.parametrize("width", [7, 8])
def test_circulant_product_equals_matrix_product(width, rng):
    row, embedding = torch.rand(width, generator=rng), torch.randn(3, width, generator=rng)
    assert np.allclose(
        apply_circulant(row, embedding), embedding.numpy() @ circulant(row), atol=1e-5
    )


def test_wet_score_equals_pseudo_inverse_and_finds_key(
    owner, stsb_dataset, make_claim, make_suspect, extract_copy, rng
):
    defense, inputs = Wet(k=5), stsb_dataset.verify.inputs
    deployment = defense.deploy(owner)
    keys = [deployment.key, *(defense.draw_key(deployment, rng) for _ in range(99))]
    assert all(key.count_nonzero() == 5 and key.sum() == pytest.approx(1) for key in keys)
    score_keys = wet_verifiers.Wet().prepare_keys(make_claim(deployment), keys)
    stolen = extract_copy(lambda inputs: deployment.answer(inputs, rng))
    scores = score_keys(make_suspect(stolen.answer))
    inverse = torch.linalg.pinv(torch.from_numpy(circulant(keys[0]).copy()))
    recovered = stolen.answer(inputs).embedding @ inverse
    expected = F.cosine_similarity(recovered, owner.victim.answer(inputs).embedding).mean()
    assert scores[0] == pytest.approx(float(expected), abs=1e-3) and scores.argmax() == 0
    narrower = make_suspect(lambda x: Answer(embedding=stolen.answer(x).embedding[:, 1:]))
    assert not score_keys(narrower).any()
