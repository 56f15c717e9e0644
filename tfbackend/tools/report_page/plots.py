"""Draws small charts as inline SVG.

Titles and legends are the page's, in HTML, so none of the user's text passes through matplotlib,
which would read `$` as mathematics and may lack the glyphs.
"""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import figure, ticker

from tfbackend.tools import metrics
from tfbackend.tools.report_page import markup

# A line's style is a colour's name, perhaps with a dot and a pattern's. Both are in style.css too.
COLOURS = {
    "blue": "#2563eb",
    "orange": "#ea7317",
    "green": "#16a34a",
    "red": "#dc2626",
    "purple": "#9333ea",
    "cyan": "#06b6d4",
    "brown": "#854d0e",
    "black": "#0f172a",
}
_PATTERNS = ("solid", "dashed", "dotted")

_MAX_POINTS = 250
_MAX_MARKED_POINTS = 30
_LARGEST = 1e300  # Beyond this, the axis's own arithmetic overflows.
_STYLE = {
    "axes.edgecolor": "#cbd5e1",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.labelcolor": "#64748b",
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": "#e8edf3",
    "svg.fonttype": "none",
    "svg.hashsalt": "tfbackend",
    "text.usetex": False,
    "xtick.color": "#cbd5e1",
    "xtick.labelcolor": "#64748b",
    "ytick.labelcolor": "#64748b",
    "ytick.left": False,
}


class Plotter:
    """Draws chart after chart on one figure, since making a figure costs more than drawing it."""

    def __init__(self) -> None:
        with matplotlib.rc_context(_STYLE):
            self._figure = figure.Figure(figsize=(4.4, 2.3))
            self._axes = self._figure.add_axes((0.135, 0.19, 0.83, 0.77))
            self._axes.xaxis.set_major_locator(_round_ticks(integer=True))
            self._axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
            self._axes.yaxis.set_major_formatter(ticker.FuncFormatter(_tick_label))

    def draw(
        self,
        lines: Sequence[tuple[str, metrics.Curve]],
        x_label: str = "round",
        marks: Sequence[int] = (),
    ) -> markup.Html:
        """One chart, with a line for each pair of a style and a curve, and one before each mark."""
        axes = self._axes
        with matplotlib.rc_context(_STYLE):
            for artist in [*axes.lines, *axes.collections]:
                artist.remove()
            heights = np.concatenate([self._line(style, curve) for style, curve in lines])
            for mark in marks:
                axes.axvline(mark - 0.5, color="#94a3b8", linewidth=1, linestyle="dotted")
            are_counts = all(isinstance(y, int) for _, curve in lines for y in curve.values())
            places = [place for _, curve in lines for place in (min(curve), max(curve))]
            axes.set_xlim(_padded(min(places), max(places), 0.03, least=0.5))
            axes.set_ylim(_height_range(heights, are_counts))
            axes.yaxis.set_major_locator(_round_ticks(integer=are_counts))
            axes.set_xlabel(x_label)
            axes.xaxis.set_label_coords(0.5, -0.15)  # Saves measuring the ticks to place it.
            text = io.StringIO()
            self._figure.savefig(text, format="svg", transparent=True)
        return _inline(text.getvalue())

    def _line(self, style: str, curve: metrics.Curve) -> np.ndarray:
        """Draws a curve, and returns its heights. A value that is not finite leaves a gap."""
        name, _, pattern = style.partition(".")
        colour = COLOURS[name]
        pen: dict[str, Any] = {"color": colour, "linestyle": pattern or _PATTERNS[0]}
        x = np.fromiter(curve.keys(), float)
        y = np.fromiter(curve.values(), float)
        y[~(np.abs(y) < _LARGEST)] = np.nan
        if len(x) <= _MAX_POINTS:
            is_sparse = np.count_nonzero(~np.isnan(y)) <= _MAX_MARKED_POINTS
            marker = "o" if is_sparse else None
            self._axes.plot(x, y, linewidth=1.5, marker=marker, markersize=3, **pen)
        else:
            centres, lowest, means, highest = _binned(x, y)
            self._axes.fill_between(centres, lowest, highest, color=colour, alpha=0.2, linewidth=0)
            self._axes.plot(centres, means, linewidth=1.2, **pen)
        return y[~np.isnan(y)]


def run_style(index: int) -> str:
    """The style of one among several runs."""
    lap, place = divmod(index, len(COLOURS))
    return f"{list(COLOURS)[place]}.{_PATTERNS[lap % len(_PATTERNS)]}"


def is_binned(curve: metrics.Curve) -> bool:
    """Whether a curve is drawn as the mean and the range of neighbouring points."""
    return len(curve) > _MAX_POINTS


def _binned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
    starts = np.linspace(0, len(x), _MAX_POINTS, endpoint=False).astype(int)
    centres = np.add.reduceat(x, starts) / np.diff(starts, append=len(x))
    with np.errstate(invalid="ignore"):
        means = np.add.reduceat(np.nan_to_num(y), starts) / np.add.reduceat(~np.isnan(y), starts)
    return centres, np.fmin.reduceat(y, starts), means, np.fmax.reduceat(y, starts)


def _height_range(heights: np.ndarray, are_counts: bool) -> tuple[float, float]:
    if not heights.size:
        return 0, 1
    low, high = heights.min(), heights.max()
    if are_counts:
        return _padded(min(low, 0), max(high, 1), 0.06, least=0)
    is_constant = np.isclose(low, high, rtol=1e-4, atol=0)  # Rounding errors are not a trend.
    return _padded(low, high, 0.06, least=(abs(high) / 5 or 1) if is_constant else 0)


def _padded(low: float, high: float, share: float, least: float) -> tuple[float, float]:
    padding = max((high - low) * share, least)
    return low - padding, high + padding


def _round_ticks(integer: bool) -> ticker.Locator:
    return ticker.MaxNLocator(6, integer=integer, min_n_ticks=1, steps=[1, 2, 5, 10])


def _tick_label(value: float, position: int) -> str:
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if unit <= abs(value) < 1000 * unit:
            return f"{value / unit:.5g}{suffix}"
    return f"{value:z.5g}"


def _inline(document: str) -> markup.Html:
    """Drops what belongs to an SVG file but not in a page, and what would repeat in every chart."""
    view_box = re.findall(r'viewBox="[^"]*"', document)[0]
    body = document[document.index('<g id="figure_1">') :]
    body = re.sub(r' id="[a-z_.A-Z2]+_\d+"| font(-family)?: [^;"]*;', "", body)
    body = re.sub(r"(\.\d\d)\d+(?=[ \n)\"])", r"\1", body)
    return markup.Html(f'<svg {view_box} role="img">{" ".join(body.split())}')
