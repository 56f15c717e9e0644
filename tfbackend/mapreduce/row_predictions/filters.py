"""Tells whether training's filters would have kept a row from the model."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend import errors
from tfbackend.graphs import flat_tracing
from tfbackend.language import types
from tfbackend.mapreduce.row_predictions.features import Features
from tfbackend.runtime.server_function import ServerFunction


class Filters:
    """Those conditions of a pipeline's filters that read only columns that the model needs."""

    def __init__(self, source: Features, config: Any) -> None:
        self._source, self._config = source, config

    def leave_out(self, row: Sequence[np.ndarray]) -> bool:
        """Whether the row is known to fail one."""
        for condition in self._conditions:
            with contextlib.suppress(errors.RunError):  # Then nothing is known of this one.
                if not condition(row)[0]:
                    return True
        return False

    @functools.cached_property
    def _conditions(self) -> list[ServerFunction]:
        return list(map(self._function, self._source.conditions()))

    def _function(self, condition: Features) -> ServerFunction:
        def holds(row: list[tf.Tensor]) -> list[tf.Tensor]:
            return [tf.reduce_all(condition.emit()([row])[0][0])]

        result = types.TensorType(np.bool_)
        graph = flat_tracing.trace_leaves(holds, condition.row_types, [result], condition.graph)
        return ServerFunction(graph, self._config)
