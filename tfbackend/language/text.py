"""Turning a tree into one line or into indented lines, without recursion."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Any


class Break(enum.Enum):
    """A place where indented text starts a new line. The value is the change of depth."""

    IN = 1
    SAME = 0
    OUT = -1
    SPACE = None  # No new line, but a space in text that is not indented.


def render(
    root: Any,
    parts_of: Callable[[Any], Sequence[Any]],
    *,
    indented: bool = False,
    limit: int | None = None,
) -> str:
    """Joins the parts of `root`: strings, `Break`s, and nodes that have parts of their own.

    Text beyond `limit` characters is replaced by "...".
    """
    pieces: list[str] = []
    pending, depth, length = [root], 0, 0
    while pending:
        part = pending.pop()
        if isinstance(part, str):
            pieces.append(part)
            length += len(part)
            if limit is not None and length > limit:
                return "".join(pieces)[:limit] + "..."
        elif not isinstance(part, Break):
            pending.extend(reversed(parts_of(part)))
        elif part.value is None:
            pieces.append("" if indented else " ")
        elif indented:
            depth += part.value
            pieces.append("\n" + "  " * depth)
    return "".join(pieces)


def field_parts(fields: Iterable[tuple[str | None, Any]]) -> list[Any]:
    """The parts of `a=x,y`, which indented text gives a line each."""
    parts: list[Any] = []
    for name, node in fields:
        parts += [",", Break.SAME] if parts else [Break.IN]
        parts += [node] if name is None else [f"{name}=", node]
    return [*parts, Break.OUT] if parts else []


def pair_parts(fields: Iterable[tuple[str | None, Any]], *, bare_unnamed: bool) -> list[Any]:
    """The parts of the Python list `[('a', x), (None, y)]`, or `[('a', x), y]`."""
    parts: list[Any] = []
    for name, node in fields:
        parts += [", "] if parts else []
        parts += [node] if bare_unnamed and name is None else [f"({name!r}, ", node, ")"]
    return ["[", *parts, "]"]


def extend_path(path: str, name: str | None, index: int) -> str:
    """The path of a struct's element, as in `weights.trainable[0]`."""
    if name is None:
        return f"{path}[{index}]"
    return f"{path}.{name}" if path else name
