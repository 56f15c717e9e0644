"""Evaluates the loss of a model whose own metrics leave it out, as a functional model's may."""

import collections
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfbackend.learning.models import core
from tfbackend.learning.models.weights import ModelWeights


class WithLoss(core.ModelCore):
    """A model with `loss` and `num_examples` after its metrics, unless its passes give no loss.

    Args:
        model: The model.
        finalize: From the totals of its own metrics to their values.
    """

    def __init__(self, model: core.ModelCore, finalize: Callable[[Any], Any]) -> None:
        self._model, self._finalize = model, finalize
        self._has_loss = False
        self.initial_weights, self.input_spec = model.initial_weights, model.input_spec
        self.metric_finalizers = self._metrics

    def initial_local(self) -> Any:
        return self._model.initial_local(), tf.zeros([]), tf.zeros([], tf.int64)

    def run(
        self, weights: ModelWeights, local: Any, batch: Any, seeds: core.Seeds, training: bool
    ) -> core.BatchResult:
        own, total, count = local
        result = self._model.run(weights, own, batch, seeds, training)
        self._has_loss = result.loss is not None
        if self._has_loss:
            loss = tf.reduce_mean(tf.cast(result.loss, tf.float32))
            total += tf.math.multiply_no_nan(loss, tf.cast(result.num_examples, tf.float32))
        count += tf.cast(result.num_examples, tf.int64)
        return result._replace(local=(result.local, total, count))

    def predict(self, weights: ModelWeights, x: Any) -> Any:
        return self._model.predict(weights, x)

    def report(self, weights: ModelWeights, local: Any) -> Any:
        return self._model.report(weights, local[0]), *local[1:]

    def _metrics(self, totals: Any) -> Any:
        own, total, count = totals
        metrics = self._finalize(own)
        if not self._has_loss:
            return metrics
        named = collections.OrderedDict(
            metrics if isinstance(metrics, Mapping) else {"metric": metrics}
        )
        named["loss"] = tf.math.divide_no_nan(total, tf.cast(count, tf.float32))
        named.setdefault("num_examples", count)
        return named
