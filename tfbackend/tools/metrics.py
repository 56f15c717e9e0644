"""Reads the lines of `metrics.jsonl` as named numbers, for the terminal, plots and TensorBoard."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tfbackend.runs.experiment import training
from tfbackend.tools import wording

Record = Mapping[str, Any]
Path = tuple[str, ...]
Curve = dict[int, float]  # By round.

_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_MAX_SPREAD_VALUES = 12  # A longer list is one array, not a metric for each element.
_HEADLINE_WORDS = ("loss", "accuracy")
# What a learning process reports of itself, beside the metrics that the user asked for.
_CLIENT_WORK = "client_work"
_SERVER_PARTS = ("distributor", "aggregator", "finalizer")
_COUNTERS = ("num_examples", "num_batches", "rejected_clients", "update_non_finite")


@dataclasses.dataclass
class Metric:
    """One number of the rounds' output, beside the same number of their evaluation."""

    path: Path
    training: Curve = dataclasses.field(default_factory=dict)
    evaluation: Curve = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Array:
    """The newest values of a tensor that is too long to be a metric for each element."""

    path: Path
    is_evaluation: bool
    round: int
    values: Curve  # By index.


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
    found = [Metric(path, curve) for path, curve in curves(records, "output").items()]
    # A loss over no examples is logged as 0, which would pass for a perfect one.
    empty = {record["round"] for record in records if not training.has_metrics(record)}
    for metric in found:
        if empty and _CLIENT_WORK in metric.path and not is_bookkeeping(metric.path):
            metric.training = {n: value for n, value in metric.training.items() if n not in empty}
    found = [metric for metric in found if metric.training]
    for path, curve in curves(records, "eval").items():
        # An evaluation nests its numbers under other names, so the last name is what pairs them.
        namesakes = [metric for metric in found if own_name(metric.path) == own_name(path)]
        if any(_same_curve(metric.evaluation, curve) for metric in namesakes):
            continue  # Learning processes repeat the round's figures as running totals.
        unpaired = [metric for metric in namesakes if not metric.evaluation]
        if unpaired:
            max(unpaired, key=lambda metric: _shared_ending(metric.path, path)).evaluation = curve
        else:
            found.append(Metric(path, evaluation=curve))
    return ranked(found)


def arrays(records: Sequence[Record]) -> list[Array]:
    """The long arrays of numbers in the last output and the last evaluation, flattened."""
    found: list[Array] = []
    for field in ("output", "eval"):
        record = next((record for record in reversed(records) if field in record), {})
        for path, leaf in leaves(record.get(field)):
            values = [to_number(value) for value in _flat(leaf)] if isinstance(leaf, list) else []
            curve = {index: value for index, value in enumerate(values) if value is not None}
            array = Array(path, field == "eval", record["round"], curve)
            if curve and len(curve) == len(values) and not any(_repeats(array, a) for a in found):
                found.append(array)
    return found


def ranked(found: Sequence[Metric]) -> list[Metric]:
    """The user's metrics first, with any loss and accuracy at their head, and bookkeeping last."""
    rank = _ranking(found)
    return sorted(
        found, key=lambda m: (rank(m), len(own_name(m.path)) > 1, not _is_headline(m.path))
    )


def is_bookkeeping(path: Path) -> bool:
    """Whether a number is one that a learning process keeps for itself."""
    if _CLIENT_WORK not in path and not _is_headline(path) and set(path[:-1]) & {*_SERVER_PARTS}:
        return True
    return len(path) > 1 and own_name(path)[0] in _COUNTERS


def split(found: Sequence[Metric]) -> tuple[list[Metric], list[Metric]]:
    """The user's metrics, and the bookkeeping."""
    own = [metric for metric in found if not is_bookkeeping(metric.path)]
    return own, [metric for metric in found if is_bookkeeping(metric.path)]


def headline(found: Sequence[Metric], most: int) -> list[tuple[str, Metric]]:
    """The few metrics to show where there is little room, under their shortest distinct names."""
    rank = _ranking(found)
    return named([metric for metric in found if rank(metric) == rank(found[0])][:most])


def named(found: Sequence[Metric]) -> list[tuple[str, Metric]]:
    """Each metric under the shortest name that tells it from the others."""
    return [(_short_name(metric.path, found), metric) for metric in found]


def own_name(path: Path) -> Path:
    """The last name in a path, with any indices after it."""
    start = len(path) - 1
    while start > 0 and path[start].isdigit():
        start -= 1
    return path[start:]


def name(path: Path) -> str:
    """A path as one name."""
    return "/".join(path) or "output"


def last_text(curve: Curve, last_round: int) -> str:
    """A curve's last value for people, with its round if that is not the run's last."""
    return wording.number(last(curve)) + f" (round {max(curve):,})" * (max(curve) < last_round)


def last(curve: Curve) -> float:
    """The newest value."""
    return next(reversed(curve.values()))


def epsilon_text(privacy: Record) -> str:
    """Epsilon, which is the word "unknown" when the mechanism is."""
    epsilon = to_number(privacy.get("epsilon"))
    return "unknown" if epsilon is None else wording.number(epsilon)


def privacy_text(privacy: Record) -> str:
    """Epsilon with its assumptions."""
    text = epsilon_text(privacy)
    if privacy.get("delta") is not None:
        text += f" at delta {privacy['delta']:g}"
    return f"{text} (sampling: {privacy['sampling']})" if privacy.get("sampling") else text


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


def _flat(value: Any) -> Iterator[Any]:
    for member in value:
        yield from _flat(member) if isinstance(member, list) else [member]


def _repeats(array: Array, other: Array) -> bool:
    is_namesake = own_name(array.path) == own_name(other.path)
    return other.is_evaluation and is_namesake and _same_curve(array.values, other.values)


def _is_headline(path: Path) -> bool:
    return any(word in name(own_name(path)).lower() for word in _HEADLINE_WORDS)


def _ranking(found: Sequence[Metric]) -> Callable[[Metric], int]:
    """0 for the clients' metrics and any beside a loss, 2 for bookkeeping, and 1 for the rest."""

    def group(path: Path) -> Path:
        return path[: len(path) - len(own_name(path))]

    groups = {group(metric.path) for metric in found if _is_headline(metric.path)}

    def rank(metric: Metric) -> int:
        if is_bookkeeping(metric.path):
            return 2
        return 0 if _CLIENT_WORK in metric.path or group(metric.path) in groups else 1

    return rank


def _short_name(path: Path, beside: Sequence[Metric]) -> str:
    shared = [_shared_ending(path, metric.path) for metric in beside if metric.path != path]
    length = max(shared, default=0) + 1
    while length < len(path) and path[-length].isdigit():  # An index alone says nothing.
        length += 1
    return name(path[-length:])
