"""Builds HTML in which every plain string stays text."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources

_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy"'
    " content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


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


def facts(lines: Mapping[str, str]) -> Html:
    """A table of labels and their texts."""
    rows = [tag("tr", tag("th", label), tag("td", text)) for label, text in lines.items()]
    return tag("table.facts", *rows) if rows else Html()


def section(heading: str, *parts: str) -> Html:
    """The parts under a heading; nothing if they are all empty."""
    return tag("section", tag("h2", heading), *parts) if any(parts) else Html()


def document(kind: str, title: str, *parts: str) -> str:
    """A whole page, which needs no other file, no network and no script."""
    style = resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    head = tag("head", Html(_HEAD), tag("title", f"{title} - tfbackend"), tag("style", Html(style)))
    body = tag("main", tag("header", tag("p.eyebrow", kind), tag("h1", title)), *parts)
    return f'<!doctype html>\n<html lang="en">{head}\n{tag("body", body)}</html>\n'
