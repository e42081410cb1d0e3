import numpy as np
import pytest

from arena.report.rounding import format_rounded


@pytest.mark.parametrize(
    ("value", "format_spec", "expected"),
    [
        (0.125, "z.2f", "0.13"),
        (0.985, "z.2f", "0.99"),
        (np.float64(0.985), "z.2f", "0.99"),
        (0.9849999999, "z.2f", "0.99"),
        (0.984999, "z.2f", "0.98"),
        (-0.125, "z.2f", "-0.13"),
        (-0.0001, "z.2f", "0.00"),
        (0.125, ".0%", "13%"),
        (0.145, ".0%", "15%"),
        (0.0625, ".1%", "6.3%"),
        (0.12345678, ".8f", "0.12345678"),
        (1234.5, ",.0f", "1,235"),
        (1.125e-9, ".3g", "1.13e-09"),
        (1e300, ".2f", f"{1e300:.2f}"),
        (float("inf"), ".2f", "inf"),
        (1234, ",", "1,234"),
    ],
)
def test_format_rounded_rounds_decimal_ties_away_from_zero(value, format_spec, expected):
    assert format_rounded(value, format_spec) == expected
