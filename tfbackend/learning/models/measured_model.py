"""The half of a `VariableModel` that holds variables and Keras metrics."""

import collections
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfbackend.language import types
from tfbackend.learning.metrics import keras_metrics, totals
from tfbackend.learning.models import batches
from tfbackend.learning.models.variable import VariableModel
from tfbackend.learning.models.weights import ModelWeights


class ModelWithKerasMetrics(VariableModel):
    """Leaves `forward_pass` and `predict_on_batch` to subclasses."""

    def __init__(
        self, weights: ModelWeights, metrics: keras_metrics.NamedMetrics, input_spec: Any
    ) -> None:
        self._weights = weights
        self._metrics = metrics
        is_type = isinstance(input_spec, types.Type)
        self._input_spec = batches.as_specs(input_spec) if is_type else input_spec

    @property
    def trainable_variables(self) -> Any:
        return self._weights.trainable

    @property
    def non_trainable_variables(self) -> Any:
        return self._weights.non_trainable

    @property
    def local_variables(self) -> list[tf.Variable]:
        return [v for metric in self._metrics.values() for v in totals.variables(metric)]

    @property
    def input_spec(self) -> Any:
        return self._input_spec

    def report_local_unfinalized_metrics(self) -> collections.OrderedDict[str, Any]:
        return collections.OrderedDict(
            (name, [tf.convert_to_tensor(variable) for variable in totals.variables(metric)])
            for name, metric in self._metrics.items()
        )

    def metric_finalizers(self) -> collections.OrderedDict[str, Callable[[Any], Any]]:
        return collections.OrderedDict(
            (name, keras_metrics.create_keras_metric_finalizer(metric))
            for name, metric in self._metrics.items()
        )

    def reset_metrics(self) -> None:
        for metric in self._metrics.values():
            metric.reset_state()
