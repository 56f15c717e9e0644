"""Finding a column by its name, as people write names."""

from __future__ import annotations

import difflib
import fnmatch
import re
import unicodedata
from collections.abc import Sequence

from tfbackend import errors

_NAMES_SHOWN = 30


def fold(name: str) -> str:
    """A name without what a header may vary in: letter case, stray spaces, the form of accents."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find(name: str, columns: Sequence[str]) -> str | None:
    """The column of exactly that name, or else the one that differs only as `fold` allows."""
    if name in columns:
        return name
    alike = [column for column in columns if fold(column) == fold(name)]
    if len(alike) > 1:
        raise errors.InputError(
            f"{name!r} could be any of the columns {listed(alike)}. Spell it exactly as one is."
        )
    return alike[0] if alike else None


def require(name: str, columns: Sequence[str], table: str, advice: str = "") -> str:
    """As `find`, but a missing column is an error that lists those of `table`, and the nearest."""
    found = find(name, columns)
    if found is not None:
        return found
    message = f"{table} has no column {name!r}. Its columns are: {listed(columns)}."
    spellings = {fold(column): column for column in columns}
    for nearest in difflib.get_close_matches(fold(name), spellings, n=1, cutoff=0.4):
        message += f" Did you mean {spellings[nearest]!r}?"
    raise errors.InputError(f"{message} {advice}".rstrip())


def expand(pattern: str, columns: Sequence[str]) -> list[str]:
    """The columns that a pattern such as `pixel*` matches, whatever their order in the table."""
    matched = [column for column in columns if fnmatch.fnmatchcase(fold(column), fold(pattern))]
    return sorted(matched, key=lambda column: natural_order(fold(column)))


def natural_order(name: str) -> list[tuple[str, int]]:
    """A sort key under which `part2` comes before `part10`."""
    runs = re.findall(r"([^0-9]*)([0-9]*)", name)
    return [(text, int(digits or -1)) for text, digits in runs]


def listed(names: Sequence[str]) -> str:
    """Names for a message, which stays short however many there are."""
    shown = ", ".join(map(quoted, names[:_NAMES_SHOWN])) or "none"
    more = len(names) - _NAMES_SHOWN
    return f"{shown} and {more} more" if more > 0 else shown


def header_advice(line: int | str = "N") -> str:
    """What to do about a first row that may be a header or data."""
    return (
        "If the file has no header, name its columns with --column_names a,b,c. If these are the "
        f"names, give --header_line {line}."
    )


def quoted(value: object) -> str:
    """A user's value for a message: short, and with control characters spelled out."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
