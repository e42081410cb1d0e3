"""Locates a pretrained model's files, on the Hugging Face Hub or in a local directory."""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from arena import Download, InputError

HUB_TIMEOUT_SECONDS = 10
REQUIRED_PACKAGES = ("huggingface_hub", "timm", "transformers")
WEIGHTS_FILES = frozenset({"model.safetensors", "model.safetensors.index.json"})
TOKENIZER_FILES = frozenset({"tokenizer.json", "tokenizer_config.json", "vocab.json", "vocab.txt"})
SNAPSHOT_MARKERS = frozenset({".gitattributes", "README.md", "modules.json"})
"""Files that transformers does not download by itself. A cache without any may lack the pooling."""
MODEL_FILE_PATTERN = re.compile(
    r"(\d+_\w+/)?(model(-\d+-of-\d+)?\.safetensors|[^/.][^/]*\.(json|model)|(vocab|merges)\.txt"
    r"|bpe\.codes)"
)
"""Weights, configurations and vocabularies, including those of sentence-transformers' modules."""


@dataclass(frozen=True)
class ModelSource:
    """One immutable version of a model."""

    location: str | Path
    """The name on the Hub, or the local directory."""
    revision: str
    """The commit on the Hub, or the hash of the local files."""
    file_names: tuple[str, ...]

    @property
    def modalities(self) -> frozenset[str]:
        """The names of the modalities that the model has a preprocessor for."""
        if TOKENIZER_FILES.isdisjoint(self.file_names):
            return frozenset({"image"})
        if {"preprocessor_config.json", "processor_config.json"}.isdisjoint(self.file_names):
            return frozenset({"text"})
        return frozenset({"image", "text"})

    def list_downloads(self) -> list[Download]:
        """Return the download that `fetch_directory` would make, if any."""
        if isinstance(self.location, Path) or not (missing_names := self._list_missing_files()):
            return []
        from huggingface_hub import constants

        sizes = _request_listing(self.location, self.revision)[1]
        url = f"{constants.ENDPOINT}/{self.location}/tree/{self.revision}"
        byte_count = sum(sizes[name] for name in missing_names)
        return [Download(url, Path(constants.HF_HUB_CACHE), byte_count or None)]

    def fetch_directory(self) -> Path:
        """Return the directory of the files. Those that the Hub's cache lacks are downloaded."""
        if isinstance(self.location, Path):
            if resolve_source(self.location, None) != self:
                raise InputError(f"model={self.location} was modified during the run.")
            return self.location
        from huggingface_hub import snapshot_download, try_to_load_from_cache

        if names := self._list_missing_files():
            try:
                snapshot_download(self.location, revision=self.revision, allow_patterns=names)
            except Exception as error:
                raise InputError(
                    f"Cannot download model={self.location}: {describe_error(error)}"
                ) from error
        config_file = try_to_load_from_cache(self.location, "config.json", revision=self.revision)
        return Path(str(config_file)).parent

    def _list_missing_files(self) -> list[str]:
        from huggingface_hub import try_to_load_from_cache

        name, revision = str(self.location), self.revision
        return [
            file_name
            for file_name in self.file_names
            if not isinstance(try_to_load_from_cache(name, file_name, revision=revision), str)
        ]


def resolve_source(location: str | Path, revision: str | None) -> ModelSource:
    """Return the present version of a directory, or of a Hub model's `revision`.

    No file is downloaded. Raise `InputError` if the model has no safetensors weights.
    """
    if missing_packages := [name for name in REQUIRED_PACKAGES if find_spec(name) is None]:
        raise InputError(
            f"The backbone 'pretrained' requires {', '.join(missing_packages)}. "
            "Install the extra `pretrained`: pip install '.[pretrained]' in a clone."
        )
    if isinstance(location, Path):
        names = tuple(filter(MODEL_FILE_PATTERN.fullmatch, _list_directory(location)))
        source = ModelSource(location, _hash_directory(location, names), names)
    else:
        source = _resolve_hub_source(location, revision)
    if "config.json" not in source.file_names:
        raise InputError(
            f"model={location} has no config.json. Expected the files that transformers' "
            "save_pretrained or timm's save_for_hf writes."
        )
    if WEIGHTS_FILES.isdisjoint(source.file_names):
        raise InputError(
            f"model={location} has no model.safetensors. Other formats are not loaded, because "
            "unpickling can execute arbitrary code."
        )
    return source


def download_source(source: ModelSource, revision: str | None) -> None:
    """Download the files of `source`, and cache the commit of `revision` for offline runs."""
    if source.list_downloads():
        from huggingface_hub import hf_hub_download

        source.fetch_directory()
        # A download by commit does not record which branch or tag points to it.
        with suppress(OSError):
            hf_hub_download(str(source.location), "config.json", revision=revision)


def read_config(file: Path, default: Any) -> Any:
    """Return the contents of the JSON `file`, or `default` if it does not exist."""
    return json.loads(file.read_bytes()) if file.is_file() else default


def describe_error(error: Exception) -> str:
    """Return the type and the message of a library's `error`, on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


@cache
def _resolve_hub_source(name: str, revision: str | None) -> ModelSource:
    """Ask the Hub for the commit, once per process. If that fails, use the Hub's local cache."""
    try:
        commit, sizes = _request_listing(name, revision)
    except Exception as error:
        if source := _find_cached_source(name, revision):
            return source
        selector = f"model={name}" + (f",revision={revision}" if revision else "")
        status_code = getattr(getattr(error, "response", None), "status_code", None)
        if status_code in (401, 403, 404):
            raise InputError(
                f"{selector} is neither a directory nor an accessible model on the Hugging Face "
                f"Hub (HTTP {status_code}). Names have the form OWNER/NAME, as in "
                "timm/resnet18.a1_in1k; a private model requires HF_TOKEN."
            ) from error
        raise InputError(
            f"{selector} is neither a directory nor in the Hugging Face cache, and the request to "
            f"the Hub failed: {describe_error(error)}"
        ) from error
    return ModelSource(name, commit, _select_hub_files(sizes))


def _request_listing(name: str, revision: str | None) -> tuple[str, dict[str, int]]:
    """Return the commit of `revision`, and the byte count of each of its files."""
    from huggingface_hub import model_info

    info = model_info(name, revision=revision, files_metadata=True, timeout=HUB_TIMEOUT_SECONDS)
    return str(info.sha), {file.rfilename: file.size or 0 for file in info.siblings or ()}


def _find_cached_source(name: str, revision: str | None) -> ModelSource | None:
    from huggingface_hub import try_to_load_from_cache

    config_file = try_to_load_from_cache(name, "config.json", revision=revision)
    if not isinstance(config_file, str):
        return None
    directory = Path(config_file).parent
    source = ModelSource(name, directory.name, _select_hub_files(_list_directory(directory)))
    is_partial = WEIGHTS_FILES.isdisjoint(source.file_names) or (
        "text" in source.modalities and SNAPSHOT_MARKERS.isdisjoint(source.file_names)
    )
    return None if is_partial else source


def _select_hub_files(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(
        sorted(n for n in names if n in SNAPSHOT_MARKERS or MODEL_FILE_PATTERN.fullmatch(n))
    )


def _list_directory(directory: Path) -> list[str]:
    files = [*directory.glob("*"), *directory.glob("[0-9]*/*")]
    return sorted(file.relative_to(directory).as_posix() for file in files if file.is_file())


def _hash_directory(directory: Path, names: Iterable[str]) -> str:
    """Return a hash of the names and contents of the files `names`."""
    hasher = hashlib.sha256()
    for name in names:
        try:
            status = (file := (directory / name).resolve()).stat()
            digest = _hash_file(file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        except OSError as error:
            raise InputError(f"Cannot read {directory / name}: {error.strerror}.") from None
        hasher.update(f"{digest}  {name}\n".encode())
    return f"sha256:{hasher.hexdigest()}"


@cache
def _hash_file(file: Path, *status: int) -> str:
    """Return the SHA-256 of `file`. `status` invalidates the memoized value after an edit."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
