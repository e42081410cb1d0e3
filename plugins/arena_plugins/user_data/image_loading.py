"""Chooses one shape and scale for a task's images, and decodes them into memory or the store."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import xxhash
from torch import Tensor

from arena import InputError, collect_batches, exceeds_resident_limit, validate_disk_space
from arena_plugins.user_data.image_decoding import ImageSummary, decode_image, inspect_image
from arena_plugins.user_data.image_records import MAX_PIXEL_BYTES, ImageContent, ImageRecord
from arena_plugins.user_data.pixel_ranges import PixelRanges, PixelScales
from arena_plugins.user_data.record_mapping import map_record_chunks

MAX_DEFAULT_SIDE = 64
"""Without `size`, larger images are downscaled to this side, to keep training time low."""


class DecodedImages(NamedTuple):
    pixels: Tensor
    """[n, channels, height, width], in the packed form of `Images`; a `LazyTensor` if large."""
    digests: list[int]
    """The hash of each image's pixels."""
    notes: list[str]


class _Shape(NamedTuple):
    channels: int
    height: int
    width: int


class _DecodedChunk(NamedTuple):
    pixels: Tensor
    digests: list[int]
    original_sizes: list[tuple[int, int]]


@dataclass(frozen=True)
class ImageLoader:
    """Decodes `records` to one shape."""

    records: Sequence[ImageRecord]
    size: Sequence[int]
    """A side or (height, width); if empty, the most common size, up to `MAX_DEFAULT_SIDE`."""
    channels: int | None
    """If `None`, 1 if all images are greyscale, else 3."""
    max_value: float | None
    """The value of white in arrays and in files of more than 8 bits."""

    def load_images(self) -> DecodedImages:
        """Return the decoded images. Raise `InputError` before decoding if they are too large."""
        if self.size:  # The first image gives a lower bound, without a pass over all images.
            first = inspect_image(self.records[0], self.records[0].read_content())
            self._validate_size(self._select_shape(first.size, first.has_colour), np.uint8)
        header_size, has_colour, ranges = self._inspect_images()
        scales = ranges.resolve_scales(self.max_value)
        shape = self._select_shape(header_size, has_colour)
        images, size_counts = self._decode_images(shape, scales)
        # A PNG may store its orientation after the pixels, where `inspect_image` does not read.
        if (upright_shape := self._select_shape(_get_mode(size_counts), has_colour)) != shape:
            del images
            images, _ = self._decode_images(shape := upright_shape, scales)
        if resized_count := len(self.records) - size_counts[shape.width, shape.height]:
            images.notes.append(
                f"{resized_count:,} of {len(self.records):,} images were resized to "
                f"{shape.height}×{shape.width}."
            )
        return images

    def _inspect_images(self) -> tuple[tuple[int, int], bool, PixelRanges]:
        """Return the most common (width, height), whether any image has colour, and the ranges."""

        def inspect_chunk(chunk: list[tuple[ImageRecord, ImageContent]]) -> list[ImageSummary]:
            return [inspect_image(record, content) for record, content in chunk]

        size_counts: Counter[tuple[int, int]] = Counter()
        has_colour, ranges = False, PixelRanges()
        for summaries in map_record_chunks(inspect_chunk, self.records, 0):
            for summary in summaries:
                size_counts[summary.size] += 1
                has_colour |= summary.has_colour
                if summary.extremes is not None:
                    ranges.add_pixels(summary.source, summary.extremes)
        return _get_mode(size_counts), has_colour, ranges

    def _select_shape(self, common_size: tuple[int, int], has_colour: bool) -> _Shape:
        scale = min(MAX_DEFAULT_SIDE / max(common_size), 1)
        sides = self.size or [max(round(side * scale), 1) for side in reversed(common_size)]
        return _Shape(self.channels or (3 if has_colour else 1), sides[0], sides[-1])

    def _validate_size(self, shape: _Shape, dtype: type[np.generic]) -> None:
        value_count = len(self.records) * math.prod(shape)
        if (byte_count := value_count * np.dtype(dtype).itemsize) > MAX_PIXEL_BYTES:
            raise InputError(
                f"{len(self.records):,} images of {shape.height}×{shape.width} pixels require "
                f"{byte_count / 1e9:,.0f} GB; the limit is {MAX_PIXEL_BYTES / 1e9:,.0f} GB. "
                "Set a smaller `size`."
            )
        if exceeds_resident_limit(value_count):
            validate_disk_space(byte_count)

    def _decode_images(
        self, shape: _Shape, scales: PixelScales
    ) -> tuple[DecodedImages, Counter[tuple[int, int]]]:
        """Return the images in `shape`, and the count of each original upright (width, height)."""
        dtype = np.float32 if scales.requires_floats else np.uint8
        self._validate_size(shape, dtype)
        digests: list[int] = []
        size_counts: Counter[tuple[int, int]] = Counter()

        def decode_chunk(chunk: list[tuple[ImageRecord, ImageContent]]) -> _DecodedChunk:
            pixels, sizes = np.empty((len(chunk), *shape), dtype), []
            for row, (record, content) in zip(pixels, chunk, strict=True):
                values, size = decode_image(
                    record, content, (shape.width, shape.height), shape.channels, scales
                )
                row[:] = values.reshape(shape.height, shape.width, -1).transpose(2, 0, 1)
                sizes.append(size)
            hashes = [xxhash.xxh3_128_intdigest(row.data) for row in pixels]
            return _DecodedChunk(torch.from_numpy(pixels), hashes, sizes)

        def generate_batches() -> Iterator[Tensor]:
            row_bytes = math.prod(shape) * np.dtype(dtype).itemsize
            for chunk in map_record_chunks(decode_chunk, self.records, row_bytes):
                digests.extend(chunk.digests)
                size_counts.update(chunk.original_sizes)
                yield chunk.pixels

        pixels = collect_batches(generate_batches(), len(self.records))
        return DecodedImages(pixels, digests, list(scales.notes)), size_counts


def _get_mode(size_counts: Counter[tuple[int, int]]) -> tuple[int, int]:
    return size_counts.most_common(1)[0][0]
