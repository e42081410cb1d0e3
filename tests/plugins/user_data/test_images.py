import io
import unicodedata
from pathlib import Path

import imagecodecs
import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import ExifTags, Image, PngImagePlugin
from pyarrow import parquet

from arena import InputError
from arena_plugins.tasks.user_images import UserImages

PIXELS = np.random.default_rng(0).integers(0, 256, (60, 6, 8, 3), np.uint8)
CLASS_NAMES = np.repeat(["ant", "bee"], 30)
SPLITS = ("owner", "public", "verify", "test")


def load_images(path, **params):
    return UserImages(path=path, **params).load(Path(), 0)


def get_sorted_rows(dataset, split_names=SPLITS):
    splits = [getattr(dataset, name) for name in split_names]
    pixels = (
        torch.cat([split.inputs for split in splits]).mul(255).round().byte().permute(0, 2, 3, 1)
    )
    labels = torch.cat([split.labels for split in splits]).tolist()
    return sorted(zip((row.numpy().tobytes() for row in pixels), labels, strict=True))


EXPECTED_ROWS = sorted((row.tobytes(), i // 30) for i, row in enumerate(PIXELS))


def write_class_directories(directory, images=PIXELS, names=CLASS_NAMES):
    for i, (image, name) in enumerate(zip(images, names, strict=True)):
        (directory / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / name / f"{i}.PNG")
    return directory


def test_load_skips_non_image_files_in_class_directories(tmp_path):
    write_class_directories(tmp_path)
    for extra_file in (
        ".DS_Store",
        "ant/._0.PNG",
        "ant/Thumbs.db",
        "bee/notes.txt",
        "__MACOSX/a.png",
    ):
        (tmp_path / extra_file).parent.mkdir(exist_ok=True)
        (tmp_path / extra_file).write_text("x")
    dataset = load_images(tmp_path)
    assert get_sorted_rows(dataset) == EXPECTED_ROWS
    assert dataset.notes == (
        "Classes, in order: ant, bee.",
        "Skipped as not images of a class: notes.txt.",
    )


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": PIXELS, "labels": CLASS_NAMES},
        {"arr_0": PIXELS.transpose(0, 3, 1, 2) / 255, "arr_1": np.repeat([5, 11], 30)},
        {"x": PIXELS.astype(np.float32), "y": np.eye(2).repeat(30, 0), "ids": np.arange(60)},
        {"x": PIXELS.astype(np.uint16) * 257, "y": np.repeat([[-1], [1]], 30, 0)},
    ],
)
def test_load_accepts_any_array_layout_scale_and_label_encoding(tmp_path, arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    assert get_sorted_rows(load_images(tmp_path / "a.npz")) == EXPECTED_ROWS


def test_load_accepts_parquet_bytes_and_structs(tmp_path):
    def encode_png(pixels):
        Image.fromarray(pixels).save(stream := io.BytesIO(), "png")
        return stream.getvalue()

    encoded = list(map(encode_png, PIXELS))
    for images in (encoded, [{"bytes": png, "path": "a.png"} for png in encoded]):
        parquet.write_table(
            pa.table({"img": images, "animal": CLASS_NAMES}), tmp_path / "a.parquet"
        )
        assert (
            get_sorted_rows(load_images(tmp_path / "a.parquet"))
            == get_sorted_rows(load_images(tmp_path))
            == EXPECTED_ROWS
        )


def test_load_reserves_test_subset_for_test_split(tmp_path):
    write_class_directories(tmp_path / "set" / "train")
    write_class_directories(tmp_path / "set" / "test", 255 - PIXELS[25:35], CLASS_NAMES[25:35])
    np.savez(
        tmp_path / "a.npz",
        x_train=PIXELS,
        y_train=CLASS_NAMES,
        x_test=255 - PIXELS[:9],
        y_test=CLASS_NAMES[:9],
    )
    for path, size in ((tmp_path / "set", 10), (tmp_path / "a.npz", 9)):
        assert (
            get_sorted_rows(dataset := load_images(path), SPLITS[:3]) == EXPECTED_ROWS
            and len(dataset.test) == size
        )


def test_load_accepts_trained_on_inside_path(tmp_path):
    write_class_directories(tmp_path / "train", 255 - PIXELS)
    write_class_directories(tmp_path / "test")
    dataset = load_images(tmp_path, trained_on=tmp_path / "train")
    assert get_sorted_rows(dataset, SPLITS[1:]) == EXPECTED_ROWS and len(dataset.owner) == 60


def test_load_accepts_mixed_sizes_and_colour_modes(tmp_path):
    write_class_directories(tmp_path)
    extra_images = {
        (90, 90, 90): Image.new("L", (30, 20), 90),
        (100, 100, 100): Image.new("I;16", (8, 6), 25700),
        (1, 2, 3): Image.new("RGBA", (3, 3), (1, 2, 3, 255)),
        (255, 255, 255): Image.new("RGBA", (8, 6), (0, 0, 0, 0)),
        (255, 0, 0): Image.new("RGB", (8, 6), "red").convert("P"),
    }
    for i, image in enumerate(extra_images.values()):
        image.save(tmp_path / "ant" / f"extra{i}.png")
    dataset = load_images(tmp_path)
    assert get_sorted_rows(dataset) == sorted(
        EXPECTED_ROWS + [(bytes(colour) * 48, 0) for colour in extra_images]
    )
    assert "2 of 65 images were resized to 6×8." in dataset.notes
    assert load_images(tmp_path, size=4, colour="grey").test.inputs.shape[1:] == (1, 4, 4)


def test_load_reports_unreadable_file_and_small_class(tmp_path):
    write_class_directories(tmp_path)
    valid_png = (tmp_path / "ant" / "3.PNG").read_bytes()
    for corrupt_png in (b"", valid_png[:80]):
        (tmp_path / "ant" / "3.PNG").write_bytes(corrupt_png)
        with pytest.raises(InputError, match=r"Cannot read the image .*3\.PNG"):
            load_images(tmp_path)
    (tmp_path / "wasp").mkdir()
    with pytest.raises(InputError, match="class 'wasp' has 0"):
        load_images(tmp_path)
    with pytest.raises(InputError, match="Expected one directory per class"):
        load_images(tmp_path / "bee")


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (PIXELS / 128 - 1, "Pixel values must range from 0"),
        (np.full(PIXELS.shape, np.nan), "Pixel values must range from 0"),
        (PIXELS[:, :3], "set channels_first"),
        (PIXELS[:59], "59 images and 60 labels"),
    ],
)
def test_load_rejects_invalid_or_ambiguous_arrays(tmp_path, images, message):
    np.savez(tmp_path / "a.npz", images=images, labels=CLASS_NAMES)
    with pytest.raises(InputError, match=message):
        load_images(tmp_path / "a.npz")


def get_sorted_pixels(dataset):
    """Return every pixel value of `dataset`, sorted."""
    return torch.cat([getattr(dataset, name).inputs for name in SPLITS]).flatten().sort().values


def write_encoded_images(directory, images, encode, suffix):
    for index, (image, name) in enumerate(zip(images, CLASS_NAMES, strict=True)):
        (directory / name).mkdir(exist_ok=True)
        (directory / name / f"{index}.{suffix}").write_bytes(encode(image))
    return directory


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("low", "high", "white"),
    [(0, 256, 255), (0, 1024, 1023), (0, 4096, 4095), (33000, 33400, 65535)],
)
@pytest.mark.parametrize("suffix", ["png", "tiff", "npz"])
def test_load_keeps_every_level_of_16_bit_images(tmp_path, suffix, channels, low, high, white):
    images = np.random.default_rng(0).integers(low, high, (60, 6, 8, channels), np.uint16).squeeze()
    images[0] = np.minimum(images[0], low + 9)
    if suffix == "npz":
        np.savez(path := tmp_path / "a.npz", images=images, labels=CLASS_NAMES)
    else:
        encode = getattr(imagecodecs, f"{suffix}_encode")
        path = write_encoded_images(tmp_path, images, encode, suffix)
    for params, divisor in (({}, white), ({"max_value": 70000}, 70000)):
        values = get_sorted_pixels(load_images(path, **params)).mul(divisor).round()
        assert values.tolist() == sorted(images.ravel().tolist())
    resized = load_images(path, size=3, colour="grey").test.inputs
    assert resized.shape[1:] == (1, 3, 3)
    assert resized.mean() == pytest.approx(images.mean() / white, abs=0.05)


def test_load_reads_16_bit_colour_with_alpha_planes_and_orientation(tmp_path):
    opaque = np.full((60, 6, 8, 1), 65535, np.uint16)
    with_alpha = np.concatenate([PIXELS, opaque], 3)
    write_encoded_images(tmp_path, with_alpha, imagecodecs.png_encode, "png")
    assert get_sorted_rows(load_images(tmp_path)) == EXPECTED_ROWS

    def encode_rotated(pixels):
        png = imagecodecs.png_encode(np.rot90(pixels).copy())
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        PngImagePlugin.putchunk(chunk := io.BytesIO(), b"eXIf", exif.tobytes()[6:])
        return png[:33] + chunk.getvalue() + png[33:]

    def encode_planar(pixels):
        planes = pixels.transpose(2, 0, 1).copy()
        return imagecodecs.tiff_encode(planes, photometric="rgb", planarconfig="separate")

    for encode in (encode_rotated, encode_planar):
        write_encoded_images(tmp_path, PIXELS.astype(np.uint16), encode, "png")
        assert get_sorted_rows(load_images(tmp_path)) == EXPECTED_ROWS


def test_load_keeps_levels_of_floats_with_narrow_range(tmp_path):
    images = (PIXELS / 65535).astype(np.float32)
    np.savez(tmp_path / "a.npz", images=images, labels=CLASS_NAMES)
    values = get_sorted_pixels(load_images(tmp_path / "a.npz"))
    assert values.tolist() == sorted(images.ravel().tolist())


@pytest.mark.parametrize(
    ("train", "other", "white"),
    [
        (PIXELS.astype(np.uint16) * 257, PIXELS[::-1] // np.uint16(2), 65535),
        (PIXELS, PIXELS % 2, 255),
        (PIXELS.astype(np.float32), PIXELS % np.float64(4), 255),
        (PIXELS, (255 - PIXELS) / 255, 1),
    ],
)
def test_load_uses_one_scale_for_subsets_and_trained_on(tmp_path, train, other, white):
    expected = pytest.approx(other.max() / white)
    np.savez(tmp_path / "a.npz", xtrain=train, ytrain=CLASS_NAMES, xtest=other, ytest=CLASS_NAMES)
    assert load_images(tmp_path / "a.npz").test.inputs.max() == expected
    np.savez(tmp_path / "a.npz", pixel_values=train, y=CLASS_NAMES)
    np.savez(tmp_path / "b.npz", x=other, y=CLASS_NAMES)
    dataset = load_images(tmp_path / "a.npz", trained_on=tmp_path / "b.npz")
    assert dataset.owner.inputs.max() == expected


def test_max_value_resolves_ambiguous_scales(tmp_path):
    file = tmp_path / "a.npz"
    np.savez(file, x_train=PIXELS / 1, y_train=CLASS_NAMES, x_test=PIXELS % 2.0, y_test=CLASS_NAMES)
    with pytest.raises(InputError, match=r"'x_train' has values up to 255.*'x_test'.*max_value"):
        load_images(file)
    assert load_images(file, max_value=255).test.inputs.max() == pytest.approx(1 / 255)
    with pytest.raises(InputError, match="above max_value=100"):
        load_images(file, max_value=100)
    np.savez(file, x=PIXELS * 4.0, y=CLASS_NAMES)
    with pytest.raises(InputError, match=r"up to 1020.*Set max_value"):
        load_images(file)
    assert get_sorted_rows(load_images(file, max_value=1020)) == EXPECTED_ROWS


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp", "jpeg"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(6, 1), (8, -1), (3, 2)])
def test_load_uses_upright_size_of_exif_rotated_images(
    tmp_path, suffix, orientation, quarter_turns
):
    def encode_rotated(pixels):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        image = Image.fromarray(np.rot90(pixels, quarter_turns))
        image.save(stream := io.BytesIO(), suffix, exif=exif, lossless=True)
        return stream.getvalue()

    dataset = load_images(write_encoded_images(tmp_path, PIXELS, encode_rotated, suffix))
    assert dataset.test.inputs.shape[2:] == (6, 8) and len(dataset.notes) == 1
    if suffix != "jpeg":
        assert get_sorted_rows(dataset) == EXPECTED_ROWS


def test_load_merges_unicode_forms_of_labels_and_classes(tmp_path):
    decomposed = unicodedata.normalize("NFD", "é")
    names = [decomposed] * 15 + ["é"] * 15 + ["b"] * 30
    np.savez(tmp_path / "a.npz", x=PIXELS, y=[name.encode() for name in names])
    for path in (tmp_path / "a.npz", write_class_directories(tmp_path / "set", names=names)):
        assert get_sorted_rows(load_images(path, classes=[decomposed, "b"])) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.repeat([0, 1, np.nan], 20), "image 40: label must be"),
        (np.repeat([0, 1, np.inf], 20), "image 40: label must be"),
        (np.repeat(["a", "b", " "], 20), "image 40: label must be"),
        (np.repeat([[1, 0], [0, 1], [0, 0]], 20, 0), "row 40 must be one-hot"),
        (np.repeat([[1, 0], [0, 1], [0.5, 0.5]], 20, 0), "row 40 must be one-hot"),
    ],
)
def test_load_rejects_missing_labels(tmp_path, labels, message):
    np.savez(tmp_path / "a.npz", images=PIXELS, labels=labels)
    with pytest.raises(InputError, match=message):
        load_images(tmp_path / "a.npz")


def test_load_does_not_read_label_column_of_ones_as_one_hot(tmp_path):
    labels = np.repeat([[0], [1]], 30, 0)
    np.savez(
        tmp_path / "a.npz",
        x_train=PIXELS,
        y_train=labels,
        ids_train=np.arange(60),
        x_test=255 - PIXELS[30:],
        y_test=labels[30:],
    )
    assert load_images(tmp_path / "a.npz").test.labels.tolist() == [1] * 30


def test_load_rejects_unsupported_image_format(tmp_path):
    (write_class_directories(tmp_path) / "ant" / "photo.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(InputError, match=r"photo\.HEIC.*none of the formats"):
        load_images(tmp_path)
