"""The undefended baseline."""

from arena import Defense


class NoDefense(Defense):
    """Serve the victim's answers unchanged: the baseline for every defense.

    Departures: none.
    """

    name = "none"
