import gzip
import io

import numpy as np
import pyarrow as pa
import pytest
import torch
import torchvision
from PIL import Image
from pyarrow import parquet

from arena import InputError
from arena_plugins.tasks.vision import Cifar10, Cifar100, FashionMnist

SPLITS = ("owner", "public", "verify", "test")


def make_images(subset, image_count, *shape):
    """Return images and labels. Values are 20 × the label; the first is unique across subsets."""
    labels = np.arange(image_count) % 10
    images = np.broadcast_to(
        (labels * 20).reshape(image_count, *[1] * len(shape)), (image_count, *shape)
    ).copy()
    images.reshape(image_count, -1)[:, 0] = np.arange(image_count) + 128 * (subset != "train")
    return images.astype(np.uint8), labels


def encode_images(images, encoding="PNG"):
    cells = []
    for image in images:
        Image.fromarray(image).save(stream := io.BytesIO(), encoding)
        cells.append({"bytes": stream.getvalue(), "path": None})
    return cells


def write_parquet(directory, subset, image_count, encoding="PNG"):
    images, labels = make_images(subset, image_count, 32, 32, 3)
    cells = encode_images(images, encoding)
    directory.mkdir(exist_ok=True)
    parquet.write_table(
        pa.table({"img": cells, "label": labels}), directory / f"{subset}-0.parquet"
    )


def assert_split_sizes_and_labels(dataset, expected_sizes):
    assert [len(getattr(dataset, name)) for name in SPLITS] == expected_sizes
    for name in SPLITS:
        split = getattr(dataset, name)
        assert torch.equal((split.inputs[:, -1, -1, -1] * 255 / 20).round().long(), split.labels)


def get_image_indices(split):
    return set((split.inputs[:, 0, 0, 0] * 255).round().tolist())


@pytest.fixture
def cifar_data_dir(tmp_path):
    write_parquet(tmp_path / "cifar10", "train", 100)
    write_parquet(tmp_path / "cifar10", "test", 50)
    return tmp_path


def test_cifar10_splits_parquet_by_requested_sizes(cifar_data_dir):
    dataset = Cifar10(owner=30, verify=10, test=20).load(cifar_data_dir, 0)
    assert_split_sizes_and_labels(dataset, [30, 60, 10, 20])
    assert (
        len(
            get_image_indices(dataset.owner)
            | get_image_indices(dataset.public)
            | get_image_indices(dataset.verify)
        )
        == 100
    )
    assert not dataset.notes


def test_paper_protocol_reuses_owner_inputs_and_adds_note(cifar_data_dir):
    dataset = Cifar10(protocol="paper").load(cifar_data_dir, 0)
    assert_split_sizes_and_labels(dataset, [100, 100, 10, 40])
    assert not get_image_indices(dataset.verify) & get_image_indices(dataset.test)
    assert "Paper protocol" in dataset.notes[0]


def test_cifar10_adds_note_for_jpeg_images(cifar_data_dir):
    write_parquet(cifar_data_dir / "cifar10", "train", 100, "JPEG")
    assert "JPEG" in Cifar10().load(cifar_data_dir, 0).notes[0]


def test_cifar10_reports_corrupt_or_missing_file(cifar_data_dir):
    (cifar_data_dir / "cifar10" / "test-0.parquet").write_text("not parquet")
    with pytest.raises(InputError, match="Cannot read cifar10"):
        Cifar10().load(cifar_data_dir, 0)
    (cifar_data_dir / "cifar10" / "test-0.parquet").unlink()
    with pytest.raises(InputError, match=r"has no test\*\.parquet"):
        Cifar10().files(cifar_data_dir)


@pytest.mark.parametrize(
    "pattern",
    [
        "fashion_mnist/fashion_mnist/{}-00000-of-00001.parquet",
        "fashion_mnist/fashion_mnist/{}/0000.parquet",
        "fashion-mnist/{}/0000.parquet",
        "fashion_mnist/fashion_mnist-{}.parquet",
    ],
)
def test_fashion_mnist_loads_hugging_face_layouts(tmp_path, pattern):
    data_dir = tmp_path / "test"
    for subset, image_count in (("train", 120), ("test", 20)):
        images, labels = make_images(subset, image_count, 28, 28)
        file = data_dir / pattern.format(subset)
        file.parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pa.table({"image": encode_images(images), "label": labels}), file)
        file.with_name(f"._{file.name}").write_bytes(b"\0")
    assert not FashionMnist().list_downloads(data_dir)
    assert_split_sizes_and_labels(FashionMnist().load(data_dir, 0), [20, 90, 10, 20])


@pytest.mark.parametrize(
    ("name", "message"),
    [("train/0000.parquet", "the same subset"), ("train-00000-of-00003.parquet", "of 3 shards")],
)
def test_cifar10_rejects_second_copy_and_missing_shard(cifar_data_dir, name, message):
    file = cifar_data_dir / "cifar10" / name
    file.parent.mkdir(exist_ok=True)
    file.touch()
    with pytest.raises(InputError, match=message):
        Cifar10().files(cifar_data_dir)


@pytest.mark.parametrize(
    ("task", "source", "destination"),
    [
        (Cifar10(), "cifar-10-python.tar.gz", "cifar-10-batches-py"),
        (Cifar100(), "cifar-100-python.tar.gz", "cifar-100-python"),
        (FashionMnist(), "fashion-mnist", "FashionMNIST/raw"),
    ],
)
def test_list_downloads_describes_missing_dataset(tmp_path, task, source, destination):
    (download,) = task.list_downloads(tmp_path)
    assert source in download.source and download.destination == tmp_path / destination
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("directory_name", "is_compressed"),
    [("FashionMNIST/raw", False), ("FashionMNIST/raw", True), ("fashion-mnist", True)],
)
def test_fashion_mnist_loads_raw_and_compressed_files(tmp_path, directory_name, is_compressed):
    directory = tmp_path / directory_name
    directory.mkdir(parents=True)
    for subset, image_count in (("train", 120), ("t10k", 20)):
        images, labels = make_images(subset, image_count, 28, 28)
        contents = {"images-idx3": bytes(16) + images.tobytes()}
        contents["labels-idx1"] = bytes(8) + labels.astype(np.uint8).tobytes()
        for kind, content in contents.items():
            file = directory / f"{subset}-{kind}-ubyte{'.gz' if is_compressed else ''}"
            file.write_bytes(gzip.compress(content) if is_compressed else content)
    assert_split_sizes_and_labels(FashionMnist().load(tmp_path, 0), [20, 90, 10, 20])


def test_download_error_lists_expected_files_and_directories(tmp_path, monkeypatch):
    def raise_network_error(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr(torchvision.datasets, "CIFAR10", raise_network_error)
    with pytest.raises(InputError, match=r"no route.*train\*\.parquet.*data_batch_1") as error:
        Cifar10().files(tmp_path)
    assert str(tmp_path / "cifar10") in str(error.value)
