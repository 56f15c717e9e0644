"""Walks a JSON document of any size, decoding one of its parts at a time.

A streaming library would refuse the `NaN` that Python writes, and integers beyond 64 bits.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from tfbackend.data import names
from tfbackend.data.readers import json_records, text
from tfbackend.data.readers.read_context import ReadContext

# One record, or all of one LEAF user's samples.
MAX_VALUE_CHARACTERS = 256 << 20

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
# This near to the end of the text in hand, a number or a word such as `true` may be cut short.
_MARGIN = 32


class Cursor:
    """A position in a JSON document, from its start. A fault is an `InputError` with its line."""

    def __init__(self, stream: BinaryIO, context: ReadContext) -> None:
        stream.seek(0)
        self._pieces = text.decoded(stream, context)
        self._context = context
        self._decoder = json_records.decoder()
        self._text, self._index = "", 0
        self._characters_before = self._lines_before = 0

    @property
    def position(self) -> int:
        """How many characters have been passed."""
        return self._characters_before + self._index

    def peek(self) -> str:
        """Passes any spaces, and returns the next character, or "" at the end."""
        while True:
            self._index = _SPACE.match(self._text, self._index).end()  # type: ignore[union-attr]
            if self._index < len(self._text) or not self._read_more():
                return self._text[self._index : self._index + 1]

    def value(self) -> Any:
        """Decodes the next value whole."""
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._index)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or self._is_near_end(error.pos)
                if not (is_cut and self._read_more()):
                    self._index = error.pos
                    raise self._fault(error.msg.removesuffix(" at")) from None
            except (ValueError, RecursionError) as error:
                raise self._fault(str(error)) from None
            else:
                length = end - self._index
                if not (self._is_near_end(end) and self._read_more()):
                    self._index += length
                    return value

    def items(self) -> Iterator[Any]:
        """Yields the values of the array that comes next."""
        return (self.value() for _ in self._members("[", "]"))

    def keys(self) -> Iterator[str]:
        """Yields the keys of the object that comes next. The caller reads each one's value."""
        seen = set()
        for _ in self._members("{", "}"):
            if self.peek() != '"':
                raise self._fault("Expecting a key in double quotes")
            key = self.value()
            if key in seen:
                raise self._fault(f"the key {names.quoted(key)} comes twice")
            seen.add(key)
            self._expect(":")
            yield key

    def finish(self) -> None:
        """Refuses anything more, which would otherwise be lost."""
        if self.peek():
            raise self._fault("more follows the document's end")

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._index += 1
                yield
        self._expect(closing, f"',' or {closing!r}")

    def _expect(self, character: str, description: str = "") -> None:
        if self.peek() != character:
            raise self._fault(f"Expecting {description or repr(character)}")
        self._index += 1

    def _is_near_end(self, index: int) -> bool:
        return index > len(self._text) - _MARGIN

    def _read_more(self) -> bool:
        """Drops the text that was passed, and doubles the rest. Returns whether there was more."""
        rest, pieces, added = self._text[self._index :], [], 0
        if len(rest) > MAX_VALUE_CHARACTERS:
            raise self._context.error(
                f"the value that starts here is over the limit of {MAX_VALUE_CHARACTERS >> 20} "
                "MiB. Divide it, or save the rows as JSON Lines or Parquet.",
                self._line(),
            )
        try:
            while added <= len(rest) and (piece := next(self._pieces, None)) is not None:
                pieces.append(piece)
                added += len(piece)
        except UnicodeDecodeError as error:
            line = self._line() + text.count_lines("".join([rest, *pieces]))
            raise text.undecodable(error, line, self._context) from None
        if not added:
            return False
        self._characters_before, self._lines_before = self.position, self._line() - 1
        self._text, self._index = "".join([rest, *pieces]), 0
        return True

    def _line(self) -> int:
        return self._lines_before + text.count_lines(self._text[: self._index]) + 1

    def _fault(self, reason: str) -> Exception:
        ahead = self._text[self._index : self._index + 30]
        place = names.quoted(ahead) if ahead else "the end of the file"
        advice = "Check that it is whole, with no comments and no comma after a last item."
        return self._context.error(
            f"it is not valid JSON ({reason}, at {place}). {advice}", self._line()
        )
