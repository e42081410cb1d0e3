import hashlib
import itertools
import shutil

import pytest

from arena import InputError
from arena_plugins.modalities.texts import get_duplicate_keys
from arena_plugins.tasks import banking77
from arena_plugins.tasks.banking77 import Banking77


@pytest.fixture
def source_directory(corpus_data_dir, tmp_path, monkeypatch):
    """A local directory that replaces the download's source."""
    directory = shutil.copytree(corpus_data_dir / "banking77", tmp_path / "source")
    digests = {
        file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in directory.iterdir()
    }
    monkeypatch.setattr(banking77, "SOURCE_URL", directory.as_uri())
    monkeypatch.setattr(banking77, "SHA256_DIGESTS", digests)
    return directory


def test_files_makes_the_listed_downloads_once(source_directory, tmp_path):
    task, data_dir = Banking77(), tmp_path / "data"
    destinations = [download.destination for download in task.list_downloads(data_dir)]
    assert not data_dir.exists()
    assert task.files(data_dir) == destinations
    assert destinations[0].read_bytes() == (source_directory / "train.csv").read_bytes()
    assert task.list_downloads(data_dir) == []


@pytest.mark.parametrize("is_truncated", [True, False])
def test_failed_download_leaves_no_file(source_directory, tmp_path, is_truncated):
    (source_directory / "test.csv").unlink()
    if is_truncated:
        (source_directory / "test.csv").write_text("text,category\n")
    with pytest.raises(InputError, match=r"test\.csv is missing, and downloading it failed"):
        Banking77().files(tmp_path)
    assert [file.name for file in (tmp_path / "banking77").iterdir()] == ["train.csv"]


def test_duplicates_stay_in_one_split_and_test_is_official(corpus_data_dir, tmp_path):
    directory = shutil.copytree(corpus_data_dir / "banking77", tmp_path / "banking77")
    train, test = (
        (directory / name).read_text().splitlines() for name in ("train.csv", "test.csv")
    )
    duplicates = [line.lower().replace("?", " !") for line in train[1:] + test[1:]]
    (directory / "train.csv").write_text("\n".join(train + duplicates))
    dataset = Banking77().load(tmp_path, 0)
    splits = (dataset.owner, dataset.public, dataset.verify, dataset.test)
    for first, second in itertools.combinations(splits, 2):
        assert set(get_duplicate_keys(first.inputs)).isdisjoint(get_duplicate_keys(second.inputs))
    rows = zip(dataset.test.inputs.strings, dataset.test.labels.tolist(), strict=True)
    assert sorted(f"{text},intent_{label}" for text, label in rows) == sorted(test[1:])
