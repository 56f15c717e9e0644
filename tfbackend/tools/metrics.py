"""Reads the lines of `metrics.jsonl` as named numbers, for the terminal, plots and TensorBoard."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tfbackend.tools import wording

Record = Mapping[str, Any]
Path = tuple[str, ...]
Curve = dict[int, float]  # By round.

_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_MAX_SPREAD_VALUES = 12  # A longer list is one array, not a metric for each element.
_HEADLINE_WORDS = ("loss", "accuracy")


@dataclasses.dataclass
class Metric:
    """One number of the rounds' output, beside the same number of their evaluation."""

    path: Path
    training: Curve = dataclasses.field(default_factory=dict)
    evaluation: Curve = dataclasses.field(default_factory=dict)


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each number, string and array in a JSON value, with the names that lead to it."""
    if isinstance(value, Mapping):
        for name, member in value.items():
            yield from leaves(member, (*path, name))
    elif isinstance(value, list) and _size(value) <= _MAX_SPREAD_VALUES:
        for index, member in enumerate(value):
            yield from leaves(member, (*path, str(index)))
    elif value is not None:
        yield path, value


def numbers(value: Any) -> dict[Path, float]:
    """The leaves that are single numbers. A boolean counts as 0 or 1."""
    found = ((path, to_number(leaf)) for path, leaf in leaves(value))
    return {path: number for path, number in found if number is not None}


def to_number(leaf: Any) -> float | None:
    """The number that a leaf stands for, if any."""
    if isinstance(leaf, str):
        return _NON_FINITE.get(leaf)
    if isinstance(leaf, bool):
        return int(leaf)
    return leaf if isinstance(leaf, int | float) else None


def curves(records: Iterable[Record], field: str) -> dict[Path, Curve]:
    """Each number under one field of the records, by round."""
    found: dict[Path, Curve] = {}
    for record in records:
        for path, number in numbers(record.get(field)).items():
            found.setdefault(path, {})[record["round"]] = number
    return found


def collect(records: Sequence[Record]) -> list[Metric]:
    """Every metric of the records, the most telling first."""
    trained = [Metric(path, curve) for path, curve in curves(records, "output").items()]
    found = list(trained)
    for path, curve in curves(records, "eval").items():
        # An evaluation nests its numbers under other names, so the last name is what pairs them.
        namesakes = [metric for metric in found if metric.path[-1:] == path[-1:]]
        if any(_same_curve(metric.evaluation, curve) for metric in namesakes):
            continue  # Learning processes repeat the round's figures as running totals.
        unpaired = [metric for metric in namesakes if not metric.evaluation]
        if unpaired:
            max(unpaired, key=lambda metric: _shared_ending(metric.path, path)).evaluation = curve
        else:
            found.append(Metric(path, evaluation=curve))
    return sorted(found, key=_rank)


def headline(found: Sequence[Metric], most: int) -> list[tuple[str, Metric]]:
    """The few metrics to show where there is little room, under their shortest distinct names."""
    chosen = [metric for metric in found if _rank(metric) == _rank(found[0])][:most]
    return [(_short_name(metric.path, chosen), metric) for metric in chosen]


def name(path: Path) -> str:
    """A path as one name."""
    return "/".join(path) or "output"


def last(curve: Curve) -> float:
    """The newest value."""
    return next(reversed(curve.values()))


def epsilon_text(privacy: Record) -> str:
    """Epsilon, which is the word "unknown" when the mechanism is."""
    epsilon = to_number(privacy.get("epsilon"))
    return "unknown" if epsilon is None else wording.number(epsilon)


def _size(value: Any) -> int:
    """How many values nested lists hold, were they a tensor."""
    size = 1
    while isinstance(value, list) and value:
        size *= len(value)
        value = value[0]
    return size


def _same_curve(one: Curve, other: Curve) -> bool:
    return repr(one) == repr(other)  # Unlike `==`, this takes NaN for NaN.


def _shared_ending(one: Path, other: Path) -> int:
    length = 0
    while length < min(len(one), len(other)) and one[-1 - length] == other[-1 - length]:
        length += 1
    return length


def _rank(metric: Metric) -> int:
    return 0 if any(word in name(metric.path[-1:]).lower() for word in _HEADLINE_WORDS) else 1


def _short_name(path: Path, beside: Sequence[Metric]) -> str:
    shared = [_shared_ending(path, metric.path) for metric in beside if metric.path != path]
    length = max(shared, default=0) + 1
    while length < len(path) and path[-length].isdigit():  # An index alone says nothing.
        length += 1
    return name(path[-length:])
