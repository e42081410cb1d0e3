"""Decodes images of any size, bit depth and colour mode to one shape."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

from arena import InputError
from arena_plugins.user_data.image_records import ImageContent, ImageRecord
from arena_plugins.user_data.pixel_ranges import PixelScales

# Pillow supports more formats, but some of their decoders launch subprocesses.
_ALLOWED_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000", "TGA")
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
"""The weights of Pillow's conversion from RGB to greyscale."""
_QUARTER_TURN_ORIENTATIONS = (5, 6, 7, 8)


class ImageSummary(NamedTuple):
    """The properties of one image that determine a task's shape and scale."""

    source: str
    size: tuple[int, int]
    """The upright (width, height), according to the file's header."""
    has_colour: bool
    extremes: NDArray[Any] | None
    """The minimum and maximum of unscaled pixels, in their dtype; `None` for an 8-bit file."""


def inspect_image(record: ImageRecord, content: ImageContent) -> ImageSummary:
    """Return the summary of `content`. Of an 8-bit file, only the header is read."""
    with _open_image(record, content) as image:
        if isinstance(image, np.ndarray):
            colour = _split_alpha(image)[0]
            size, extremes = (
                (image.shape[1], image.shape[0]),
                np.array([colour.min(), colour.max()]),
            )
            return ImageSummary(_get_source(record), size, image.shape[2] > 2, extremes)
        # A PNG's own `getexif` decodes all its pixels.
        exif = Image.Image.getexif(image) if image.format == "PNG" else image.getexif()
        has_colour = image.mode == "P" or Image.getmodebase(image.mode) != "L"
        return ImageSummary(_get_source(record), _get_upright_size(image, exif), has_colour, None)


def decode_image(
    record: ImageRecord,
    content: ImageContent,
    size: tuple[int, int],
    channels: int,
    scales: PixelScales,
) -> tuple[NDArray[Any], tuple[int, int]]:
    """Return the pixels of `content` in `size` (width, height), and its original upright size.

    The pixels are floats from 0 to 1 if `scales.requires_floats`, else uint8.
    """
    with _open_image(record, content) as image:
        if isinstance(image, np.ndarray):
            original_size = image.shape[1], image.shape[0]
            white = scales.white_values[_get_source(record)]
            if scales.requires_floats:
                values = _normalize_pixels(image, white)
                return _resize_floats(values, size, channels), original_size
            if image.dtype != np.uint8 or white != 255 or image.shape[2] in (2, 4):
                image = (_normalize_pixels(image, white) * 255).round().astype(np.uint8)
            if (original_size, image.shape[2]) == (size, channels):
                return image, original_size
            image = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
        else:
            original_size = _get_upright_size(image, image.getexif())
        pixels = np.asarray(_convert_image(image, size, channels))
    return pixels / np.float32(255) if scales.requires_floats else pixels, original_size


@cache
def _list_available_formats() -> list[str]:
    return [name for name in _ALLOWED_FORMATS if name in Image.registered_extensions().values()]


@contextmanager
def _open_image(record: ImageRecord, data: ImageContent) -> Iterator[Image.Image | NDArray[Any]]:
    """Yield a lazily decoded 8-bit image, or upright unscaled pixels [height, width, channels]."""
    if isinstance(data, np.ndarray):
        yield data
        return
    formats = _list_available_formats()
    try:
        with Image.open(
            data if isinstance(data, Path) else io.BytesIO(data), "r", formats
        ) as image:
            if image.mode.startswith(("I", "F")):
                ImageOps.exif_transpose(image, in_place=True)
                yield np.asarray(image)[..., None]
            elif _is_16_bit_colour(image):
                encoded = data.read_bytes() if isinstance(data, Path) else data
                yield _decode_16_bit_colour(image, encoded)
            else:
                yield image
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError(
            f"Cannot read the image {record.location}: it is corrupt, or in none of the formats "
            f"{', '.join(formats)}."
        ) from None
    except (OSError, ValueError, SyntaxError, RuntimeError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {record.location}: {error}") from None


def _is_16_bit_colour(image: ImageFile.ImageFile) -> bool:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return image.mode in ("RGB", "RGBA") and 16 in image.tag_v2[ExifTags.Base.BitsPerSample]
    return image.format == "PNG" and any(";16" in str(tile.args) for tile in image.tile)


def _decode_16_bit_colour(image: Image.Image, encoded: bytes) -> NDArray[Any]:
    """Return the upright pixels with all 16 bits, of which Pillow decodes only the upper 8."""
    import imagecodecs

    decode = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode
    pixels, exif = decode(encoded), image.getexif()
    is_planar = image.format == "TIFF" and exif.get(ExifTags.Base.PlanarConfiguration) == 2
    planes = []
    for values in pixels if is_planar else pixels.transpose(2, 0, 1):
        plane = Image.fromarray(values)
        plane.getexif()[ExifTags.Base.Orientation] = exif.get(ExifTags.Base.Orientation, 1)
        planes.append(np.asarray(ImageOps.exif_transpose(plane)))
    return np.stack(planes, 2)


def _get_source(record: ImageRecord) -> str:
    return record.array_location or record.location


def _get_upright_size(image: Image.Image, exif: Image.Exif) -> tuple[int, int]:
    orientation = exif.get(ExifTags.Base.Orientation)
    # Pillow reports the size of a TIFF with its orientation applied.
    if orientation in _QUARTER_TURN_ORIENTATIONS and image.format != "TIFF":
        return image.height, image.width
    return image.size


def _split_alpha(pixels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Return the colour channels of `pixels`, and the alpha channel if there is one."""
    return (pixels[..., :-1], pixels[..., -1:]) if pixels.shape[2] in (2, 4) else (pixels, None)


def _normalize_pixels(pixels: NDArray[Any], white: float) -> NDArray[np.float32]:
    """Return the colour channels of `pixels` divided by `white`, on a white background."""
    colour, alpha = _split_alpha(pixels.astype(np.float32))
    values = colour / np.float32(white)
    if alpha is not None:
        # Alpha may span its whole type even if the colour channels use fewer bits.
        is_wider = pixels.dtype.kind == "u" and alpha.max() > white
        opacity = (alpha / (np.iinfo(pixels.dtype).max if is_wider else white)).clip(0, 1)
        values = values * opacity + (1 - opacity)
    return np.asarray(values.clip(0, 1), np.float32)


def _resize_floats(
    values: NDArray[np.float32], size: tuple[int, int], channels: int
) -> NDArray[np.float32]:
    planes = list(values.transpose(2, 0, 1))
    if len(planes) > channels:
        planes = [values @ _LUMA_WEIGHTS]
    resized = [
        np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR))
        for plane in planes
    ]
    return np.stack(resized * (channels // len(resized)), 2).clip(0, 1)


def _convert_image(image: Image.Image, size: tuple[int, int], channels: int) -> Image.Image:
    """Return the 8-bit `image` upright and opaque, with `size` (width, height) and `channels`."""
    # A JPEG decodes several times faster at a reduced resolution.
    image.draft(None, (2 * max(size),) * 2)
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    if image.mode != (mode := "L" if channels == 1 else "RGB"):
        image = image.convert(mode)
    return image if image.size == size else image.resize(size, Image.Resampling.BILINEAR)
