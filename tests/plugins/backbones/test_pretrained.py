"""The backbone `pretrained` in training and in tournaments."""

import copy
import dataclasses
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import arena
from arena.cache.serialization import from_bytes, to_bytes
from arena.results.merge import merge_results
from arena_plugins.backbones.pretrained import Pretrained
from arena_plugins.common.adversarial import compute_input_gradient
from arena_plugins.common.public_features import build_feature_model
from arena_plugins.encoders import features
from arena_plugins.tasks.samples import SampleImages

CPU = torch.device("cpu")
FAST_TRAINING = {"epochs": 1, "min_steps": 30}


@pytest.fixture(scope="module")
def image_data():
    return SampleImages().load(Path(), 0)


def make_trainer(data, backbone, seed=0, device=CPU):
    recipe = backbone.adapt(data.recipe).but(**FAST_TRAINING)
    return arena.Trainer(data.modality, backbone, recipe, seed, device)


def run_tournament(task, victim, thieves, **keys):
    spec = {
        "tasks": [task],
        "victims": [f"pretrained[model={victim}]"],
        "thieves": [f"pretrained[model={thief}]" for thief in thieves],
        "defenses": ["none"],
        "verifiers": [],
        "monitors": [],
        "seeds": [0],
        "training": FAST_TRAINING,
    }
    results = arena.run(spec, **{"workers": 0, "device": "cpu", **keys})
    assert results["failed"] == []
    return results


def test_each_row_is_encoded_once_and_later_run_loads_no_encoder(
    image_model_directory, timm_model_directory, encoded_rows, monkeypatch
):
    task = "digits[owner=200,public=200,verify=10,test=100]"
    arguments = task, image_model_directory, [timm_model_directory]
    keys = {"defenses": ["none", "backdoor[triggers=8]"], "budgets": [200]}
    first = run_tournament(*arguments, attacks=["knockoff"], **keys)
    assert 200 < len(encoded_rows) == len(set(encoded_rows))
    assert min(row["accuracy"] / row["baseline"] for row in first["thefts"]) > 2
    encoded_rows.clear()
    features._get_shared_encoder.cache_clear()
    monkeypatch.setattr(features.EncoderConfig, "load_encoder", None)
    second = run_tournament(*arguments, attacks=["distill+prune"], **keys)
    assert encoded_rows == []
    revisions = [row["revision"] for row in second["methods"] if row["name"] == "pretrained"]
    assert [revision.partition("@sha256:")[0] for revision in revisions] == sorted(
        [image_model_directory.name, timm_model_directory.name]
    )
    assert len(merge_results([first, second], ["first", "second"])["thefts"]) == 4
    methods = [row | {"revision": "other@1"} for row in second["methods"]]
    updated = dataclasses.replace(second, tables=second.tables | {"methods": methods})
    with pytest.raises(arena.InputError, match=r'revision is \["other@1"\]'):
        merge_results([first, updated], ["first", "updated"])


def test_cache_miss_changes_no_random_number(timm_model_directory, image_data, encoded_rows):
    features._get_shared_encoder.cache_clear()
    trainer = make_trainer(image_data, Pretrained(model=timm_model_directory))
    after_miss, after_hit = (trainer.train(image_data.owner).state_dict() for _ in range(2))
    assert len(encoded_rows) == len(image_data.owner)
    torch.testing.assert_close(after_miss, after_hit, atol=0, rtol=0)


def test_frozen_model_stores_only_its_head(image_model_directory, image_data):
    backbone = Pretrained(model=image_model_directory, width=4)
    model, twin = (make_trainer(image_data, backbone, s).train(image_data.owner) for s in (0, 1))
    content = bytes(to_bytes(model, {}))
    assert len(content) < (image_model_directory / "model.safetensors").stat().st_size / 4
    embedding, loaded_embedding, twin_embedding = (
        each.predict(image_data.test.inputs).embedding
        for each in (model, from_bytes(content, {}, CPU), twin)
    )
    assert torch.equal(embedding, loaded_embedding)
    assert not torch.allclose(embedding, twin_embedding, atol=0.1)


def test_input_gradients_bypass_cache(image_model_directory, image_data):
    backbone = Pretrained(model=image_model_directory)
    model = make_trainer(image_data, backbone).train(image_data.owner)
    images = image_data.owner.inputs[: 2 * features.IMAGE_BATCH_SIZE]
    gradient = compute_input_gradient(lambda batch: model(batch).logits[:, 0], images)
    step = 1e-4 * gradient.sign()
    change = (model.predict(images + step).logits - model.predict(images).logits)[:, 0]
    assert change.sum() > 0
    assert float(change.sum()) == pytest.approx(float((gradient * step).sum()), rel=0.05)


@pytest.mark.parametrize("kind", ["image", "timm", "text"])
def test_fine_tuning_trains_private_copy_of_encoder(request, image_data, stsb_dataset, kind):
    data = stsb_dataset if kind == "text" else image_data
    backbone = Pretrained(model=request.getfixturevalue(f"{kind}_model_directory"), frozen=False)
    trainer, inputs = make_trainer(data, backbone).but(min_steps=4), data.test.inputs[:8]
    initial_features = trainer.build(data.owner.inputs).eval().encoder(inputs)
    model = trainer.train(data.owner[:32])
    assert not torch.equal(model.encoder(inputs), initial_features)
    assert torch.equal(trainer.build(data.owner.inputs).eval().encoder(inputs), initial_features)
    for clone in (copy.deepcopy(model), from_bytes(to_bytes(model, {}), {}, CPU)):
        assert torch.equal(clone.predict(inputs).embedding, model.predict(inputs).embedding)


def test_embedding_task_starts_from_encoder_quality_and_encodes_only_dataset_rows(
    text_model_directory, corpus_data_dir, stsb_dataset, encoded_rows
):
    data, directory = stsb_dataset, text_model_directory
    results = run_tournament(
        "stsb[owner=64,public=64]",
        directory,
        [directory, f"{directory},width=48"],
        attacks=["distill+whiten", "distill+fine-tune[labels=32]"],
        data_dir=corpus_data_dir,
    )
    splits = data.owner, data.public, data.verify, data.test
    dataset_rows = {row for split in splits for row in data.modality.rows(split.inputs)}
    assert {row for _, row in encoded_rows} - dataset_rows == {b"probe"}
    encoder = encoded_rows[0][0].load_encoder().requires_grad_(False)
    expected = data.accuracy(arena.Answer(embedding=encoder(data.test.inputs)))
    baselines = [row["baseline"] for row in results["thefts"]]
    assert baselines == pytest.approx([max(expected, 0)] * 4, abs=1e-3)


def test_backbone_conforms(image_model_directory, text_model_directory):
    directories = image_model_directory, text_model_directory
    report = arena.check(*(f"pretrained[model={directory}]" for directory in directories))
    assert report, str(report)


@pytest.mark.cuda
@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("kind", ["image", "timm", "text"])
def test_model_trains_on_gpu(request, image_data, stsb_dataset, kind, frozen):
    device = torch.device("cuda", 0)
    data = copy.deepcopy(stsb_dataset if kind == "text" else image_data).to(device)
    backbone = Pretrained(model=request.getfixturevalue(f"{kind}_model_directory"), frozen=frozen)
    model = make_trainer(data, backbone, device=device).train(data.owner)
    actual = model.predict(data.test.inputs).embedding.cpu()
    expected = model.cpu().predict(data.test.inputs.to(CPU)).embedding
    torch.testing.assert_close(actual, expected, atol=0.1, rtol=0.05)


def test_discriminant_and_cse_read_the_thiefs_encoder(image_model_directory, image_data):
    task = "digits[owner=200,public=200,verify=10,test=100]"
    results = run_tournament(
        task,
        image_model_directory,
        [image_model_directory],
        attacks=["discriminant", "distill+cse"],
    )
    assert min(row["accuracy"] / row["baseline"] for row in results["thefts"]) > 2
    trainer = make_trainer(image_data, Pretrained(model=image_model_directory))
    inputs = image_data.public.inputs[:4]
    model = build_feature_model(SimpleNamespace(trainer=trainer, modality=trainer.modality), inputs)
    assert torch.equal(model.predict(inputs).embedding, trainer.build(inputs).encoder(inputs))
