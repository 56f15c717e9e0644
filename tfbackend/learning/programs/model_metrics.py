"""Gives the metrics of training and of evaluation the same names, so that charts line up."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

_NEW_NAME = "model_metrics"


def extract_and_rewrap_metrics(
    metrics_structure: Mapping[str, Any], *, path: Sequence[str]
) -> Mapping[str, Any]:
    """Returns a copy in which the part at `path` has moved to the top, as `model_metrics`.

    Raises KeyError if nothing is at `path`.
    """
    if isinstance(path, str):
        raise TypeError(f"path is a sequence of keys, such as {tuple(path.split('/'))}.")
    if not path:
        raise ValueError("path is empty. Give the keys that lead to the model's metrics.")
    rest, part = _taken_out(metrics_structure, tuple(path), 0)
    if _NEW_NAME in rest:
        raise ValueError(f"The metrics already have a {_NEW_NAME!r}, which would be lost.")
    rest[_NEW_NAME] = part
    return rest


def _taken_out(metrics: Any, path: tuple[str, ...], depth: int) -> tuple[dict[str, Any], Any]:
    name = path[depth]
    if not isinstance(metrics, Mapping) or name not in metrics:
        found = list(metrics) if isinstance(metrics, Mapping) else f"a {type(metrics).__name__}"
        raise KeyError(
            f"The metrics have no {'/'.join(map(str, path))}: in place of {name!r} there is "
            f"{found}."
        )
    rest = dict(metrics) if type(metrics) is dict else OrderedDict(metrics)
    if depth == len(path) - 1:
        return rest, rest.pop(name)
    rest[name], part = _taken_out(metrics[name], path, depth + 1)
    return rest, part
