"""Builds HTML in which every plain string stays text."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence


class Html(str):
    """Markup of our own making. Any other string is escaped."""


def tag(selector: str, *children: str) -> Html:
    """An element, such as `tag("p.note", text)` for a `p` of the class `note`."""
    name, *classes = selector.split(".")
    attribute = f' class="{" ".join(classes)}"' if classes else ""
    return Html(f"<{name}{attribute}>{join(children)}</{name}>")


def join(parts: Iterable[str]) -> Html:
    """The parts, one after another."""
    return Html("".join(part if isinstance(part, Html) else html.escape(part) for part in parts))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Html:
    """A table with one row of headings."""
    head = tag("tr", *(tag("th", cell) for cell in header))
    return tag("table", head, *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
