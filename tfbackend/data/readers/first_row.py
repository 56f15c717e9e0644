"""Weighs whether a table's first row holds names or values, by comparing it with the rows below."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Collection, Sequence

from tfbackend.data import names

_KINDS = {
    "number": re.compile(r"[-+\u2212]?[$€£]?[.,]?[0-9]([0-9.,]| [0-9]{3})*(e[+-]?[0-9]+)? ?[%€]?"),
    "date": re.compile(r"[0-9]{1,4}[-/:][0-9][-+0-9/:. tzapm]*"),
    "boolean": re.compile(r"true|false"),
}
_GAPS = frozenset({"", "?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "inf", "null", "none"})
# In a table that is all text, nothing but the words themselves tells a name from a value.
_USUAL_NAMES = frozenset(
    {"id", "user", "client", "name", "label", "value"}
    | {"text", "word", "sentence", "line", "comment", "message", "review", "tweet"}
)
# The end of a name for a column of clients or labels, as in `site`, `patient_id` or `userId`.
_USUAL_KEY = re.compile(
    r"(\D*[ _.-])?(account|author|category|city|class|client|company|country|customer|device|group"
    r"|hospital|household|id|key|label|name|owner|participant|patient|person|region|sample|school"
    r"|sensor|site|speaker|state|station|store|student|subject|target|user|writer)(id|name)?"
)
_DIGITS = re.compile("[0-9]+")
_YEARS = range(1900, 2101)


@dataclasses.dataclass(frozen=True)
class Evidence:
    """The cells of a first row that say what it is, folded.

    Attributes:
      names: Words above numbers, dates or booleans.
      usual_names: Words above more text, which often name a column.
      values: Numbers, dates and booleans above more of the same.
      recurring: Text that comes again further down its column, if only with other digits.
    """

    names: list[str]
    usual_names: list[str]
    values: list[str]
    recurring: list[str]

    @classmethod
    def of(
        cls, first: Sequence[str], below: Sequence[Sequence[str]], missing: Collection[str]
    ) -> Evidence:
        gaps, found = _GAPS | set(map(names.fold, missing)), cls([], [], [], [])
        if len(first) > 1:  # Files that were joined repeat their header.
            below = [row for row in below if not _repeats(row, first)]
        for position, cell in enumerate(map(names.fold, first)):
            column = {names.fold(row[position]) for row in below if position < len(row)} - gaps
            if cell not in gaps:
                found._add(cell, column)
        return found

    @property
    def values_are_a_series(self) -> bool:
        """Whether the values are different years or rise evenly, as those that name columns do."""
        if not self.values or not all(v.isdecimal() and len(v) < 10 for v in self.values):
            return False
        numbers = list(map(int, self.values))
        if all(number in _YEARS for number in numbers):
            return len(set(numbers)) == len(numbers)
        steps = {after - before for before, after in itertools.pairwise(numbers)}
        return (len(numbers) > 2 or numbers == [0, 1]) and len(steps) == 1 and min(steps) > 0

    def _add(self, cell: str, column: set[str]) -> None:
        kind = _kind(cell)
        if kind and (not column or any(_kind(value) == kind for value in column)):
            self.values.append(cell)
        elif _comes_again(cell, column):
            self.recurring.append(cell)
        elif sum(map(is_value, column)) > 0.8 * len(column):
            self.names.append(cell)
        elif cell in _USUAL_NAMES:
            self.usual_names.append(cell)


def is_value(cell: str) -> bool:
    """Whether a folded cell is a number, a date or a boolean."""
    return _kind(cell) is not None


def is_usual_key(cell: str) -> bool:
    """Whether a folded cell is what people call a column of clients or labels."""
    return _USUAL_KEY.fullmatch(cell) is not None


def _repeats(row: Sequence[str], first: Sequence[str]) -> bool:
    cells = (names.fold(cell.lstrip("\ufeff")) for cell in row)
    return all(cell == names.fold(name) for cell, name in zip(cells, first, strict=False))


def _comes_again(cell: str, column: set[str]) -> bool:
    if not _DIGITS.search(cell):
        return cell in column
    return _DIGITS.sub("0", cell) in (_DIGITS.sub("0", value) for value in column)


def _kind(cell: str) -> str | None:
    return next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(cell)), None)
