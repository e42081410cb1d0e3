"""Determines the pixel value that is white, consistently for all of a task's images."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena import InputError

FLOAT_TOLERANCE = 1.001
"""Resampling can leave floats slightly above the white value."""
_MIN_FLOAT_MAXIMUM_FOR_255 = 8
_BIT_DEPTHS = (8, 10, 12, 14, 16)


class _Range(NamedTuple):
    storage: Literal["8-bit", "integer", "float"]
    minimum: float
    maximum: float


@dataclass(frozen=True)
class PixelScales:
    """How to map raw pixel values to the range 0 to 1."""

    white_values: dict[str, float]
    """The divisor for each source."""
    requires_floats: bool
    """Whether rounding to 8 bits would discard intensity levels."""
    notes: list[str]


@dataclass
class PixelRanges:
    """The range of values in each source: an array, or an image file of more than 8 bits."""

    _ranges: dict[str, _Range] = field(default_factory=dict)

    def add_pixels(self, source: str, pixels: NDArray[Any]) -> None:
        """Extend the range of `source` to cover `pixels`."""
        minimum, maximum = float(pixels.min()), float(pixels.max())
        if not 0 <= minimum <= maximum < np.inf:
            raise InputError(
                f"{source} has values from {minimum:g} to {maximum:g}. Pixel values must range "
                "from 0 to 1, 255 or `max_value`, without normalisation."
            )
        if previous := self._ranges.get(source):
            minimum, maximum = min(minimum, previous.minimum), max(maximum, previous.maximum)
        if pixels.dtype.kind == "f":
            self._ranges[source] = _Range("float", minimum, maximum)
        else:
            storage: Literal["8-bit", "integer"] = "8-bit" if pixels.itemsize == 1 else "integer"
            self._ranges[source] = _Range(storage, minimum, maximum)

    def resolve_scales(self, max_value: float | None) -> PixelScales:
        """Return one white value for all sources of the same storage type, `max_value` if set."""
        groups: dict[str, dict[str, _Range]] = defaultdict(dict)
        for source, value_range in self._ranges.items():
            groups[value_range.storage][source] = value_range
        is_binary = all(item.maximum <= 1 for item in self._ranges.values())
        white_values: dict[str, float] = {}
        requires_floats, notes = False, []
        for storage, ranges in groups.items():
            brightest = max(ranges, key=lambda source: ranges[source].maximum)
            maximum = ranges[brightest].maximum
            if max_value is not None:
                if maximum > max_value * FLOAT_TOLERANCE:
                    raise InputError(
                        f"{brightest} has values up to {maximum:g}, above max_value={max_value:g}."
                    )
                white = max_value
            elif storage == "float":
                white = _infer_float_white(ranges, brightest)
            elif maximum >= 2 ** _BIT_DEPTHS[-1]:
                raise _make_range_error(brightest, maximum)
            else:
                bit_depth = next(depth for depth in _BIT_DEPTHS if maximum < 2**depth)
                bit_depth = 1 if is_binary else bit_depth
                white = 2**bit_depth - 1
                if storage == "integer" and 1 < bit_depth < 16:
                    notes.append(
                        f"Pixel values reach {maximum:,.0f}, so they were read as {bit_depth}-bit "
                        f"and divided by {white:,}. Set `max_value` for another scale."
                    )
            white_values |= dict.fromkeys(ranges, white)
            span = maximum - min(value_range.minimum for value_range in ranges.values())
            requires_floats |= white > 255 or (storage == "float" and span < white / 2)
        return PixelScales(white_values, requires_floats, notes)


def _infer_float_white(ranges: dict[str, _Range], brightest: str) -> float:
    """Return 1 or 255, if that is the evident scale of every source in `ranges`."""
    maximum = ranges[brightest].maximum
    if maximum <= FLOAT_TOLERANCE:
        return 1
    if not _MIN_FLOAT_MAXIMUM_FOR_255 <= maximum <= 255 * FLOAT_TOLERANCE:
        raise _make_range_error(brightest, maximum)
    for source, value_range in ranges.items():
        if 0 < value_range.maximum <= FLOAT_TOLERANCE:
            raise InputError(
                f"{brightest} has values up to {maximum:g}, but {source} only up to "
                f"{value_range.maximum:g}. Save both on one scale, or set max_value=255 if they "
                "already are."
            )
    return 255


def _make_range_error(source: str, maximum: float) -> InputError:
    return InputError(
        f"{source} has values up to {maximum:g}, which is not a usual scale. Set max_value to the "
        "value of white."
    )
