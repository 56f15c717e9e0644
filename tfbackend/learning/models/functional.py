"""Models given as pure functions, and their conversions from Keras and to variables."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfbackend.learning.metrics import keras_metrics
from tfbackend.learning.models import batches, core
from tfbackend.learning.models.keras_core import KerasCore
from tfbackend.learning.models.keras_model import KerasModel
from tfbackend.learning.models.keras_task import KerasTask
from tfbackend.learning.models.measured_model import ModelWithKerasMetrics
from tfbackend.learning.models.variable import BatchOutput, VariableModel
from tfbackend.learning.models.weights import ModelWeights

_NO_METRICS = keras_metrics.FunctionalMetrics(collections.OrderedDict()).functions


class FunctionalModel:
    """A model with no variables: its weights and its metrics' state are passed in and out.

    Args:
        initial_weights: The pair (trainable, non-trainable), each a structure of NumPy arrays.
        predict_on_batch_fn: `(weights, x, training) -> predictions`.
        loss_fn: `(predictions, labels, sample_weight) -> mean loss`.
        metrics_fns: `initialize() -> state`, `update(state, labels, batch_output, sample_weight)
            -> state` and `finalize(state) -> metrics`. The states are summed over clients.
        input_spec: The specs of one batch: `(x, y)` or `(x, y, sample_weight)`, or a mapping with
            those keys. Without sample weights, the functions are given None.
    """

    def __init__(
        self,
        *,
        initial_weights: Any,
        predict_on_batch_fn: Callable[..., Any],
        loss_fn: Callable[..., Any],
        metrics_fns: Sequence[Callable[..., Any]] = _NO_METRICS,
        input_spec: Any,
    ) -> None:
        if not isinstance(initial_weights, Sequence) or len(initial_weights) != 2:
            raise TypeError("`initial_weights` must be the pair (trainable, non_trainable).")
        if any(tf.is_tensor(weight) for weight in tf.nest.flatten(initial_weights)):
            raise TypeError("`initial_weights` must be NumPy arrays, not tensors or variables.")
        if len(metrics_fns) != 3 or not all(map(callable, metrics_fns)):
            raise TypeError("`metrics_fns` must be three functions: initialize, update, finalize.")
        if not callable(predict_on_batch_fn) or not callable(loss_fn):
            raise TypeError("`predict_on_batch_fn` and `loss_fn` must be functions.")
        self._initial_weights = initial_weights
        self._predict = predict_on_batch_fn
        self._loss = loss_fn
        self._initialize_metrics, self._update_metrics, self._finalize_metrics = metrics_fns
        self._input_spec = input_spec

    @property
    def initial_weights(self) -> Any:
        """The pair (trainable, non-trainable), as NumPy arrays."""
        return self._initial_weights

    @property
    def input_spec(self) -> Any:
        """The specs of one batch."""
        return self._input_spec

    def predict_on_batch(self, model_weights: Any, x: Any, training: bool = True) -> Any:
        """The predictions for a batch's features, under these weights."""
        return self._predict(model_weights, x, training)

    def loss(self, output: Any, label: Any, sample_weight: Any = None) -> Any:
        """The mean loss of a batch's predictions."""
        return self._loss(output, label, sample_weight)

    def initialize_metrics_state(self) -> Any:
        """The metrics' state before any batch."""
        return core.as_tensors(self._initialize_metrics())

    def update_metrics_state(
        self, state: Any, labels: Any, batch_output: BatchOutput, sample_weight: Any = None
    ) -> Any:
        """The metrics' state after one more batch."""
        return self._update_metrics(state, labels, batch_output, sample_weight)

    def finalize_metrics(self, state: Any) -> Any:
        """The metrics that a state, or a sum of states, stands for."""
        return self._finalize_metrics(state)


def functional_core(model: FunctionalModel) -> core.ModelCore:
    """The form that the algorithms use."""
    return model.to_core() if isinstance(model, core.HasCore) else _FunctionalCore(model)


class _FunctionalCore(core.ModelCore):
    def __init__(self, model: FunctionalModel) -> None:
        self._model = model
        self.initial_weights = ModelWeights(*tf.nest.map_structure(_array, model.initial_weights))
        self.input_spec = model.input_spec
        self.metric_finalizers = model.finalize_metrics

    def initial_local(self) -> Any:
        return self._model.initialize_metrics_state()

    def run(
        self, weights: ModelWeights, local: Any, batch: Any, seeds: core.Seeds, training: bool
    ) -> core.BatchResult:
        with tf.GradientTape() as tape:
            if training:
                tape.watch(weights.trainable)
            output = _forward(self._model, weights, batch, training)
        gradients = tape.gradient(output.loss, weights.trainable) if training else ()
        _, labels, sample_weight = batches.split_batch(batch)
        local = self._model.update_metrics_state(local, labels, output, sample_weight)
        return core.BatchResult(gradients, {}, local, output.num_examples, {}, output.loss)

    def predict(self, weights: ModelWeights, x: Any) -> Any:
        return self._model.predict_on_batch(weights, x, training=False)


def _array(weight: Any) -> np.ndarray:
    """Python's numbers become float32 and int32, as everywhere in TensorFlow."""
    return np.asarray(weight if hasattr(weight, "dtype") else tf.constant(weight))


def _forward(model: FunctionalModel, weights: Any, batch: Any, training: bool) -> BatchOutput:
    x, y, sample_weight = batches.split_batch(batch)
    predictions = model.predict_on_batch(weights, x, training=training)
    loss = model.loss(predictions, y, sample_weight)
    return BatchOutput(loss, predictions, batches.batch_size(predictions))


def functional_model_from_keras(
    keras_model: keras.Model | Callable[[], keras.Model],
    loss_fn: Any,
    input_spec: Any,
    metrics_constructor: Any = None,
    *,
    loss_weights: Any = None,
    weighted_metrics_constructor: Any = None,
) -> FunctionalModel:
    """Returns a Keras model as a `FunctionalModel`.

    The built-in algorithms train it just as they do with `from_keras_model`.

    Args:
        keras_model: The model, or a function of no arguments that returns it.
        loss_fn: As `from_keras_model`'s `loss`.
        input_spec: As for `from_keras_model`.
        metrics_constructor: As for `learning.metrics.create_functional_metric_fns`. With several
            outputs, the name of one is the key to a metric for it, or to a list of them.
        loss_weights: As for `from_keras_model`.
        weighted_metrics_constructor: The same, for metrics that are given the sample weights.
    """
    if not isinstance(keras_model, keras.Layer) and callable(keras_model):
        keras_model = keras_model()
    task = KerasTask(keras_model, loss_fn, input_spec, loss_weights)
    if task.hides_variables:
        raise ValueError(
            "This model has a layer whose `call` is a `tf.function`, or that keeps metrics "
            "of its own, so it cannot run without variables. Use `from_keras_model`."
        )
    plain, weighted = (
        keras_metrics.construct(constructor or {})
        for constructor in (metrics_constructor, weighted_metrics_constructor)
    )
    for given, is_weighted in ((plain, False), (weighted, True)):
        if isinstance(given, Mapping):
            task.measures.add_named(given, is_weighted)
        else:
            task.measures.add(given if isinstance(given, list | tuple) else [given], is_weighted)
    is_one_metric = isinstance(plain, keras.metrics.Metric) and not weighted
    metrics = keras_metrics.FunctionalMetrics(plain if is_one_metric else task.measures.named)
    return FromKeras(task, metrics)


class FromKeras(FunctionalModel, core.HasCore):
    """What `functional_model_from_keras` returns."""

    def __init__(self, task: KerasTask, metrics: keras_metrics.FunctionalMetrics) -> None:
        self.task = task
        self._metrics = metrics
        self.keras_core = KerasCore(task, metrics, tuple)

        def loss(output: Any, label: Any, sample_weight: Any) -> tf.Tensor:
            return task.loss(batches.Batch(None, label, sample_weight), output).reported

        def update(state: Any, labels: Any, output: BatchOutput, sample_weight: Any) -> Any:
            batch = batches.Batch(None, labels, sample_weight)
            # Weights that are passed to this function by hand are meant for all the metrics.
            return metrics.updated(
                state, lambda each: task.measures.updates(each, batch, output, is_weighted=True)
            )

        # These arrays are public, so they are copies that the user may write.
        self.keras_core.initial_weights = (
            self.keras_core.initial_weights.convert_variables_to_arrays()
        )
        super().__init__(
            initial_weights=tuple(self.keras_core.initial_weights),
            predict_on_batch_fn=self.keras_core.predict,
            loss_fn=loss,
            metrics_fns=(metrics.initialize, update, metrics.finalize),
            input_spec=task.input_spec,
        )

    def to_core(self) -> core.ModelCore:
        return self.keras_core

    def untraced(self) -> "FromKeras":
        """The same functions, before training showed any need for variables of their own."""
        return FromKeras(self.task, self._metrics)


def model_from_functional(
    functional_model: FunctionalModel,
    metric_constructors: Sequence[Callable[[], keras.metrics.Metric]] = (),
) -> VariableModel:
    """Gives a `FunctionalModel` variables. It reports `loss`, and the given Keras metrics."""
    if not isinstance(functional_model, FunctionalModel):
        raise TypeError(f"Expected a FunctionalModel; got {type(functional_model).__name__}.")
    if isinstance(functional_model, core.HasCore) and not isinstance(functional_model, FromKeras):
        raise ValueError(
            "This loaded model came from Keras, and would lose its regularisers, constraints and "
            "moving statistics. Give it to the algorithm as it is, or `save` the result of "
            "`model_from_functional` for the original."
        )
    metrics = [keras_metrics.MeanLoss(), *(construct() for construct in metric_constructors)]
    trainable, non_trainable = functional_model.initial_weights
    weights = ModelWeights(
        tf.nest.map_structure(tf.Variable, trainable),
        tf.nest.map_structure(lambda value: tf.Variable(value, trainable=False), non_trainable),
    )
    if not isinstance(functional_model, FromKeras):
        return _WithVariables(functional_model, weights, keras_metrics.by_name(metrics))
    # Its two functions alone would lose its regularisers, constraints and moving statistics.
    measures = functional_model.task.new_measures()
    measures.add(metrics)
    return KerasModel(functional_model.task, measures, weights)


class _WithVariables(ModelWithKerasMetrics):
    def __init__(
        self, model: FunctionalModel, weights: ModelWeights, metrics: keras_metrics.NamedMetrics
    ) -> None:
        self._model = model
        super().__init__(weights, metrics, model.input_spec)

    def predict_on_batch(self, x: Any, training: bool = True) -> Any:
        return self._model.predict_on_batch(core.as_tensors(self._weights), x, training)

    def forward_pass(self, batch_input: Any, training: bool = True) -> BatchOutput:
        output = _forward(self._model, core.as_tensors(self._weights), batch_input, training)
        labels = batches.split_batch(batch_input).y
        for metric in self._metrics.values():
            keras_metrics.update_for(metric, labels, output).apply(metric)
        return output
