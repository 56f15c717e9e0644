"""Reads an evaluation's result as named numbers, and tells whether low or high ones are better."""

from __future__ import annotations

import enum
import math
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tfbackend import errors

Path = tuple[str, ...]

_NON_FINITE = ("NaN", "Infinity", "-Infinity")
_EXAMPLES = "num_examples"
_NOT_METRICS = (_EXAMPLES, "num_batches", "rejected_clients", "total_rounds_metrics")

# The last word of a name says what is measured: `root_mean_squared_error`, `top_5_accuracy`.
_QUALIFIER = re.compile(r"(_at_.*|_\d+|_score|_rate)+$")
_NEGATION = re.compile(r"(^|_)(neg|negated|negative|minus|inv|inverse)_")
_LOWER_IS_BETTER = re.compile(
    r"(^|_)(loss|error|r?mse|mae|mape|msle|cross_?entropy|perplexity|hinge|logcosh|divergence"
    r"|false_(posi|nega)tives)$"
)
_HIGHER_IS_BETTER = re.compile(
    r"(^|_)(accuracy|acc|auc|precision|recall|sensitivity|specificity|f1|fbeta|r2|io_?u"
    r"|true_(posi|nega)tives)$"
)


class Direction(enum.Enum):
    """Which end of a metric is the best."""

    LOWEST = "min"
    HIGHEST = "max"


def of(evaluation: Any) -> dict[Path, float]:
    """The metrics that are single numbers. One that is not finite, or over no examples, is NaN."""
    if isinstance(evaluation, Mapping) and "client_work" in evaluation:
        evaluation = evaluation["client_work"]  # The rest is a learning process's bookkeeping.
    return dict(_numbers(evaluation, (), has_examples=True))


def direction_of(path: Path) -> Direction | None:
    """The better end of a metric, if its name settles that."""
    name = _QUALIFIER.sub("", _words(path[-1]))
    if _NEGATION.search(name):
        return None
    if _LOWER_IS_BETTER.search(name):
        return Direction.LOWEST
    return Direction.HIGHEST if _HIGHER_IS_BETTER.search(name) else None


def find(name: str, paths: Collection[Path]) -> Path:
    """The one metric whose path ends in that name or, failing that, whose last words are those."""
    named = [path for path in paths if f"/{'/'.join(path)}".endswith(f"/{name}")]
    named = [path for path in named if "/".join(path) == name] or named
    named = named or [path for path in paths if f"_{_words(path[-1])}".endswith(f"_{_words(name)}")]
    if len(named) == 1:
        return named[0]
    if not paths:
        raise errors.InputError(
            "The evaluation gives no single number by which to compare rounds. "
            "Give --round a round's number."
        )
    problem = f"several metrics that {name!r} may mean" if named else f"no metric {name!r}"
    choices = [short_name(path, paths) for path in named or paths]
    raise errors.InputError(
        f"The evaluation has {problem}. Name one of {', '.join(choices)}, "
        f"as in --round best:{choices[0]}."
    )


def short_name(path: Path, paths: Collection[Path]) -> str:
    """The shortest ending of a path that no other has."""
    for length in range(1, len(path)):
        if sum(other[-length:] == path[-length:] for other in paths) == 1:
            return "/".join(path[-length:])
    return "/".join(path)


def _numbers(value: Any, path: Path, has_examples: bool) -> Iterator[tuple[Path, float]]:
    if isinstance(value, Mapping):
        # A loss over no examples is logged as 0, which would pass for a perfect one.
        has_examples = has_examples and value.get(_EXAMPLES) != 0
        for name, member in value.items():
            if name not in _NOT_METRICS:
                yield from _numbers(member, (*path, name), has_examples)
    elif value in _NON_FINITE:
        yield path or ("output",), math.nan
    elif isinstance(value, int | float):
        yield path or ("output",), float(value) if has_examples else math.nan


def _words(name: str) -> str:
    """A name in lower case, with `_` between its words."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).lower()
