"""Finds the class directories in a directory tree of images."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Literal, TypeAlias

from PIL import Image

from arena import InputError
from arena_plugins.common.subsets import SUBSET_BY_WORD, Subset, parse_path_subset, parse_subset
from arena_plugins.user_data.base_task import format_name_list
from arena_plugins.user_data.image_records import ImageCollection, ImageRecord, normalize_name

Layout: TypeAlias = Literal["auto", "classes", "subsets"]
_IGNORED_NAMES = ("__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini")
_GENERIC_NAMES = ("images", "imgs", "unlabeled", "unlabelled")
"""Directory names that are rarely classes."""
_UNSUPPORTED_SUFFIXES = (".heic", ".heif", ".jxl", ".dcm", ".dng")
"""Images that must fail to decode, not be skipped as other files."""


@dataclass(frozen=True)
class Directory:
    """A directory's sorted entries, without hidden ones and `_IGNORED_NAMES`."""

    path: Path
    files: list[Path]
    children: list["Directory"]

    @property
    def name(self) -> str:
        return normalize_name(self.path.name)

    @cached_property
    def image_children(self) -> list["Directory"]:
        """The subdirectories that contain an image at any depth."""
        return [child for child in self.children if any(map(_is_image, child.walk_files()))]

    def count_images(self) -> int:
        """Return the number of images at every depth."""
        return sum(map(_is_image, self.walk_files()))

    def walk_files(self) -> Iterator[Path]:
        """Yield the files at every depth."""
        yield from self.files
        for child in self.children:
            yield from child.walk_files()


def scan_directory(path: Path, ancestors: frozenset[Path] = frozenset()) -> Directory:
    """Return the tree under `path`, without following symlinks to it or to resolved `ancestors`."""
    try:
        entries = sorted(path.iterdir(), key=lambda entry: (normalize_name(entry.name), entry.name))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    directory, ancestors = Directory(path, [], []), ancestors | {path.resolve()}
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _IGNORED_NAMES:
            continue
        if not entry.is_dir():
            directory.files.append(entry)
        elif entry.resolve() not in ancestors:
            directory.children.append(scan_directory(entry, ancestors))
    return directory


def read_class_directories(root: Directory, layout: Layout) -> ImageCollection:
    """Return the images in the class directories under `root`.

    `layout` says whether directories that could be either are classes or subsets.
    """
    classes = list(_find_classes(root, None, layout))
    _check_class_names(classes)
    collection = ImageCollection(class_directories=[directory.name for directory, _ in classes])
    for directory, subset in classes:
        parts = [(directory, subset)]
        if subset is None and _are_subset_names([child.name for child in directory.children]):
            parts = [(Directory(directory.path, directory.files, []), None)]
            parts += [(child, parse_subset(child.name)) for child in directory.children]
        collection.records += [
            ImageRecord(str(file), file, directory.name, part_subset == "test")
            for part, part_subset in parts
            for file in filter(_is_image, part.walk_files())
        ]
    used_files = {record.data for record in collection.records}
    collection.skipped_files = [file for file in root.walk_files() if file not in used_files]
    return collection


def read_unlabelled_directory(root: Directory) -> ImageCollection:
    """Return the images at every depth under `root`, without labels."""
    files = list(root.walk_files())
    records = [ImageRecord(str(file), file, None) for file in files if _is_image(file)]
    return ImageCollection(records, skipped_files=[file for file in files if not _is_image(file)])


@cache
def _get_image_suffixes() -> frozenset[str]:
    extensions = Image.registered_extensions()
    readable = [
        suffix
        for suffix, format_ in extensions.items()
        if format_ in Image.OPEN and format_ not in ("HDF5", "MPEG")
    ]
    return frozenset([*readable, *_UNSUPPORTED_SUFFIXES])


def _is_image(file: Path) -> bool:
    return file.suffix.lower() in _get_image_suffixes()


def _are_subset_names(names: Sequence[str]) -> bool:
    """Return whether each of `names` denotes a subset, and not all the same one."""
    subsets = set(map(parse_subset, names))
    return None not in subsets and len(subsets) > 1


def _find_classes(
    directory: Directory, subset: Subset | None, layout: Layout
) -> Iterator[tuple[Directory, Subset | None]]:
    """Yield each class directory under `directory` with its subset, by default `subset`."""
    children = directory.image_children
    is_nested = any(child.image_children for child in children)
    if is_nested and (len(children) == 1 or _are_subset_names([child.name for child in children])):
        has_subsets = True
    elif len(children) == 1 and children[0].name == directory.name and subset is not None:
        # An archive of unlabelled images, extracted to test/test/.
        return
    elif reason := _describe_ambiguity(children):
        if layout == "auto":
            other_reading = (
                "layout=subsets if each contains class directories, or set path to one of them"
                if is_nested
                else "sort the images into one directory per class"
            )
            raise InputError(
                f"The directories in {directory.path} "
                f"({format_name_list([child.name for child in children])}) may not be classes: "
                f"{reason}. Set layout=classes if they are; otherwise, {other_reading}."
            )
        has_subsets = layout == "subsets"
    else:
        has_subsets = False
    if has_subsets:
        for child in children:
            yield from _find_classes(child, parse_path_subset([subset or "", child.name]), layout)
    else:
        yield from ((child, subset) for child in directory.children)


def _describe_ambiguity(directories: Sequence[Directory]) -> str | None:
    """Return why sibling `directories` may be subsets and not classes, or `None`."""
    if len(directories) < 2:
        return None
    if _are_subset_names([directory.name for directory in directories]):
        return "they are named like subsets"
    for directory in directories:
        name = directory.name.lower()
        if name in _GENERIC_NAMES:
            return f"{directory.name!r} is not a usual class name"
        # `train` and `test_tube` are plausible classes, unless they contain directories.
        if parse_subset(directory.name) and (
            directory.image_children or (name in SUBSET_BY_WORD and name != "train")
        ):
            return f"{directory.name!r} is named like a subset"
    name_counts = Counter(
        child.name.casefold() for directory in directories for child in directory.image_children
    )
    shared_names = [name for name, count in name_counts.items() if count > 1]
    if shared_names and len(name_counts) > 1 and not _are_subset_names(list(name_counts)):
        return f"several contain the same subdirectories ({format_name_list(shared_names)})"
    return None


def _check_class_names(classes: Sequence[tuple[Directory, Subset | None]]) -> None:
    """Raise if the subsets disagree on the names of the classes."""
    spellings: dict[str, list[Directory]] = defaultdict(list)
    for directory, _ in classes:
        spellings[directory.name.casefold()].append(directory)
    for directories in spellings.values():
        names = {directory.name for directory in directories}
        # Spellings that are siblings in one directory, such as A and a, are distinct classes.
        if len(names) > 1 and len({item.path.parent for item in directories}) == len(directories):
            paths = {directory.name: str(directory.path) for directory in directories}
            raise InputError(
                f"{' and '.join(paths.values())} differ only in letter case. Use one spelling for "
                "a class in every subset."
            )
    train = {directory.name: directory for directory, subset in classes if subset == "train"}
    for directory, subset in classes:
        if train and subset != "train" and directory.name not in train:
            train_path = next(iter(train.values())).path.parent
            raise InputError(
                f"{directory.path} is not one of the classes in {train_path} "
                f"({format_name_list(list(train))}). Sort its images into those classes, or set "
                f"path={train_path} to leave them out."
            )
