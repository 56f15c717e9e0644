"""`from_keras_model`: a Keras 3 model, its loss and its metrics as a `VariableModel`."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfbackend.graphs import keras_seeds
from tfbackend.learning.metrics import counters, keras_metrics
from tfbackend.learning.models import batches, core, keras_core
from tfbackend.learning.models.measured_model import ModelWithKerasMetrics
from tfbackend.learning.models.variable import BatchOutput, VariableModel
from tfbackend.learning.models.variable_core import VariableCore
from tfbackend.learning.models.weights import ModelWeights


def from_keras_model(
    keras_model: keras.Model,
    loss: Any,
    input_spec: Any,
    loss_weights: Sequence[float] | None = None,
    metrics: Sequence[keras.metrics.Metric] | None = None,
) -> VariableModel:
    """Wraps a Keras model for federated training or evaluation.

    Args:
        keras_model: Sequential, functional or subclassed. Its present weights are the initial
            ones. Whatever it was compiled with is not used.
        loss: A Keras loss, or a list with one for each of the model's outputs.
        input_spec: The specs of one batch: `(features, labels)`, or a mapping with `x` and `y`.
        loss_weights: What each of a list of losses is multiplied by.
        metrics: Keras metrics. `loss`, `num_examples` and `num_batches` are added to them.
    """
    loss_fn = _combined_loss(loss, loss_weights)
    named = keras_metrics.by_name([] if metrics is None else metrics)
    for standard in (
        keras_metrics.MeanLoss(),
        counters.NumExamplesCounter(),
        counters.NumBatchesCounter(),
    ):
        named.setdefault(standard.name, standard)
    build_for(input_spec, keras_model, named.values())
    return KerasModel(keras_model, loss_fn, named, input_spec)


class KerasModel(ModelWithKerasMetrics):
    """What `from_keras_model` returns. The built-in algorithms use only its `to_core`."""

    def __init__(
        self,
        model: keras.Model,
        loss_fn: Callable[[Any, Any], tf.Tensor],
        metrics: keras_metrics.NamedMetrics,
        input_spec: Any,
    ) -> None:
        super().__init__(ModelWeights.from_model(model), metrics, input_spec)
        self._model = model
        self._loss_fn = loss_fn
        if not tf.executing_eagerly():
            # Inside a user's computation: without this, every client would drop the same units.
            seeds = core.Seeds()
            for variable in model.variables:
                if variable.name == keras_seeds.VARIABLE_NAME:
                    variable.assign(seeds.take())

    def to_core(self) -> core.ModelCore:
        if keras_core.hides_variables(self._model):
            return VariableCore(self)
        metrics = keras_metrics.FunctionalMetrics(self._metrics, container=list)
        model = keras_core.KerasCore(self._model, self._loss_fn, metrics, self._input_spec, list)
        # A user's metrics aggregator expects a VariableModel's finalizers one by one.
        model.metric_finalizers = self.metric_finalizers()
        return model

    def predict_on_batch(self, x: Any, training: bool = True) -> Any:
        return self._model(keras_core.keras_inputs(self._model, x), training=training)

    def forward_pass(self, batch_input: Any, training: bool = True) -> BatchOutput:
        x, y = batches.split_batch(batch_input)
        predictions = self.predict_on_batch(x, training)
        loss = self._loss_fn(y, predictions)
        output = BatchOutput(loss, predictions, batches.batch_size(predictions))
        self._update_metrics(y, output)
        return output._replace(loss=keras_core.with_penalties(loss, self._model.losses))


def build_for(input_spec: Any, model: keras.Model, metrics: Iterable[keras.metrics.Metric]) -> None:
    """Creates the variables of a model, and of metrics, that wait for their first input."""
    if not isinstance(model, keras.Model):
        raise TypeError(f"`keras_model` must be a Keras 3 model; got {type(model).__name__}.")
    x_spec, y_spec = batches.split_batch(batches.as_specs(input_spec))

    @functools.cache
    def symbolic_output() -> Any:
        x = tf.nest.map_structure(_symbolic, x_spec)
        return model(keras_core.keras_inputs(model, x), training=True)

    if not all(layer.built for layer in model._flatten_layers()):
        symbolic_output()
    for metric in metrics:
        if not getattr(metric, "_built", True):  # F1Score and R2Score, for example.
            metric.update_state(*tf.nest.map_structure(_zeros, (y_spec, symbolic_output())))
            metric.reset_state()


def _symbolic(spec: Any) -> keras.KerasTensor:
    sparse = isinstance(spec, tf.SparseTensorSpec)
    return keras.KerasTensor(tuple(spec.shape), spec.dtype.name, sparse=sparse)


def _zeros(spec: Any) -> tf.Tensor:
    return tf.zeros([1 if size is None else size for size in spec.shape], spec.dtype)


def _combined_loss(loss: Any, weights: Sequence[float] | None) -> Callable[[Any, Any], tf.Tensor]:
    if not isinstance(loss, list | tuple):
        if weights is not None:
            raise ValueError("`loss_weights` needs a list of losses, one for each output.")
        return checked_loss(loss)
    losses = [checked_loss(each) for each in loss]
    factors = [1.0] * len(losses) if weights is None else [float(weight) for weight in weights]
    if len(factors) != len(losses):
        raise ValueError(f"There are {len(losses)} losses but {len(factors)} `loss_weights`.")

    def combined(labels: Any, predictions: Any) -> tf.Tensor:
        labels, predictions = tf.nest.flatten(labels), tf.nest.flatten(predictions)
        if not len(losses) == len(labels) == len(predictions):
            raise ValueError(
                f"There are {len(losses)} losses, {len(labels)} labels and {len(predictions)} "
                "model outputs; give one loss and one label for each output."
            )
        terms = zip(factors, losses, labels, predictions, strict=True)
        return tf.add_n([factor * fn(label, output) for factor, fn, label, output in terms])

    return combined


def checked_loss(loss: Any) -> Callable[[Any, Any], tf.Tensor]:
    """Returns `loss` as a function to a scalar; one value for each example is averaged."""
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(
            "A loss must be an instance of a Keras loss, such as "
            f"`keras.losses.MeanSquaredError()`; got {loss!r}."
        )

    def scalar_loss(labels: Any, predictions: Any) -> tf.Tensor:
        value = loss(labels, predictions)
        return value if value.shape.rank == 0 else tf.reduce_mean(value)

    return scalar_loss
