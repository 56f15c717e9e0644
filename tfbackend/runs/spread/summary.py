"""Sums up the clients' own figures as quantiles, and as the means of the worst tenth."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfbackend.language import types
from tfbackend.runs.metrics_log import number

Spread = dict[str, Any]

QUANTILES = {
    "min": 0.0,
    "p10": 0.1,
    "p25": 0.25,
    "median": 0.5,
    "p75": 0.75,
    "p90": 0.9,
    "max": 1.0,
}
_LOSS = "loss"
_MAX_NAMED = 5


def metric_names(metrics_type: types.Type) -> list[str]:
    """A name for each leaf of a model's metrics, such as `loss` or `f1/macro`."""

    def paths(node: types.Type, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        if not isinstance(node, types.StructType):
            yield path
            return
        for index, (name, field) in enumerate(node.items()):
            yield from paths(field, (*path, name or str(index)))

    return ["/".join(path) or "metric" for path in paths(metrics_type, ())]


def summarise(
    figures: Mapping[str, np.ndarray], clients: int, id_of: Callable[[int], str] | None = None
) -> Spread:
    """The spread, as JSON values. docs/evaluation.md lists its keys.

    Args:
        figures: By metric, the value of each client that has examples, or of a sample of them.
        clients: How many clients have examples.
        id_of: Gives the id of the client at a position, where ids are known.
    """
    size = min(map(len, figures.values()), default=0)
    loss = _loss_among(list(figures))
    with np.errstate(all="ignore"):
        return {
            "clients": clients,
            "sampled": size,
            "metrics": {name: _distribution(values) for name, values in figures.items() if size},
            "worst_tenth": _worst_tenth(figures, loss, clients, id_of) if loss and size else None,
        }


def _loss_among(names: Sequence[str]) -> str | None:
    return _LOSS if _LOSS in names else next((n for n in names if _LOSS in n.lower()), None)


def _distribution(values: np.ndarray) -> dict[str, Any]:
    """As in pandas, NaNs are left out. They are counted."""
    known = _without_nan(values)
    found = np.full(len(QUANTILES), np.nan)
    if known.size:
        shares = list(QUANTILES.values())
        found = np.quantile(known, shares)
        # There is no point between a number and an infinity.
        found = np.where(np.isfinite(found), found, np.quantile(known, shares, method="nearest"))
    quantiles = dict(zip(QUANTILES, map(number, found.tolist()), strict=True))
    return {**quantiles, "mean": _mean(known), "nan": len(values) - len(known)}


def _worst_tenth(
    figures: Mapping[str, np.ndarray], loss: str, clients: int, id_of: Callable[[int], str] | None
) -> dict[str, Any]:
    losses = figures[loss].astype(np.float64)
    # No loss is worse than NaN. The sort is stable, so ties are in the clients' order.
    worst = np.lexsort((-losses, ~np.isnan(losses)))[: math.ceil(len(losses) / 10)]
    means = {name: _mean(_without_nan(values[worst])) for name, values in figures.items()}
    named = [
        {"client": id_of(n), "metrics": {name: _plain(each[n]) for name, each in figures.items()}}
        for n in worst[:_MAX_NAMED].tolist()
        if id_of is not None
    ]
    return {
        "by": loss,
        "clients": math.ceil(clients / 10),
        "metrics": means | {loss: _mean(losses[worst])},
        "worst": named,
    }


def _without_nan(values: np.ndarray) -> np.ndarray:
    wide = values.astype(np.float64)
    return wide[~np.isnan(wide)]


def _mean(values: np.ndarray) -> float | str:
    return number(float(values.mean()) if values.size else math.nan)


def _plain(value: np.generic) -> float | str:
    return int(value) if value.dtype.kind in "iu" else number(float(value))
