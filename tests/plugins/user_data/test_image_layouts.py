"""Which directories of a user's images are classes, and which are subsets."""

import unicodedata

import pytest

from arena import InputError
from arena_plugins.common.subsets import parse_subset
from arena_plugins.user_data.image_reader import read_image_collection


def read_layout(root, directories, layout="auto"):
    """Create a file in each of `directories`; return (class, is_test) by directory."""
    for directory in directories.split():
        (root / directory).mkdir(parents=True, exist_ok=True)
        (root / directory / ("a.txt" if "labels" in directory else "a.png")).touch()
    records = read_image_collection(root, None, None, layout).records
    return {
        record.data.parent.relative_to(root).as_posix(): (record.label, record.is_test)
        for record in records
    }


@pytest.mark.parametrize(
    ("train", "other", "is_test"),
    [
        ("train", "eval", False),
        ("Training", "dev", False),
        ("set_train", "set_test", True),
        ("train2017", "val2017", False),
        ("data/TrainSet", "data/testset", True),
        ("seg_train/seg_train", "seg_test/seg_test", True),
        ("train/images", "test/images", True),
    ],
)
def test_subset_directories_are_not_classes(tmp_path, train, other, is_test):
    assert read_layout(tmp_path, f"{train}/cat {train}/dog {other}/cat {other}/dog") == {
        f"{subset}/{name}": (name, is_test and subset == other)
        for subset in (train, other)
        for name in ("cat", "dog")
    }


@pytest.mark.parametrize(
    "directories",
    [
        "train car",
        "bullet_train test_tube dog",
        "A a b",
        "cat/images dog/images",
        "cat/siamese cat/persian dog/pug",
    ],
)
def test_top_level_directories_are_classes(tmp_path, directories):
    assert read_layout(tmp_path, directories) == {
        directory: (directory.split("/")[0], False) for directory in directories.split()
    }


def test_test_directory_inside_class_is_reserved(tmp_path):
    assert read_layout(tmp_path, "cat/train cat/test dog/train dog/test") == {
        f"{name}/{subset}": (name, subset == "test")
        for name in ("cat", "dog")
        for subset in ("train", "test")
    }


@pytest.mark.parametrize("extra", ["test", "test/test", "labels"])
def test_directory_without_labelled_images_is_skipped(tmp_path, extra):
    assert set(read_layout(tmp_path, f"train/cat train/dog {extra}")) == {"train/cat", "train/dog"}


@pytest.mark.parametrize(
    "subsets", [("train", "test", "samples"), ("fold1", "fold2"), ("train_1", "train_2")]
)
def test_layout_resolves_ambiguous_directories(tmp_path, subsets):
    directories = " ".join(f"{subset}/{name}" for subset in subsets for name in ("cat", "dog"))
    with pytest.raises(InputError, match=r"layout=classes.*layout=subsets"):
        read_layout(tmp_path, directories)
    for layout, expected in (("classes", set(subsets)), ("subsets", {"cat", "dog"})):
        assert {name for name, _ in read_layout(tmp_path, directories, layout).values()} == expected


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        ("train eval", "named like subsets"),
        ("cat dog test", "'test' is named like a subset"),
        ("train/images train/masks", "'images' is not a usual class name"),
        ("train/cat/images train/dog/images val/images", r"images is not one of the classes"),
        ("train/cat train/dog test/unknown", r"unknown is not one of the classes.*path="),
        ("train/cat train/dog test/Cat test/dog", "differ only in letter case"),
    ],
)
def test_inconsistent_layout_is_rejected_with_cause(tmp_path, directories, message):
    with pytest.raises(InputError, match=message):
        read_layout(tmp_path, directories)


def test_unicode_forms_of_directory_name_are_one_class(tmp_path):
    decomposed = unicodedata.normalize("NFD", "café")
    classes = read_layout(tmp_path, f"train/café train/tea test/{decomposed} test/tea")
    assert {name for name, _ in classes.values()} == {"café", "tea"}


def test_symlink_cycle_is_not_followed(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    assert set(read_layout(tmp_path, "cat dog")) == {"cat", "dog"}


@pytest.mark.parametrize("name", ["pixel_values", "latest", "constraint", "train_test_split"])
def test_parse_subset_ignores_substrings_and_conflicts(name):
    assert parse_subset(name) is None
