"""Weighs whether a table's first row holds names or values, by comparing it with the rows below."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Collection, Sequence

from tfbackend.data import names

_KINDS = {
    "number": re.compile(r"[-+\u2212]?[$€£]?[.,]?[0-9][0-9.,]*(e[+-]?[0-9]+)? ?[%€]?"),
    "date": re.compile(r"[0-9]{1,4}[-/:][0-9][-+0-9/:. tzapm]*"),
    "boolean": re.compile(r"true|false"),
}
_GAPS = frozenset({"", "?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "inf", "null", "none"})
# In a table that is all text, nothing but the words themselves tells a name from a value.
_USUAL_NAMES = frozenset(
    {"id", "user", "client", "name", "text", "word", "sentence", "label", "value"}
)
_YEARS = range(1900, 2101)


@dataclasses.dataclass(frozen=True)
class Evidence:
    """The cells of a first row that say what it is, folded.

    Attributes:
      names: Words above numbers, dates or booleans.
      usual_names: Words above more text, which often name a column.
      values: Numbers, dates and booleans above more of the same.
      recurring: Text that comes again further down its column.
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
            below = [row for row in below if row != first]
        for position, cell in enumerate(map(names.fold, first)):
            column = {names.fold(row[position]) for row in below if position < len(row)} - gaps
            if cell not in gaps:
                found._add(cell, column)
        return found

    @property
    def values_count_up(self) -> bool:
        """Whether the values rise evenly, as the years or positions that name columns do."""
        if not self.values or not all(v.isdecimal() and len(v) < 10 for v in self.values):
            return False
        numbers = list(map(int, self.values))
        steps = {after - before for before, after in itertools.pairwise(numbers)}
        is_series = len(numbers) > 2 or numbers[0] in _YEARS or numbers == [0, 1]
        return is_series and len(steps) <= 1 and all(step > 0 for step in steps)

    def _add(self, cell: str, column: set[str]) -> None:
        kind = _kind(cell)
        if kind and (not column or any(_kind(value) == kind for value in column)):
            self.values.append(cell)
        elif cell in column:
            self.recurring.append(cell)
        elif sum(map(is_value, column)) > 0.8 * len(column):
            self.names.append(cell)
        elif cell in _USUAL_NAMES:
            self.usual_names.append(cell)


def is_value(cell: str) -> bool:
    """Whether a folded cell is a number, a date or a boolean."""
    return _kind(cell) is not None


def _kind(cell: str) -> str | None:
    return next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(cell)), None)
