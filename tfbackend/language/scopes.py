"""What each name means at a point of a walk over a tree."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Generic, TypeVar

_Meaning = TypeVar("_Meaning")


class Scopes(Generic[_Meaning]):
    """Nested scopes in which a name hides earlier ones. Every operation takes constant time."""

    def __init__(self) -> None:
        self._meanings: dict[str, list[_Meaning]] = {}
        self._bound: list[str] = []

    def bind(self, name: str, meaning: _Meaning) -> None:
        self._meanings.setdefault(name, []).append(meaning)
        self._bound.append(name)

    def get(self, name: str) -> _Meaning | None:
        meanings = self._meanings.get(name)
        return meanings[-1] if meanings else None

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        """A scope: names bound inside it are forgotten at its end."""
        outer = len(self._bound)
        yield
        while len(self._bound) > outer:
            self._meanings[self._bound.pop()].pop()
