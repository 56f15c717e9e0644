"""A plot with its caption, legend and warnings."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tfbackend.tools import metrics, wording
from tfbackend.tools.report_page import plots
from tfbackend.tools.report_page.markup import Html, tag

MAX_PLOTS = 200
BINNED_NOTE = "A line is the mean of neighbouring rounds, and its band is their range."

Line = tuple[str, str, metrics.Curve]  # A label, a style's name, and the values.


def by_round(
    plotter: plots.Plotter,
    title: Html,
    lines: Sequence[Line],
    keys: Html | None = None,
    marks: Sequence[int] = (),
) -> Html:
    """Curves over the rounds. By default the legend has each one's last value."""
    lines = [(label, style, curve) for label, style, curve in lines if curve]
    newest = [(label, style, metrics.last(curve)) for label, style, curve in lines]
    plot = plotter.draw([(style, curve) for _, style, curve in lines], marks=marks)
    gaps = {x for _, _, curve in lines for x, y in curve.items() if not math.isfinite(y)}
    warning = ""
    if gaps:
        text = f"Not finite in {wording.count(len(gaps), 'round')}, first in round {min(gaps):,}"
        warning = tag("p.note.warning", text)
    return tag("figure", title, keys or legend(newest), plot, warning)


def by_index(plotter: plots.Plotter, title: Html, lines: Sequence[Line], note: str) -> Html:
    """Arrays of numbers. Lines with no label get no legend."""
    plot = plotter.draw([(style, curve) for _, style, curve in lines], x_label="index")
    keys = [key(label, style) for label, style, _ in lines if label]
    return tag("figure", title, tag("p.legend", *keys) if keys else "", plot, tag("p.note", note))


def caption(path: metrics.Path, is_evaluation: bool = False) -> Html:
    """The last name stands out. An index keeps the name before it."""
    name = metrics.own_name(path)
    title = metrics.name(name) + " (evaluation)" * is_evaluation
    return tag("figcaption", title, " ", tag("small", "/".join(path[: len(path) - len(name)])))


def legend(entries: Sequence[tuple[str, str, float]]) -> Html:
    """A key for each label, style and value."""
    keys = [key(f"{label} ", style, tag("b", wording.number(n))) for label, style, n in entries]
    return tag("p.legend", *keys)


def key(label: str, style: str, *more: str) -> Html:
    """A label after a sample of its line."""
    return tag(f"span.key.{style}", label, *more)
