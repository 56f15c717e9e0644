"""Keras metrics as pure functions of their totals."""

import collections
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tfbackend.learning import keras_names
from tfbackend.learning.metrics import totals

NamedMetrics = collections.OrderedDict[str, keras.metrics.Metric]


class MeanLoss(keras.metrics.Mean):
    """The mean over examples of a loss that the forward pass has already computed."""

    def __init__(self, name: str = "loss", dtype: Any = "float32") -> None:
        super().__init__(name=name, dtype=dtype)

    def update_state(self, loss: tf.Tensor, num_examples: tf.Tensor) -> None:
        count = tf.cast(num_examples, self.dtype)
        self.total.assign_add(tf.cast(loss, self.dtype) * count)
        self.count.assign_add(count)


def update_for(
    metric: keras.metrics.Metric, labels: Any, output: Any, sample_weight: Any = None
) -> totals.Update:
    """What `metric.update_state` takes from a batch's labels and its `BatchOutput`."""
    if isinstance(metric, MeanLoss):
        return totals.Update(output.loss, output.num_examples)
    return totals.Update(labels, output.predictions, sample_weight)


class FunctionalMetrics:
    """A Keras metric, or a mapping of them, whose totals are passed in and out."""

    def __init__(self, metrics: Any, container: type = tuple) -> None:
        for metric in metrics.values() if isinstance(metrics, Mapping) else [metrics]:
            checked(metric)
        self._metrics = metrics
        self._container = container
        self.functions = (self.initialize, self.update, self.finalize)

    def initialize(self) -> Any:
        return self._each(lambda metric, _: self._totals(totals.initial(metric)), None)

    def update(self, state: Any, labels: Any, batch_output: Any, sample_weight: Any = None) -> Any:
        if not hasattr(batch_output, "predictions"):
            raise ValueError(f"`batch_output` must be a BatchOutput; got {batch_output!r}.")
        return self.updated(
            state, lambda metric: [update_for(metric, labels, batch_output, sample_weight)]
        )

    def updated(
        self, state: Any, updates: Callable[[keras.metrics.Metric], list[totals.Update]]
    ) -> Any:
        """The state after each metric has had its own updates."""
        return self._each(
            lambda metric, held: self._totals(totals.updated(metric, held, updates(metric))), state
        )

    def finalize(self, state: Any) -> Any:
        return self._each(totals.result, state)

    def _totals(self, values: Iterable[Any]) -> Any:
        return self._container(tf.convert_to_tensor(value) for value in values)

    def _each(self, fn: Callable[[keras.metrics.Metric, Any], Any], state: Any) -> Any:
        if not isinstance(self._metrics, Mapping):
            return fn(self._metrics, state)
        return collections.OrderedDict(
            (name, fn(metric, None if state is None else state[name]))
            for name, metric in self._metrics.items()
        )


def create_functional_metric_fns(metrics_constructor: Any) -> tuple[Callable[..., Any], ...]:
    """Returns `FunctionalModel`'s three `metrics_fns` for Keras metrics.

    Args:
        metrics_constructor: A function of no arguments (a metric's class is one) that returns a
            metric or a mapping of names to metrics; or a mapping of names to such functions.
    """
    functions = FunctionalMetrics(construct(metrics_constructor)).functions
    return tuple(tf.function(each, autograph=False) for each in functions)


def create_keras_metric_finalizer(metric: Any) -> Callable[[Any], Any]:
    """Returns the function from a Keras metric's totals to its value.

    Args:
        metric: The metric, or a function of no arguments that returns it. It is never changed.
    """
    if not isinstance(metric, keras.metrics.Metric):
        metric = checked(construct(metric))
    return lambda held: totals.result(metric, held)


def construct(constructor: Any) -> Any:
    """Calls a `metrics_constructor`, or each one in a mapping or a list."""
    if isinstance(constructor, Mapping):
        return collections.OrderedDict(
            (name, construct(each)) for name, each in constructor.items()
        )
    if isinstance(constructor, list | tuple):
        return [construct(each) for each in constructor]
    if isinstance(constructor, keras.metrics.Metric) or not callable(constructor):
        raise TypeError(
            "Expected a function that returns Keras metrics, such as the class "
            f"`keras.metrics.Accuracy` itself; got {constructor!r}."
        )
    with tf.init_scope():
        return constructor()


def instance(metric: Any) -> Any:
    """The metric that a class or another function of no arguments makes; else its argument."""
    if isinstance(metric, keras.metrics.Metric) or not callable(metric):
        return metric
    try:
        inspect.signature(metric).bind()
    except TypeError:
        return metric
    return construct(metric)


def by_name(metrics: Iterable[keras.metrics.Metric]) -> NamedMetrics:
    """Names a model's metrics, the same way however many models were built before it."""
    if not isinstance(metrics, list | tuple):
        raise TypeError(f"`metrics` must be a list of Keras metrics; got {metrics!r}.")
    named: NamedMetrics = collections.OrderedDict()
    for metric in map(checked, metrics):
        name = keras_names.stable_name(metric, named)
        if name in named:
            raise ValueError(f"Two metrics are called {name!r}. Give each its own `name`.")
        named[name] = metric
    return named


def checked(metric: Any) -> keras.metrics.Metric:
    if not isinstance(metric, keras.metrics.Metric):
        raise TypeError(f"Expected an instance of a Keras metric; got {metric!r}.")
    return metric
