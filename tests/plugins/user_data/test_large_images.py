import io
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import ExifTags, Image, ImageFile
from pyarrow import parquet

from arena import InputError, LazyTensor
from arena_plugins.tasks.user_images import UserImages
from arena_plugins.user_data import image_loading, image_reader, image_records

PIXELS = np.random.default_rng(0).integers(0, 256, (300, 6, 8, 3), np.uint8)
LABELS = np.arange(300) // 150
SPLITS = ("owner", "public", "verify", "test")


def load_images(path, **params):
    return UserImages(path=path, **params).load(Path(), 0)


def encode_png(pixels, **options):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG", **options)
    return stream.getvalue()


def write_directories(directory, encode=encode_png):
    for index, (pixels, label) in enumerate(zip(PIXELS, LABELS, strict=True)):
        (directory / str(label)).mkdir(exist_ok=True)
        (directory / str(label) / f"{index:03}.png").write_bytes(encode(pixels))
    return directory


def write_npz(directory, images=PIXELS, labels=LABELS, name="a.npz"):
    np.savez(directory / name, images=images, labels=labels)
    return directory / name


def write_compressed_npz(directory):
    np.savez_compressed(directory / "a.npz", x=np.asfortranarray(PIXELS), y=LABELS)
    return directory / "a.npz"


def write_npy(directory):
    np.save(directory / "images.npy", PIXELS.transpose(0, 3, 1, 2).astype(">f4") / 255)
    np.save(directory / "labels.npy", LABELS)
    return directory


def write_parquet(directory):
    images = [{"bytes": encode_png(pixels), "path": None} for pixels in PIXELS]
    table = pa.table({"image": images, "label": LABELS})
    parquet.write_table(table, directory / "a.parquet", row_group_size=100)
    return directory / "a.parquet"


def assert_equal_splits(actual, expected):
    assert actual.notes == expected.notes
    for name in SPLITS:
        assert torch.equal(getattr(actual, name).inputs, getattr(expected, name).inputs)
        assert torch.equal(getattr(actual, name).labels, getattr(expected, name).labels)


@pytest.mark.parametrize(
    "write", [write_directories, write_compressed_npz, write_npy, write_parquet]
)
def test_every_format_loads_lazily_as_it_does_into_memory(
    write, tmp_path, tmp_path_factory, set_size_limits
):
    expected = load_images(write_npz(tmp_path_factory.mktemp("resident")))
    set_size_limits(resident=1000)
    actual = load_images(write(tmp_path))
    assert all(isinstance(getattr(actual, name).inputs, LazyTensor) for name in SPLITS)
    assert type(expected.public.inputs) is torch.Tensor
    assert_equal_splits(actual, expected)


def test_lazy_load_excludes_duplicates_and_trained_on_rows(tmp_path, set_size_limits):
    indices, wide_pixels = np.arange(340) % 300, PIXELS.astype(np.uint16) * 16
    path = write_npz(tmp_path, wide_pixels[indices], LABELS[indices])
    seen_path = write_npz(tmp_path, wide_pixels[100:200], LABELS[100:200], "seen.npz")
    expected = load_images(path, trained_on=seen_path)
    set_size_limits(resident=1000)
    actual = load_images(path, trained_on=seen_path)
    assert_equal_splits(actual, expected)
    assert "Left out 100 rows" in actual.notes[0] and "40 rows duplicate" in actual.notes[1]


def test_load_refuses_excessive_size_before_decoding(tmp_path, monkeypatch, set_size_limits):
    path = write_directories(tmp_path)
    monkeypatch.delattr(ImageFile.ImageFile, "load")
    monkeypatch.delattr(image_loading.ImageLoader, "_inspect_images")
    disk_usage = shutil.disk_usage(tmp_path)._replace(free=10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk_usage)
    with pytest.raises(InputError, match=r"require 15.4 GB in .* 1.0 GB free. Set --store"):
        load_images(path, size=4096)
    monkeypatch.setattr(image_loading, "MAX_PIXEL_BYTES", 10**10)
    with pytest.raises(InputError, match=r"4096×4096 pixels require 15 GB; the limit is 10 GB"):
        load_images(path, size=4096)
    monkeypatch.setattr(image_records, "MAX_IMAGE_COUNT", 299)
    with pytest.raises(InputError, match="300 images; the limit is 299"):
        UserImages(path=path).files(Path())


def test_files_refuses_oversized_array_before_it_is_hashed(tmp_path, monkeypatch):
    monkeypatch.setattr(image_reader, "MAX_PIXEL_BYTES", 1000)
    with pytest.raises(InputError, match="the limit is"):
        UserImages(path=write_npz(tmp_path)).files(Path())


def test_load_reports_corrupt_and_unlabelled_arrays(tmp_path):
    content = bytearray((archive := write_npz(tmp_path)).read_bytes())
    content[20_000] ^= 1
    archive.write_bytes(content)
    with pytest.raises(InputError, match="may be corrupt"):
        load_images(archive)
    file = write_npy(tmp_path) / "images.npy"
    with pytest.raises(InputError, match="Set `path` to a directory"):
        load_images(file)
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(InputError, match="may be corrupt"):
        load_images(tmp_path)


def test_load_uses_png_orientation_stored_after_pixels(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6

    def encode_with_trailing_exif(pixels):
        content = encode_png(pixels, exif=exif)
        start, end = content.index(b"eXIf") - 4, content.index(b"IDAT") - 4
        return content[:start] + content[end:-12] + content[start:end] + content[-12:]

    dataset = load_images(write_directories(tmp_path, encode_with_trailing_exif))
    assert dataset.owner.inputs.shape[2:] == (8, 6) and len(dataset.notes) == 1


@pytest.mark.parametrize(("names", "marker"), [(["NA", "a", "b"], "NA"), ([-1, 0, 1], "-1")])
def test_label_that_may_denote_missing_requires_classes(tmp_path, names, marker):
    path = write_npz(tmp_path, labels=np.repeat(names, 100))
    with pytest.raises(InputError, match=f"100 row.* the label '{marker}'.*classes="):
        load_images(path)
    assert load_images(path, classes=list(map(str, names))).modality.classes == 3


@pytest.mark.parametrize(("classes", "expected_counts"), [("Aa", [100, 200]), ("aA", [200, 100])])
def test_classes_orders_labels_that_differ_in_case(tmp_path, classes, expected_counts):
    path = write_npz(tmp_path, labels=np.repeat(["A", "a"], [100, 200]))
    dataset = load_images(path, classes=list(classes))
    labels = torch.cat([getattr(dataset, name).labels for name in SPLITS])
    assert labels.bincount().tolist() == expected_counts
