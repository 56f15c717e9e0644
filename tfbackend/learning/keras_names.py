"""Keras numbers the names it makes up across the whole process; we use ones that do not vary."""

import collections
import itertools
import re
from collections.abc import Container, Iterable
from typing import Any


def numbered_name(stem: str, number: int) -> str:
    return f"{stem}_{number}" if number else stem


def stable_name(named: Any, taken: Container[str]) -> str:
    """An object's name; but if Keras numbered it, with the first number that is not taken."""
    stem, number = split_number(named.name, type(named).__name__) or (named.name, 0)
    if not number:
        return named.name
    candidates = (numbered_name(stem, n) for n in itertools.count())
    return next(candidate for candidate in candidates if candidate not in taken)


def renumbered(names_and_classes: Iterable[tuple[str, str]]) -> dict[str, str]:
    """For each name that Keras made up, the one that it would be if numbered from 0."""
    numbered: dict[str, dict[int, str]] = collections.defaultdict(dict)
    for name, class_name in names_and_classes:
        if parts := split_number(name, class_name):
            numbered[parts[0]][parts[1]] = name
    return {
        names[number]: numbered_name(stem, rank)
        for stem, names in numbered.items()
        for rank, number in enumerate(sorted(names))
    }


def split_number(name: str, class_name: str) -> tuple[str, int] | None:
    """The stem and the number of a name that Keras made up, such as `dense_3`."""
    stem = re.sub(r"_\d+$", "", name)
    if stem.replace("_", "") != class_name.lower():
        return None
    return stem, int(name[len(stem) + 1 :] or 0)
