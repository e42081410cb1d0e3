"""Resolving a model by name or directory: revisions, downloads and errors."""

import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest

import arena
from arena.cache.source_hashing import SourceHasher
from arena_plugins.backbones.pretrained import Pretrained
from arena_plugins.encoders import sources
from arena_plugins.modalities.texts import Text, Texts

OLD_COMMIT, NEW_COMMIT = "a" * 40, "b" * 40


class FakeHub:
    """Serves the files of `directory` as owner/tiny, into a cache in the Hub's layout."""

    def __init__(self, directory, cache_directory):
        self.directory, self.repository = directory, cache_directory / "models--owner--tiny"
        self.commit, self.is_online, self.downloaded_names = OLD_COMMIT, True, []

    def model_info(self, name, revision, **_):
        if not self.is_online:
            raise ConnectionError("no route")
        if name != "owner/tiny" or revision not in (None, OLD_COMMIT, NEW_COMMIT):
            error = OSError()
            error.response = SimpleNamespace(status_code=404)
            raise error
        names = [file.name for file in self.directory.iterdir()]
        names += ["pytorch_model.bin", "onnx/model.onnx", "modeling.py"]
        siblings = [SimpleNamespace(rfilename=name, size=10**6) for name in names]
        return SimpleNamespace(sha=revision or self.commit, siblings=siblings)

    def snapshot_download(self, name, revision, allow_patterns):
        snapshot = self.repository / "snapshots" / revision
        snapshot.mkdir(parents=True, exist_ok=True)
        for file_name in allow_patterns:
            shutil.copy(self.directory / file_name, snapshot)
        self.downloaded_names += allow_patterns

    def hf_hub_download(self, name, file_name, revision):
        (self.repository / "refs").mkdir(exist_ok=True)
        (self.repository / "refs" / (revision or "main")).write_text(revision or self.commit)


@pytest.fixture
def hub(text_model_directory, copy_model, tmp_path, monkeypatch):
    fake_hub = FakeHub(copy_model(text_model_directory, {"modules.json": []}), tmp_path / "hub")
    for name in ("model_info", "snapshot_download", "hf_hub_download"):
        monkeypatch.setattr(huggingface_hub, name, getattr(fake_hub, name))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    # Each plan resolves the revision again, as a new process does.
    monkeypatch.setattr(sources, "_resolve_hub_source", sources._resolve_hub_source.__wrapped__)
    return fake_hub


@pytest.fixture
def plan_model(corpus_data_dir, monkeypatch):
    # Source hashes are irrelevant here, and are most of the time that a small plan takes.
    monkeypatch.setattr(SourceHasher, "hash_code", lambda _, definition: definition.__qualname__)

    def plan_tournament(parameters, task="stsb", **options):
        backbones = [f"pretrained[{parameters}]"]
        keys = {"defenses": ["none"], "attacks": ["distill"], "verifiers": [], "monitors": []}
        return arena.plan(
            {"tasks": [task], "victims": backbones, "thieves": backbones, "seeds": [0], **keys},
            data_dir=corpus_data_dir,
            device="cpu",
            **options,
        )._plan

    return plan_tournament


def get_revisions(plan):
    return [row["revision"] for row in plan.methods.values() if row["name"] == "pretrained"]


def get_seeds(plan):
    return [job.seed for job in plan.graph.jobs.values()]


def test_dry_run_lists_download_and_run_fetches_only_loadable_files(hub, plan_model):
    with pytest.raises(arena.DownloadRequiredError, match=f"owner/tiny/tree/{OLD_COMMIT} .about 5"):
        plan_model("model=owner/tiny", download=False)
    assert not hub.repository.exists()
    plan_model("model=owner/tiny")
    assert sorted(hub.downloaded_names) == sorted(file.name for file in hub.directory.iterdir())
    assert plan_model("model=owner/tiny", download=False).thefts


def test_commit_changes_keys_and_results_but_no_seed(hub, plan_model):
    old_plan = plan_model("model=owner/tiny")
    hub.commit = NEW_COMMIT
    new_plan = plan_model("model=owner/tiny")
    pinned_plan = plan_model(f"model=owner/tiny,revision={OLD_COMMIT}")
    assert get_revisions(old_plan) == get_revisions(pinned_plan) == [f"owner/tiny@{OLD_COMMIT}"]
    assert get_revisions(new_plan) == [f"owner/tiny@{NEW_COMMIT}"]
    assert old_plan.graph.jobs.keys().isdisjoint(new_plan.graph.jobs)
    assert get_seeds(old_plan) == get_seeds(new_plan) == get_seeds(pinned_plan)


def test_offline_run_uses_only_complete_cache(hub, plan_model):
    online_plan = plan_model("model=owner/tiny")
    hub.is_online = False
    assert plan_model("model=owner/tiny").graph.jobs.keys() == online_plan.graph.jobs.keys()
    (hub.repository / "snapshots" / OLD_COMMIT / "modules.json").unlink()
    with pytest.raises(arena.InputError, match=r"nor in the Hugging Face cache.*no route"):
        plan_model("model=owner/tiny")


def test_directory_contents_change_keys_and_its_path_changes_no_seed(
    text_model_directory, copy_model, plan_model
):
    directory = copy_model(text_model_directory)
    original_plan, copy_plan = (plan_model(f"model={d}") for d in (text_model_directory, directory))
    source = sources.resolve_source(directory, None)
    (directory / "sentence_bert_config.json").write_text('{"max_seq_length": 4}')
    edited_plan = plan_model(f"model={directory}")
    assert get_seeds(original_plan) == get_seeds(copy_plan) == get_seeds(edited_plan)
    assert get_revisions(copy_plan) == [f"model@{source.revision}"] != get_revisions(edited_plan)
    assert copy_plan.graph.jobs.keys().isdisjoint(edited_plan.graph.jobs)
    with pytest.raises(arena.InputError, match="was modified during the run"):
        source.fetch_directory()


@pytest.mark.parametrize(
    ("parameters", "task", "message"),
    [
        ("model=owner/typo", "stsb", "model=owner/typo is neither a directory nor an accessible"),
        ("model=owner/tiny,revision=v9", "stsb", "revision=v9 is neither"),
        ("model=./missing", "stsb", "expected an existing directory"),
        ("model=", "stsb", "expected an existing directory"),
        ("model={text}/config.json", "stsb", "expected an existing directory"),
        ("model={text}/..", "stsb", "has no config.json"),
        ("model={text},revision=main", "stsb", "revision=main requires a Hub name"),
        ("model={text},size=32", "stsb", "size=32 does not apply to text tasks"),
        ("model={text}", "sample-images", "encodes text inputs, not image"),
        ("model={image}", "stsb", "encodes image inputs, not text"),
        ("model={timm},size=8", "sample-images", "fails on image inputs with size=8"),
    ],
)
def test_invalid_selector_is_refused_while_planning(
    hub, plan_model, image_model_directory, timm_model_directory, parameters, task, message
):
    directories = {"image": image_model_directory, "timm": timm_model_directory}
    with pytest.raises(arena.InputError, match=message):
        plan_model(parameters.format(text=hub.directory, **directories), task)


def test_missing_extra_names_install_command(plan_model, monkeypatch):
    monkeypatch.setattr(sources, "find_spec", lambda name: None)
    with pytest.raises(arena.InputError, match=r"pip install '\.\[pretrained\]'"):
        plan_model("model=owner/tiny")


@pytest.mark.hub
def test_real_model_loads_by_name(monkeypatch):
    timeout = sources.HUB_TIMEOUT_SECONDS
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", timeout)
    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        huggingface_hub.model_info(name, timeout=timeout)
    except Exception as error:
        pytest.skip(f"the Hub is unreachable: {error}")
    # The example in sentence-transformers' documentation, which gives these similarities.
    texts = Texts(
        ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    )
    embedding = Pretrained(model=name).build(Text(), texts).predict(texts).embedding
    similarities = embedding[1:] @ embedding[0] / embedding.shape[1]
    assert similarities.tolist() == pytest.approx([0.6660, 0.1046], abs=1e-3)
