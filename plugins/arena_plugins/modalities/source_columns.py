"""The columns of a user's table, and the recovery of their values from the encoded features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arena import exportable

MISSING_FEATURE = -0.0
"""The feature of a missing number: the mean to a network, but distinguishable by its sign bit."""
MAX_EXACT_VALUES = 1 << 20
"""The number of distinct numbers of a table that are recovered exactly, most frequent first."""


@exportable("categorical-column")
@dataclass(frozen=True, eq=False)
class CategoricalColumn:
    """A column with one indicator feature for each of `categories`, spelled as in the file."""

    name: str
    categories: tuple[str, ...]
    is_text: bool
    """Whether the file's format declares the values to be strings, whatever they resemble."""


@exportable("numeric-column")
@dataclass(frozen=True, eq=False)
class NumericColumn:
    """A column with one feature, `(value - mean) / scale` as float32."""

    name: str
    mean: float
    scale: float
    exact_values: NDArray[np.float64]
    """Sorted values of the column, which `decode_values` recovers without rounding error."""
    is_integral: bool
    has_missing: bool

    @classmethod
    def from_values(
        cls, name: str, values: NDArray[np.float64], max_count: int, mean: float, scale: float
    ) -> "NumericColumn":
        """Describe `values`, retaining the `max_count` most frequent as `exact_values`."""
        distinct, counts = np.unique_counts(values[~np.isnan(values)])
        frequent = np.sort(distinct[np.argsort(-counts, kind="stable")[:max_count]])
        is_integral = bool(((distinct % 1 == 0) & (np.abs(distinct) < 2**53)).all())
        return cls(name, mean, scale, frequent, is_integral, bool(counts.sum() < len(values)))

    def decode_values(self, features: NDArray[np.float32]) -> NDArray[Any]:
        """Return the values that `features` encode: int64 if the file has only integers."""
        values = features.astype(float) * self.scale + self.mean
        if self.is_integral:
            values = values.round() + 0.0
        if len(self.exact_values):
            encoded = ((self.exact_values - self.mean) / self.scale).astype(np.float32)
            indices = encoded.searchsorted(features).clip(max=len(encoded) - 1)
            values = np.where(encoded[indices] == features, self.exact_values[indices], values)
        if self.has_missing:
            return np.where((features == 0) & np.signbit(features), np.nan, values)
        return values.astype(np.int64) if self.is_integral else values
