"""The style and the helpers of all figures, each of which is rendered as SVG and PDF."""

import io
import itertools
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from arena.report.formatting import wrap_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WIDTH_INCHES = 4.4
PNG_DPI = 300
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
"""Okabe and Ito's colorblind-safe palette. `MARKERS` encode the series redundantly."""
MARKERS = "os^Dv<P>X*hp"
RC_PARAMS: dict[str, Any] = {
    "font.size": 8.5,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "lines.markersize": 5,
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "arena",
}


class RenderedFigure(NamedTuple):
    """A figure's text, and its contents in both file formats."""

    title: str
    caption: str
    svg: bytes
    pdf: bytes
    pixel_size: tuple[int, int]
    """The width and height in CSS pixels."""


@contextmanager
def use_figure_style() -> Iterator[None]:
    """Override the user's matplotlib settings with `RC_PARAMS`. Plot only inside this context."""
    from matplotlib import style

    with style.context(["default", RC_PARAMS]), warnings.catch_warnings():
        # A missing glyph is acceptable: the tables on the same page show the complete name.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


def create_figure(height: float, width: float = WIDTH_INCHES) -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def create_figure_for_legend(
    height: float, series_names: list[str], annotations: Sequence[str] = ()
) -> tuple["Figure", list[str]]:
    """Return a figure of `height` inches plus space for a two-column legend, and its labels.

    Each label is one of `series_names`, above its item of `annotations` if there is one.
    """
    labels = [
        f"{format_label(name)}\n{annotation}".rstrip()
        for name, annotation in itertools.zip_longest(series_names, annotations, fillvalue="")
    ]
    lines_per_label = max((label.count("\n") + 1 for label in labels), default=1)
    return create_figure(height + 0.17 * lines_per_label * ((len(labels) + 1) // 2)), labels


def render_figure(figure: "Figure", title: str, caption: str, context: str) -> RenderedFigure:
    """Serialize `figure` as SVG and PDF, below `title` and `context`, which names its data."""
    width, height = figure.get_size_inches()
    heading = "\n".join(wrap_text(text, int(13 * width), 6) for text in (title, context))
    height += 0.1 + 0.15 * len(heading.splitlines())
    figure.set_figheight(height)
    figure.suptitle(heading, size="medium")
    svg = serialize_figure(figure, "svg")
    figure.set_layout_engine("none")
    pixel_size = round(96 * width), round(96 * height)
    return RenderedFigure(title, caption, svg, serialize_figure(figure, "pdf"), pixel_size)


def serialize_figure(figure: "Figure", format: str) -> bytes:
    """Return `figure` as a file of `format`, without timestamps so that it is reproducible."""
    stream = io.BytesIO()
    metadata = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
    figure.savefig(
        stream, format=format, metadata=metadata, dpi=PNG_DPI if format == "png" else None
    )
    return stream.getvalue()


def format_label(text: object) -> str:
    """Wrap and truncate `text` to fit an axis label or a legend entry."""
    return wrap_text(text, 30, max_lines=4)


def cycle_styles() -> Iterator[dict[str, Any]]:
    """Yield the `color` and `marker` keyword arguments for each successive series."""
    for color, marker in zip(itertools.cycle(COLORS), itertools.cycle(MARKERS)):
        yield {"color": color, "marker": marker}
