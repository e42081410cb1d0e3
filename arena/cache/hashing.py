"""128-bit hashes of values, files, rows and tensors."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
import xxhash

from arena.contracts.data import Inputs, Modality
from arena.contracts.errors import InputError

READ_BLOCK_BYTES = 1 << 22
HASH_BATCH_SIZE = 1024


def hash_values(*values: object) -> str:
    """Return the hash of `values`, whose `repr` must be deterministic."""
    return xxhash.xxh3_128_hexdigest(repr(values).encode(errors="backslashreplace"))


def hash_files(files: Iterable[Path]) -> str:
    """Return the hash of the contents of `files`, their names and their directories' names."""
    hasher = xxhash.xxh3_128()
    for file in files:
        try:
            hasher.update(repr((file.parts[-2:], file.stat().st_size)).encode())
            with file.open("rb") as stream:
                while block := stream.read(READ_BLOCK_BYTES):
                    hasher.update(block)
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    return hasher.hexdigest()


def hash_file_contents(files: Iterable[Path]) -> str:
    """Return the hash of the contents of `files`, whatever their names."""
    digests = []
    for file in files:
        try:
            with file.open("rb") as stream:
                digests.append(hashlib.file_digest(stream, "blake2b").hexdigest())
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    return hash_values(digests)


def hash_rows(modality: Modality, inputs: Inputs) -> Iterator[int]:
    """Yield the hash of each row of `inputs`, serialising one batch at a time."""
    for start in range(0, len(inputs), HASH_BATCH_SIZE):
        rows = modality.rows(inputs[start : start + HASH_BATCH_SIZE])
        yield from map(xxhash.xxh3_128_intdigest, rows)


def hash_tensor(tensor: torch.Tensor) -> str:
    """Return the hash of a tensor's shape, dtype and elements, whatever its memory layout."""
    flat = tensor.detach().cpu().to_dense().flatten()
    if flat.stride() != (1,):
        flat = flat.clone(memory_format=torch.contiguous_format)
    elements_hash = xxhash.xxh3_128_hexdigest(flat.view(torch.uint8).numpy().data)
    return hash_values(tensor.shape, tensor.dtype, elements_hash)
