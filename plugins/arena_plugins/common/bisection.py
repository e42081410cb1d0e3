"""The search for the strongest perturbation within a bound."""

from collections.abc import Callable

BISECTION_TOLERANCE = 1e-4


def find_max_strength(measure: Callable[[float], float], bound: float, upper: float) -> float:
    """Return the strength in [0, `upper`] at which `measure`, which is 0 at 0, reaches `bound`."""
    from scipy.optimize import bisect

    if measure(upper) <= bound:
        return upper
    return float(bisect(lambda x: measure(x) - bound, 0, upper, xtol=BISECTION_TOLERANCE))
