"""`from_keras_model`: a Keras 3 model, its loss and its metrics as a `VariableModel`."""

import contextlib
from typing import Any

import keras
import tensorflow as tf

from tfbackend.graphs import keras_seeds
from tfbackend.learning.metrics import counters, keras_metrics
from tfbackend.learning.models import batches, core, keras_forward, keras_loss
from tfbackend.learning.models.keras_core import KerasCore
from tfbackend.learning.models.keras_measures import Measures
from tfbackend.learning.models.keras_task import KerasTask
from tfbackend.learning.models.measured_model import ModelWithKerasMetrics
from tfbackend.learning.models.variable import BatchOutput, VariableModel
from tfbackend.learning.models.variable_core import VariableCore
from tfbackend.learning.models.weights import ModelWeights
from tfbackend.learning.weight_tree import Node


def from_keras_model(
    keras_model: keras.Model,
    loss: Any,
    input_spec: Any,
    loss_weights: Any = None,
    metrics: Any = None,
    *,
    weighted_metrics: Any = None,
) -> VariableModel:
    """Wraps a Keras model for federated training or evaluation, as `fit` would train it.

    For a model with several outputs, the labels, the sample weights and each argument below may be
    a list in the outputs' order, or a mapping from their names.

    Args:
        keras_model: Sequential, functional or subclassed. Its present weights are the initial
            ones. Whatever it was compiled with is not used.
        loss: A Keras loss, or one for each of the model's outputs.
        input_spec: The specs of one batch: `(x, y)` or `(x, y, sample_weight)`, or a mapping with
            those keys.
        loss_weights: What each output's loss is multiplied by.
        metrics: A list of Keras metrics or of functions that make them, or one list for each
            output. `loss`, `num_examples` and `num_batches` are added to them.
        weighted_metrics: As `metrics`, but these are also given the sample weights.
    """
    task = KerasTask(keras_model, loss, input_spec, loss_weights)
    task.measures.add(metrics)
    task.measures.add(weighted_metrics, is_weighted=True)
    for standard in (
        keras_metrics.MeanLoss(),
        counters.NumExamplesCounter(),
        counters.NumBatchesCounter(),
    ):
        if standard.name not in task.measures.named:
            task.measures.add_as(standard.name, standard)
    if not tf.executing_eagerly():
        # Inside a user's computation: without this, every client would drop the same units.
        seeds = core.Seeds()
        for variable in keras_model.variables:
            if variable.name == keras_seeds.VARIABLE_NAME:
                variable.assign(seeds.take())
    return KerasModel(task, task.measures)


class KerasModel(ModelWithKerasMetrics, core.HasCore):
    """What `from_keras_model` returns. The built-in algorithms use only its `to_core`.

    Args:
        task: The Keras model, with its loss.
        measures: The metrics.
        stand_ins: Variables to use in place of the Keras model's own.
    """

    def __init__(
        self, task: KerasTask, measures: Measures, stand_ins: ModelWeights | None = None
    ) -> None:
        weights = stand_ins or ModelWeights.from_model(task.model)
        super().__init__(weights, measures.named, task.input_spec)
        self._task = task
        self._measures = measures
        self._stand_ins = stand_ins

    def to_core(self) -> core.ModelCore:
        if self._stand_ins or self._task.hides_variables:
            return self._core_with_variables()
        metrics = keras_metrics.FunctionalMetrics(self._metrics, container=list)
        model = KerasCore(self._task, metrics, list, self._core_with_variables)
        # A user's metrics aggregator expects a VariableModel's finalizers one by one.
        model.metric_finalizers = self.metric_finalizers()
        return model

    def predict_on_batch(self, x: Any, training: bool = True) -> Any:
        with self._weights_in_use():
            return keras_forward.call(self._task.model, x, training)

    def forward_pass(self, batch_input: Any, training: bool = True) -> BatchOutput:
        batch = batches.split_batch(batch_input)
        with self._weights_in_use():
            predictions = keras_forward.call(self._task.model, batch.x, training)
            penalties = core.as_tensors(self._task.model.losses)
            loss = self._task.loss(batch, predictions)
        output = BatchOutput(loss.reported, predictions, batches.batch_size(predictions))
        for metric in self._metrics.values():
            for update in self._measures.updates(metric, batch, output):
                update.apply(metric)
        return output._replace(loss=keras_loss.added(loss.minimised, penalties))

    def _core_with_variables(self) -> core.ModelCore:
        self.reset_metrics()
        return _CoreWithVariables(self, self._task, self._measures)

    def _weights_in_use(self) -> contextlib.AbstractContextManager[Any]:
        if self._stand_ins is None:
            return contextlib.nullcontext()
        model = self._task.model
        weights = model.trainable_weights + model.non_trainable_weights
        pairs = zip(weights, tf.nest.flatten(self._stand_ins), strict=True)
        return keras_forward.WeightScope(pairs, core.Seeds(), keeps_state=True)


class _CoreWithVariables(VariableCore):
    """A `VariableCore` that also knows what only the Keras model can tell."""

    def __init__(self, model: KerasModel, task: KerasTask, measures: Measures) -> None:
        super().__init__(model, task.scales_loss)
        self._task = task
        self._measures = measures
        self.constraints = task.constraints
        self.needs_batch_size = task.is_stateful
        self.resets_metrics = True
        self.non_trainable_names = [weight.path for weight in task.model.non_trainable_weights]

    def check_summable(self) -> None:
        self._measures.check_summable()

    def keras_architecture(self) -> tuple[str | None, tuple[int, ...]]:
        return self._task.architecture()

    def weight_tree(self) -> Node | None:
        return self._task.weight_tree()
