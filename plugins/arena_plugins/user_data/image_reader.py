"""Reads a user's labelled images from class directories, Parquet files or NumPy arrays."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arena import ArrayStream, InputError, stream_arrays
from arena_plugins.common.subsets import parse_path_subset, parse_subset, remove_subset_word
from arena_plugins.user_data.base_task import format_name_list
from arena_plugins.user_data.image_directories import (
    Directory,
    Layout,
    read_class_directories,
    read_unlabelled_directory,
    scan_directory,
)
from arena_plugins.user_data.image_records import (
    MAX_PIXEL_BYTES,
    ImageCollection,
    ImageRecord,
    RowCursor,
    validate_image_count,
)

_LABEL_NAMES = ("label", "labels", "y", "target", "targets", "class", "fine_label")
_PARQUET_BATCH_SIZE = 64
_PARQUET_BUFFER_BYTES = 1 << 20


def list_input_files(path: Path) -> list[Path]:
    """Return the files that `read_image_collection` reads for `path`, if within the limits."""
    return _select_files(path, scan_directory(path) if path.is_dir() else None)


def _select_files(path: Path, directory: Directory | None) -> list[Path]:
    files = [path]
    if directory is not None:
        all_files = list(directory.walk_files())
        files = [file for file in all_files if _has_suffix(file, ".parquet")]
        if not files and not directory.image_children:
            files = [file for file in directory.files if _has_suffix(file, ".npy")]
        if not files:
            validate_image_count(directory.count_images(), path)
            return all_files
    if (
        byte_count := sum(file.stat().st_size for file in files if file.exists())
    ) > MAX_PIXEL_BYTES:
        raise InputError(
            f"{path} has {byte_count / 1e9:,.0f} GB; the limit is {MAX_PIXEL_BYTES / 1e9:,.0f} GB."
        )
    return files


def read_image_collection(
    path: Path,
    label_name: str | None,
    channels_first: bool | None,
    layout: Layout,
    *,
    has_labels: bool = True,
) -> ImageCollection:
    """Return the images under `path`. Records in a subset named `test` have `is_test` set.

    If `has_labels` is false, no labels are read, and each record's `label` is `None`.
    """
    directory = scan_directory(path) if path.is_dir() else None
    files, collection = _select_files(path, directory), ImageCollection()
    if files and _has_suffix(files[0], ".parquet"):
        for file in files:
            collection.records += _read_parquet_images(
                file, label_name, path, len(collection.records), has_labels
            )
    elif directory is None:
        arrays = stream_arrays(path)
        if "" in arrays and has_labels:
            raise InputError(
                f"{path} is a single array, without labels. Set `path` to a directory that "
                "contains it and a .npy file of labels, as in images.npy and labels.npy."
            )
        collection.records = _read_array_images(
            path, arrays, label_name, channels_first, has_labels
        )
    elif files and all(_has_suffix(file, ".npy") for file in files):
        arrays = {
            file.stem + name: array for file in files for name, array in stream_arrays(file).items()
        }
        label_name = label_name and label_name.removesuffix(".npy")
        collection.records = _read_array_images(
            path, arrays, label_name, channels_first, has_labels
        )
    elif has_labels:
        collection = read_class_directories(directory, layout)
    else:
        collection = read_unlabelled_directory(directory)
    if not collection.records:
        hint = " Expected one directory per class: CLASS/a.png." if has_labels else ""
        raise InputError(f"{path} has no images.{hint}")
    return collection


def _has_suffix(file: Path, suffix: str) -> bool:
    return file.suffix.lower() == suffix


def _find_label_name(names: list[str], label_name: str | None, path: Path) -> str:
    """Return the one of `names` that matches `label_name`, or else a conventional or sole name."""
    if label_name in names:
        return str(label_name)
    candidates = [remove_subset_word(label_name)] if label_name else _LABEL_NAMES
    matches = [
        name for candidate in candidates for name in names if remove_subset_word(name) == candidate
    ]
    if matches:
        return matches[0]
    if label_name or len(names) != 1:
        raise InputError(
            f"{path}: set label=NAME to the column or array of labels, one of: "
            f"{format_name_list(names)}."
        )
    return names[0]


@contextmanager
def _open_parquet(file: Path) -> Iterator[Any]:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(
            file, buffer_size=_PARQUET_BUFFER_BYTES, pre_buffer=False
        ) as reader:
            yield reader
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {file} as Parquet: {error}") from None


def _stream_parquet_column(file: Path, column: str) -> Iterator[Any]:
    import pyarrow as pa

    with _open_parquet(file) as reader:
        for batch in reader.iter_batches(_PARQUET_BATCH_SIZE, columns=[column], use_threads=False):
            yield from pa.Table.from_batches([batch]).flatten()[column].to_pylist()


def _read_parquet_images(
    file: Path, label_name: str | None, root: Path, preceding_count: int, has_labels: bool
) -> list[ImageRecord]:
    """Return the records of `file`, which follows `preceding_count` images under `root`."""
    with _open_parquet(file) as reader:
        schema, row_count = (
            reader.schema_arrow.empty_table().flatten().schema,
            reader.metadata.num_rows,
        )
    if not row_count:
        raise InputError(f"{file} has no rows.")
    validate_image_count(preceding_count + row_count, root)
    binary_columns = [column.name for column in schema if str(column.type).endswith("binary")]
    if len(binary_columns) != 1:
        raise InputError(
            f"{file} must have one column of encoded images, got {len(binary_columns)}."
        )
    image_column = binary_columns[0]
    path_column = f"{image_column.removesuffix('.bytes')}.path"
    other_columns = [name for name in schema.names if name not in (image_column, path_column)]
    labels: Iterable[Any] = [None] * row_count
    if has_labels:
        labels = _stream_parquet_column(file, _find_label_name(other_columns, label_name, file))
    is_test = parse_path_subset(file.relative_to(root).parts) == "test"
    cursor = RowCursor(
        lambda: (data or b"" for data in _stream_parquet_column(file, image_column)), row_count
    )
    return [
        ImageRecord(f"{file}, row {index + 1}", (cursor, index), label, is_test)
        for index, label in enumerate(labels)
    ]


def _read_array_images(
    path: Path,
    arrays: dict[str, NDArray[Any] | ArrayStream],
    label_name: str | None,
    channels_first: bool | None,
    has_labels: bool,
) -> list[ImageRecord]:
    image_names = [
        name for name, array in arrays.items() if len(array.shape) in (3, 4) and all(array.shape)
    ]
    subsets = {name: parse_subset(name) for name in arrays}
    if not image_names or len({subsets[name] for name in image_names}) < len(image_names):
        shapes = format_name_list([f"{name} {list(array.shape)}" for name, array in arrays.items()])
        raise InputError(f"{path} must have one array of images and one of labels, got: {shapes}.")
    validate_image_count(sum(arrays[name].shape[0] for name in image_names), path)
    records = []
    for image_name in image_names:
        images = arrays[image_name]
        subset, location = subsets[image_name], f"{path}, array {image_name!r}"
        label_arrays = {
            name: array
            for name, array in arrays.items()
            if name not in image_names and subsets[name] == subset and isinstance(array, np.ndarray)
        }
        labels: list[Any] = [None] * images.shape[0]
        if has_labels:
            if not label_arrays:
                raise InputError(f"{path} has no array of labels for the images in {image_name!r}.")
            labels_name = _find_label_name(list(label_arrays), label_name, path)
            labels = _to_label_list(label_arrays[labels_name], images.shape[0], path, labels_name)
        axes = _find_channels_last_axes(images, channels_first, location)
        cursor = RowCursor(partial(_stream_channels_last, images, axes), len(labels))
        records += [
            ImageRecord(
                f"{location}, image {index}", (cursor, index), label, subset == "test", location
            )
            for index, label in enumerate(labels)
        ]
    return records


def _to_label_list(labels: NDArray[Any], image_count: int, path: Path, name: str) -> list[Any]:
    """Return one label for each image, from a vector of labels or a matrix of one-hot rows."""
    is_matrix = labels.ndim == 2 and len(labels) == image_count and labels.shape[1] > 1
    if is_matrix and labels.dtype.kind in "biuf":
        has_one_maximum = (labels == labels.max(1, keepdims=True)).sum(1) == 1
        is_valid = has_one_maximum & (labels.min(1) >= 0) & np.isclose(labels.sum(1), 1, atol=0.01)
        if not is_valid.all():
            index = is_valid.argmin()
            raise InputError(
                f"{path}, array {name!r}: row {index} must be one-hot, "
                f"got {labels[index, :20].tolist()}."
            )
        labels = labels.argmax(1)
    if labels.size != image_count:
        raise InputError(f"{path} has {image_count} images and {labels.size} labels in {name!r}.")
    if labels.dtype.kind == "S":
        labels = np.strings.decode(labels, "utf-8", "backslashreplace")
    return list(labels.ravel().tolist())


def _find_channels_last_axes(
    images: NDArray[Any] | ArrayStream, channels_first: bool | None, location: str
) -> tuple[int, int, int]:
    """Return the axes of an image's height, width and channels. An absent channel axis is last."""
    shape = (*images.shape, 1)[1:4]
    if len(images.shape) == 3:
        channels_first = False
    if channels_first is None:
        channels_first = shape[0] <= 4
        if channels_first and shape[2] <= 4:
            raise InputError(
                f"{location}: shape {list(images.shape)} is ambiguous; set channels_first=true "
                "or false."
            )
    axes = (1, 2, 0) if channels_first else (0, 1, 2)
    if shape[axes[2]] > 4 or images.dtype.kind not in "biuf":
        raise InputError(
            f"{location} must be numeric with 1 to 4 channels, got dtype {images.dtype} with "
            f"{shape[axes[2]]} channels."
        )
    return axes


def _stream_channels_last(
    images: NDArray[Any] | ArrayStream, axes: tuple[int, int, int]
) -> Iterator[NDArray[Any]]:
    return (np.atleast_3d(image).transpose(axes) for image in images)
