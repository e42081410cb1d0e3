"""Round the numbers of every report in one way: in decimal, with ties away from zero."""

import math
import re
from decimal import ROUND_HALF_UP, Context, Decimal

STORED_DECIMALS = 6
"""The precision of the derived tables' estimates."""
_FIXED_POINT_CONTEXT = Context(prec=1000, rounding=ROUND_HALF_UP)


def format_rounded(value: float, format_spec: str) -> str:
    """Return `format(value, format_spec)`, but with 0.125 as 0.13 and 0.985 as 0.99.

    `format` itself rounds the binary value, which gives 0.12 and 0.98.
    """
    spec = re.search(r"\.(\d+)([f%g])$", format_spec)
    if spec is None or not math.isfinite(value):
        return format(value, format_spec)
    precision, presentation = int(spec[1]), spec[2]
    if presentation == "g":
        rounded = Context(precision, ROUND_HALF_UP).create_decimal(f"{value:.15g}")
    else:
        decimal_count = precision + (2 if presentation == "%" else 0)
        if decimal_count < STORED_DECIMALS:
            # A mean of raw rows must display like the same mean in a derived table.
            value = round(value, STORED_DECIMALS)
        rounded = _FIXED_POINT_CONTEXT.quantize(Decimal(str(value)), Decimal(f"1e-{decimal_count}"))
    return format(float(rounded), format_spec)
