"""Finds a map over batches in which one row's features depend on another's.

Any op may do so, and most that could do not, so this tries the map: a row must get the same
features beside another row as beside its own copy.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend import errors
from tfbackend.graphs import flat_tracing
from tfbackend.graphs.columns import Column
from tfbackend.language import types
from tfbackend.mapreduce.row_predictions import features
from tfbackend.mapreduce.row_predictions.obstacles import Obstacle, refusal
from tfbackend.runtime.server_function import ServerFunction

_MIXES = Obstacle(
    "makes a row's features from the other rows of its batch, as a batch's mean or maximum does",
    "Use constants or a Normalization layer, or put that map before `batch`.",
)
_ROWS_TRIED = 16
_MADE_UP_SIZE = 3


class MixingCheck:
    """Raises `InputError` once it has seen rows mix."""

    def __init__(
        self, source: features.Features, x_types: Sequence[types.TensorType], config: Any
    ) -> None:
        self._row_types, width = source.row_types, len(source.row_types)

        def together_and_alone(inputs: list[tf.Tensor]) -> list[tf.Tensor]:
            batch_of, rows = source.emit(), [inputs[:width], inputs[width:]]
            # The first batch is the larger, since its size must have no say either.
            batches = [*rows, rows[1]], rows[:1], rows[1:]
            return [leaf for batch in batches for leaf in batch_of(batch)[0]]

        results = [types.TensorType(leaf.dtype, None) for leaf in x_types] * 3
        graph = flat_tracing.trace_leaves(
            together_and_alone, self._row_types * 2, results, source.graph
        )
        self._function = ServerFunction(graph, config)

    def on_made_up_rows(self) -> None:
        """Settles it before any data comes, as a table or a request may have only one row."""
        random = np.random.default_rng(0)
        scales = np.geomspace(2, 200, _ROWS_TRIED)
        self._check([_made_up(leaf, top, random) for leaf in self._row_types] for top in scales)

    def on(self, columns: Sequence[Column]) -> None:
        """The preprocessing may have refused every row that was made up."""
        count = len(columns[0])
        chosen = np.unique(np.linspace(0, count - 1, min(count, _ROWS_TRIED), dtype=np.int64))
        self._check([column[int(row)] for column in columns] for row in chosen)

    def _check(self, rows: Iterable[Sequence[np.ndarray]]) -> None:
        for first, second in itertools.pairwise(rows):
            try:
                leaves = self._function([*first, *second])
            except errors.RunError:
                continue  # It shows nothing. A real row fails again when it is predicted.
            width = len(leaves) // 3
            for n, together in enumerate(leaves[:width]):
                alone = leaves[width + n], leaves[2 * width + n]
                if any(_differs(together, row, own) for row, own in enumerate(alone)):
                    raise refusal(_MIXES)


def _differs(together: np.ndarray, row: int, alone: np.ndarray) -> bool:
    is_alike = together.ndim == alone.ndim > 0 and together.shape[1:] == alone.shape[1:]
    if not is_alike or len(together) <= row or not len(alone):
        return False  # It was padded to the other's length, or it lost a row, which shows later.
    if together.dtype.kind in "OSUbiu":
        return not np.array_equal(together[row], alone[0])
    tolerance = 1e-4 if together.itemsize > 2 else 1e-2
    one, other = (np.asarray(each, np.complex128) for each in (together[row], alone[0]))
    return not np.allclose(one, other, rtol=tolerance, atol=tolerance / 100, equal_nan=True)


def _made_up(leaf: types.TensorType, top: float, random: np.random.Generator) -> np.ndarray:
    numbers = random.uniform(0, top, [size or _MADE_UP_SIZE for size in leaf.shape or ()])
    if leaf.dtype.kind in "US":
        return np.asarray(np.asarray(numbers).astype(np.int64).astype(np.bytes_), object)
    return np.asarray(numbers > top / 2 if leaf.dtype.kind == "b" else numbers).astype(leaf.dtype)
